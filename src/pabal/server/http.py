"""The HTTP server."""

from collections.abc import Iterator
from contextlib import contextmanager

import msgspec
import uvicorn
from starlette.applications import Starlette
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from pabal.api.problems import MEDIA_TYPE, Problem

MAX_HEAD_BYTES = 64 * 1024


class HttpServer(uvicorn.Server):
    def __init__(self, app: Starlette) -> None:
        super().__init__(
            uvicorn.Config(
                app,
                http=_BoundedHeads,
                ws="none",
                lifespan="off",
                log_config=None,
                access_log=False,  # Paths hold user ids.
                proxy_headers=False,
                server_header=False,
                timeout_keep_alive=75,  # Past a load balancer's 60 s, so that it closes first.
                timeout_graceful_shutdown=10,
            )
        )

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # The process stops all its parts together.


class _BoundedHeads(HttpToolsProtocol):
    """By itself, uvicorn keeps a path, headers or trailers of any length, from anyone."""

    _room = MAX_HEAD_BYTES
    """What may still come before the next piece of a body, or the end of the request."""

    def data_received(self, data: bytes) -> None:
        while data and not self.transport.is_closing():
            piece, data = data[: self._room], data[self._room :]
            self._room -= len(piece)
            super().data_received(piece)
            if not self._room:
                self._refuse()

    def on_body(self, body: bytes) -> None:
        self._room = MAX_HEAD_BYTES
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._room = MAX_HEAD_BYTES
        super().on_message_complete()

    def _refuse(self) -> None:
        detail = f"The request's path and headers are over {MAX_HEAD_BYTES:,} bytes."
        body = msgspec.json.encode(Problem(431, "headers_too_large", detail).body)
        head = (
            "HTTP/1.1 431 Request Header Fields Too Large\r\nconnection: close\r\n"
            f"content-type: {MEDIA_TYPE}\r\ncontent-length: {len(body)}\r\n\r\n"
        )
        self.transport.write(head.encode() + body)
        self.transport.close()
