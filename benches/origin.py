"""The origin behind a fleet. The path decides what a read gets:

/calls        how many other reads there have been
/missing/...  404
/brief/...    100 bytes with no lifetime
/slow/...     after 300 ms, the monotonic clock at the moment of the reply, fresh for an hour
/sized/N/...  N bytes, fresh for an hour
/json/N/...   a JSON object of about N bytes, fresh for an hour
/ids/N/...    a JSON list of the numbers below N, fresh for an hour
/list/N/...   a JSON list of 200 items in about N bytes, each with four ids, fresh for an hour
/gzip/N/...   the same in gzip, to a request that accepts it
/chunked/N/...  the same in chunks
/private/N/...  the same with `no-store`
any other     100 bytes, fresh for an hour

A write gets 204. Any body must have a `Content-Length`.
"""

import asyncio
import gzip
import json
import re
import time
from functools import cache

from client import LOOPBACK

SLOW_SECONDS = 0.3
FRESH = b"200 OK\r\nCache-Control: max-age=3600"
CONTENT_LENGTH = re.compile(rb"\ncontent-length: (\d+)", re.IGNORECASE)
JSON = b"\r\nContent-Type: application/json"


@cache
def document(size: int) -> bytes:
    rows = (b'{"id":%7d,"title":"%016x"}' % (row, row**5 % 2**64) for row in range(size // 42))
    return b'{"owner":7,"rows":[%b]}' % b",".join(rows)


@cache
def listing(size: int) -> bytes:
    """Its items have 200 ids, their authors 100 and their labels 200."""

    def item(number: int, text: str) -> dict[str, object]:
        return {
            "id": number,
            "title": text,
            "created_at": "2026-01-01T00:00:00Z",
            "author": {"id": number // 2, "login": f"user{number // 2}", "admin": False},
            "labels": [{"id": (number + n) % 200, "name": "bug", "color": "f00"} for n in (0, 1)],
        }

    def encode(text: str) -> bytes:
        return json.dumps([item(n, text) for n in range(200)], separators=(",", ":")).encode()

    return encode("t" * max(0, (size - len(encode(""))) // 200))


@cache
def zipped(size: int) -> bytes:
    return gzip.compress(document(size), 1)


class Origin(asyncio.Protocol):
    calls = 0

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        assert isinstance(transport, asyncio.Transport)
        self._transport = transport
        self._unread = b""

    def data_received(self, data: bytes) -> None:
        self._unread += data
        while head := self._next_head():
            method, path, _ = head.split(b" ", 2)
            if method != b"GET":
                self._transport.write(b"HTTP/1.1 204 No Content\r\n\r\n")
            elif path == b"/calls":
                self._reply(b"200 OK", b"%d" % Origin.calls)
            else:
                Origin.calls += 1
                self._read(path, b"gzip" in head)

    def _next_head(self) -> bytes | None:
        """Takes one whole request out of what has been received."""
        head, end, rest = self._unread.partition(b"\r\n\r\n")
        stated = None if head.startswith(b"GET") else CONTENT_LENGTH.search(head)
        length = int(stated[1]) if stated else 0
        if not end or len(rest) < length:
            return None
        self._unread = rest[length:]
        return head

    def _read(self, path: bytes, accepts_gzip: bool) -> None:
        match path.split(b"/")[1:]:
            case [b"slow", *_]:
                asyncio.get_running_loop().call_later(
                    SLOW_SECONDS, lambda: self._reply(FRESH, b"%f" % time.monotonic())
                )
            case [b"missing", *_]:
                self._reply(b"404 Not Found", b'{"error":"no such id"}')
            case [b"sized", size, *_]:
                self._reply(FRESH, b"x" * int(size))
            case [b"gzip", size, *_] if accepts_gzip:
                self._reply(FRESH + JSON + b"\r\nContent-Encoding: gzip", zipped(int(size)))
            case [b"json" | b"gzip", size, *_]:
                self._reply(FRESH + JSON, document(int(size)))
            case [b"ids", count, *_]:
                self._reply(FRESH + JSON, json.dumps(list(range(int(count)))).encode())
            case [b"list", size, *_]:
                self._reply(FRESH + JSON, listing(int(size)))
            case [b"private", size, *_]:
                self._reply(b"200 OK\r\nCache-Control: no-store" + JSON, document(int(size)))
            case [b"chunked", size, *_]:
                head, body = FRESH + JSON + b"\r\nTransfer-Encoding: chunked", document(int(size))
                self._transport.write(
                    b"HTTP/1.1 %b\r\n\r\n%x\r\n%b\r\n0\r\n\r\n" % (head, len(body), body)
                )
            case [b"brief", *_]:
                self._reply(b"200 OK", b"x" * 100)
            case _:
                self._reply(FRESH, b"x" * 100)

    def _reply(self, head: bytes, body: bytes) -> None:
        self._transport.write(
            b"HTTP/1.1 %b\r\nContent-Length: %d\r\n\r\n%b" % (head, len(body), body)
        )


async def serve() -> None:
    server = await asyncio.get_running_loop().create_server(Origin, LOOPBACK, 0, backlog=1024)
    print("port", server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(serve())
