"""Clients that make an instance hold memory: stalled, idle, or each with a token of its own."""

import socket
import struct
from collections.abc import Iterator
from contextlib import closing, contextmanager

import tokens
from client import LOOPBACK, Client, connected, require

PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
HEADERS, SETTINGS, WINDOW_UPDATE = 1, 4, 8
END_STREAM_AND_HEADERS = 5


def stall(port: int, path: str) -> socket.socket:
    """A client that asks, and never reads."""
    connection = socket.socket()
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    connection.connect((LOOPBACK, port))
    connection.sendall(f"GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
    return connection


def _frame(kind: int, flags: int, stream: int, payload: bytes = b"") -> bytes:
    return len(payload).to_bytes(3, "big") + struct.pack(">BBI", kind, flags, stream) + payload


def _get(path: str) -> bytes:
    """In HPACK: GET, http, and then the path and the authority as literals."""
    return b"\x82\x86\x04%c%b\x01\x09localhost" % (len(path), path.encode())


def stall_streams(port: int, paths: list[str]) -> socket.socket:
    """An HTTP/2 client that asks for each path on a stream of its own, and never reads."""
    frames = [_frame(SETTINGS, 0, 0), _frame(WINDOW_UPDATE, 0, 0, struct.pack(">I", 1 << 30))]
    for number, path in enumerate(paths):
        frames.append(_frame(HEADERS, END_STREAM_AND_HEADERS, 2 * number + 1, _get(path)))
    connection = socket.create_connection((LOOPBACK, port))
    connection.sendall(PREFACE + b"".join(frames))
    return connection


@contextmanager
def idle_after_upload(port: int, count: int, upload_bytes: int) -> Iterator[None]:
    with connected([port] * count) as clients:
        for client in clients:
            response = client.send("POST", "/upload", "x" * upload_bytes)
            require(response.status == 204, f"an upload failed: {response}")
        yield


def show_tokens(port: int, path: str, count: int) -> None:
    """Reads `path` once with each of `count` tokens. It must be shared between them."""
    with closing(Client(port)) as client:
        for number in range(count):
            client.ask("GET", path, lines=tokens.bearer(300, subject=str(number)) + "\r\n")
            response = client.answer()
            require(number == 0 or response.says("hit"), f"a token got {response.cache_status}")
