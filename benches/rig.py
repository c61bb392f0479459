"""Processes and a client for benchmarks. Everything listens on loopback and ends with its block.

Run as a program, this file is the origin.
"""

import asyncio
import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

LOOPBACK = "127.0.0.1"
PATIENCE_SECONDS = 30

T = TypeVar("T")


class RigError(Exception):
    """The benchmark could not measure what it set out to."""


def until(what: str, probe: Callable[[], T | None]) -> T:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while (found := probe()) is None:
        if time.monotonic() > deadline:
            raise RigError(f"timed out waiting for {what}")
        time.sleep(0.02)
    return found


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

    def close(self) -> None:
        self._replies.close()
        self._socket.close()

    def send(self, method: str, path: str, body: object = None) -> Response:
        """Sends `body`, if there is one, as JSON."""
        head = f"{method} {path} HTTP/1.1\r\nHost: localhost\r\n"
        payload = "" if body is None else json.dumps(body)
        if payload:
            head += f"Content-Type: application/json\r\nContent-Length: {len(payload)}\r\n"
        self._socket.sendall(f"{head}\r\n{payload}".encode())

        status_line = self._replies.readline()
        if not status_line:
            raise RigError(f"the connection closed on {method} {path}")
        headers = {}
        while line := self._replies.readline().decode().strip():
            name, _, value = line.partition(": ")
            headers[name.lower()] = value
        if "transfer-encoding" in headers:
            raise RigError(f"the reply to {method} {path} is chunked")
        content = self._replies.read(int(headers.get("content-length", 0)))
        return Response(int(status_line.split()[1]), headers.get("cache-status", ""), content)


@dataclass(frozen=True)
class Process:
    child: subprocess.Popen[bytes]
    log: Path

    def until_logged(self, pattern: str) -> re.Match[str]:
        def search() -> re.Match[str] | None:
            log = self.log.read_text()
            if self.child.poll() is not None:
                raise RigError(f"{self.child.args!r} exited:\n{log}")
            return re.search(pattern, log)

        return until(f"`{pattern}` in the log of {self.child.args!r}", search)

    def resident_mib(self) -> float:
        kib = subprocess.check_output(["ps", "-o", "rss=", "-p", str(self.child.pid)])
        return int(kib) / 1024


@contextmanager
def running(*command: str) -> Iterator[Process]:
    with tempfile.TemporaryDirectory() as directory:
        log = Path(directory, "log")
        # The developer's own settings must not reach what is measured.
        environment = {
            name: value
            for name, value in os.environ.items()
            if name != "RUST_LOG" and not name.startswith("HERDGATE_")
        }
        with log.open("wb") as output:
            child = subprocess.Popen(
                command, cwd=directory, env=environment, stdout=output, stderr=output
            )
        try:
            yield Process(child, log)
        finally:
            child.kill()
            child.wait()


@dataclass(frozen=True)
class Instance:
    process: Process
    proxy_port: int
    admin_port: int

    def admin_get(self, path: str) -> Response:
        client = Client(self.admin_port)
        try:
            return client.send("GET", path)
        finally:
            client.close()

    def is_ready(self) -> bool:
        return bool(json.loads(self.admin_get("/readyz").body)["status"] == "ready")

    def metric(self, name: str) -> float:
        """The sum over all its labels."""
        text = self.admin_get("/metrics").body.decode()
        return sum(map(float, re.findall(rf"^{name}(?:{{.*}})? (\S+)$", text, re.MULTILINE)))


@dataclass(frozen=True)
class Fleet:
    redis: Process
    instances: list[Instance]


@contextmanager
def fleet(binary: Path, size: int, config: str = "") -> Iterator[Fleet]:
    """A Redis, the origin and `size` ready instances. `config` is TOML to add to each one's."""
    with ExitStack() as stack:
        redis, redis_port = stack.enter_context(_redis())
        origin = stack.enter_context(running(sys.executable, str(Path(__file__).resolve())))
        origin_port = origin.until_logged(r"port (\d+)\n")[1]
        file = Path(stack.enter_context(tempfile.TemporaryDirectory()), "herdgate.toml")
        file.write_text(
            f"server.listen = '{LOOPBACK}:0'\n"
            f"admin.listen = '{LOOPBACK}:0'\n"
            f"redis.url = 'redis://{LOOPBACK}:{redis_port}'\n"
            f"upstreams.origin.url = 'http://{LOOPBACK}:{origin_port}'\n"
            f"{config}"
        )
        instances = []
        for _ in range(size):
            command = (str(binary.resolve()), "serve", "--config", str(file))
            process = stack.enter_context(running(*command))
            ports = process.until_logged(r"listening proxy=\S+:(\d+) admin=\S+:(\d+)\s")
            instances.append(Instance(process, int(ports[1]), int(ports[2])))
        until("the fleet to be ready", lambda: all(map(Instance.is_ready, instances)) or None)
        yield Fleet(redis, instances)


@contextmanager
def _redis() -> Iterator[tuple[Process, int]]:
    # To Redis, port 0 means no TCP at all.
    with socket.create_server((LOOPBACK, 0)) as probe:
        port = probe.getsockname()[1]
    program = os.environ.get("HERDGATE_TEST_REDIS", "redis-server")
    with running(program, "--bind", LOOPBACK, "--port", str(port), "--save", "") as process:
        process.until_logged("Ready to accept connections")
        yield process, port


class _Origin(asyncio.Protocol):
    """Answers a GET with a small reply that is fresh for an hour, and a bodiless write with 204."""

    READ = b"HTTP/1.1 200 OK\r\nCache-Control: max-age=3600\r\nContent-Length: 100\r\n\r\n"
    WRITE = b"HTTP/1.1 204 No Content\r\n\r\n"

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        assert isinstance(transport, asyncio.Transport)
        self._transport = transport
        self._unread = b""

    def data_received(self, data: bytes) -> None:
        *heads, self._unread = (self._unread + data).split(b"\r\n\r\n")
        for head in heads:
            self._transport.write(self.READ + b"x" * 100 if head.startswith(b"GET") else self.WRITE)


async def _serve_origin() -> None:
    server = await asyncio.get_running_loop().create_server(_Origin, LOOPBACK, 0)
    print("port", server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(_serve_origin())
