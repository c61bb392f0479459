"""A small HTTP client for loopback."""

import json
import socket
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from itertools import islice

LOOPBACK = "127.0.0.1"
PATIENCE_SECONDS = 30


class RigError(Exception):
    """The benchmark could not measure what it set out to."""


def require(condition: bool, otherwise: str) -> None:
    if not condition:
        raise RigError(otherwise)


@dataclass(frozen=True)
class Response:
    status: int
    cache_status: str
    body: bytes

    def says(self, parameter: str) -> bool:
        return parameter in self.cache_status.split("; ")


class Client:
    """One keep-alive connection. http.client would cost more than the requests it is to time."""

    def __init__(self, port: int) -> None:
        self._socket = socket.create_connection((LOOPBACK, port), PATIENCE_SECONDS)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._replies = self._socket.makefile("rb")
        self._asked = "nothing"

    def close(self) -> None:
        self._replies.close()
        self._socket.close()

    def send(self, method: str, path: str, body: object = None) -> Response:
        self.ask(method, path, body)
        return self.answer()

    def ask(self, method: str, path: str, body: object = None, lines: str = "") -> None:
        """Sends `body`, if there is one, as JSON. `lines` are more headers."""
        head = f"{method} {path} HTTP/1.1\r\nHost: localhost\r\n{lines}"
        payload = "" if body is None else json.dumps(body)
        if payload:
            head += f"Content-Type: application/json\r\nContent-Length: {len(payload)}\r\n"
        self._socket.sendall(f"{head}\r\n{payload}".encode())
        self._asked = f"{method} {path}"

    def answer(self) -> Response:
        status_line = self._replies.readline()
        if not status_line:
            raise RigError(f"the connection closed on {self._asked}")
        headers = {}
        while line := self._replies.readline().decode().strip():
            name, _, value = line.partition(": ")
            headers[name.lower()] = value
        content = self._replies.read(int(headers.get("content-length", 0)))
        while "transfer-encoding" in headers:
            size = int(self._replies.readline(), 16)
            content += self._replies.read(size + 2)[:-2]
            if not size:
                break
        return Response(int(status_line.split()[1]), headers.get("cache-status", ""), content)


@contextmanager
def connected(ports: Iterable[int]) -> Iterator[list[Client]]:
    with ExitStack() as stack:
        yield [stack.enter_context(closing(Client(port))) for port in ports]


def get(port: int, path: str) -> Response:
    with closing(Client(port)) as client:
        return client.send("GET", path)


def sweep(port: int, paths: Iterable[str], connections: int = 32) -> Iterator[Response]:
    """Reads each path once, with a request under way on every connection."""
    remaining = iter(paths)
    with connected([port] * connections) as clients:
        while batch := list(zip(clients, islice(remaining, connections), strict=False)):
            for client, path in batch:
                client.ask("GET", path)
            yield from [client.answer() for client, _ in batch]


def fill(port: int, paths: Iterable[str], connections: int = 32) -> None:
    statuses = {response.status for response in sweep(port, paths, connections)}
    require(statuses == {200}, f"filling the cache gave the statuses {statuses}")
