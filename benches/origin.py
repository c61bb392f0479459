"""The origin behind a fleet. The path decides what a read gets:

/calls        how many other reads there have been
/missing/...  404
/brief/...    100 bytes with no lifetime
/slow/...     after 300 ms, the monotonic clock at the moment of the reply, fresh for an hour
/sized/N/...  N bytes, fresh for an hour
any other     100 bytes, fresh for an hour

A write, which must have no body, gets 204.
"""

import asyncio
import time

from client import LOOPBACK

SLOW_SECONDS = 0.3
FRESH = b"200 OK\r\nCache-Control: max-age=3600"


class Origin(asyncio.Protocol):
    calls = 0

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        assert isinstance(transport, asyncio.Transport)
        self._transport = transport
        self._unread = b""

    def data_received(self, data: bytes) -> None:
        *heads, self._unread = (self._unread + data).split(b"\r\n\r\n")
        for head in heads:
            method, path, _ = head.split(b" ", 2)
            if method != b"GET":
                self._transport.write(b"HTTP/1.1 204 No Content\r\n\r\n")
            elif path == b"/calls":
                self._reply(b"200 OK", b"%d" % Origin.calls)
            else:
                Origin.calls += 1
                self._read(path)

    def _read(self, path: bytes) -> None:
        match path.split(b"/")[1:]:
            case [b"slow", *_]:
                asyncio.get_running_loop().call_later(
                    SLOW_SECONDS, lambda: self._reply(FRESH, b"%f" % time.monotonic())
                )
            case [b"missing", *_]:
                self._reply(b"404 Not Found", b'{"error":"no such id"}')
            case [b"sized", size, *_]:
                self._reply(FRESH, b"x" * int(size))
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
