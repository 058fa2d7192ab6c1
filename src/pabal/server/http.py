"""The HTTP server, and the limits on what a client's connection may hold and for how long."""

import asyncio
import logging
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from time import monotonic
from typing import Any

import msgspec
import uvicorn
from starlette.applications import Starlette
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from pabal.framework.http.bodies import BUFFERED_BYTES
from pabal.framework.http.problems import MEDIA_TYPE, Problem
from pabal.server.descriptors import client_connection_limit

logger = logging.getLogger(__name__)

MAX_HEAD_BYTES = 64 * 1024
HEAD_TIMEOUT = 10.0
IDLE_TIMEOUT = 75
"""Seconds that an idle connection stays open: over a load balancer's 60, so that it closes first.
"""
STALL_TIMEOUT = 60.0
"""Seconds to wait for a client that has stopped sending a body or reading a response."""

_MIN_BYTES_PER_SECOND = 1024
_HEADS_BUDGET = 16 * 1024 * 1024
_BYTES_PER_HEADER, _BYTES_PER_PIPELINED_REQUEST = 150, 3000
_TICKS_PER_SWEEP = 10


class HttpServer(uvicorn.Server):
    """A uvicorn server that limits the number, memory and idle time of client connections."""

    def __init__(self, app: Starlette) -> None:
        self._clients = _ClientConnections(client_connection_limit())
        protocol: Any = partial(_LimitedProtocol, self._clients)
        super().__init__(
            uvicorn.Config(
                app,
                http=protocol,
                ws="none",
                lifespan="off",
                log_config=None,
                access_log=False,  # Paths hold user ids.
                proxy_headers=False,
                server_header=False,
                timeout_keep_alive=IDLE_TIMEOUT,
                timeout_graceful_shutdown=10,
            )
        )

    async def on_tick(self, counter: int) -> bool:
        if counter % _TICKS_PER_SWEEP == 0:
            self._clients.sweep()
        return await super().on_tick(counter)

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # The process stops all its parts together.


class _ClientConnections:
    """Limits the number of open connections, and the memory of their unfinished request heads."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._head_bytes: OrderedDict[_LimitedProtocol, int] = OrderedDict()
        """The unfinished head size of each connection, least recently active first."""
        self._all_head_bytes = 0
        self._evicted = 0

    def admit(self, connection: "_LimitedProtocol") -> None:
        """Add a connection. Over the limit, close the least recently active one that is idle.

        Idle means waiting for its client. If the server is busy with all the others, that is the
        new one.
        """
        self._head_bytes[connection] = 0
        if len(self._head_bytes) > self._limit:
            self._evict(next(each for each in self._head_bytes if each.waits_for_client))

    def note_activity(self, connection: "_LimitedProtocol", head_bytes: int) -> None:
        """Record that a connection received data.

        Over the budget, close those with the largest heads.
        """
        if connection not in self._head_bytes:
            return
        self._all_head_bytes += head_bytes - self._head_bytes[connection]
        self._head_bytes[connection] = head_bytes
        self._head_bytes.move_to_end(connection)
        while self._all_head_bytes > _HEADS_BUDGET:
            self._evict(max(self._head_bytes, key=self._head_bytes.__getitem__))

    def forget(self, connection: "_LimitedProtocol") -> None:
        self._all_head_bytes -= self._head_bytes.pop(connection, 0)

    def sweep(self) -> None:
        """Close connections past their deadline. One pass a second is cheaper than a timer each."""
        now = monotonic()
        for connection in list(self._head_bytes):
            connection.enforce_deadline(now)
        if self._evicted:
            fields = {"closed": self._evicted, "limit": self._limit}
            logger.warning("closed client connections to make room for others", extra=fields)
            self._evicted = 0

    def _evict(self, connection: "_LimitedProtocol") -> None:
        self._evicted += 1
        self.forget(connection)
        connection.transport.abort()


class _LimitedProtocol(HttpToolsProtocol):
    """One client connection, with limits on the size of request heads and on slow clients.

    By itself, uvicorn buffers a path, headers or trailers of any length, for any time.
    """

    def __init__(self, clients: _ClientConnections, **options: Any) -> None:
        super().__init__(**options)
        self._clients = clients
        self._head_bytes_left = MAX_HEAD_BYTES
        """Bytes that may still arrive before the next piece of body, or the end of the request."""
        self._in_head = self._in_body = False
        self._deadline = monotonic() + IDLE_TIMEOUT

    @property
    def waits_for_client(self) -> bool:
        """Whether the client must act next. False while a request is being handled or is queued."""
        if self.flow.write_paused or self.cycle is None or self.cycle.response_complete:
            return True
        return self._in_body and not self.flow.read_paused

    def enforce_deadline(self, now: float) -> None:
        """Close the connection if its client has kept the server waiting for too long."""
        if not self.waits_for_client:
            self._deadline = now + STALL_TIMEOUT
        elif now > self._deadline:
            if self._in_head and not self.transport.is_closing():
                detail = f"The request's headers took over {HEAD_TIMEOUT:g} s to arrive."
                self._refuse(Problem(408, "request_timeout", detail))
            self.transport.abort()  # Closing would wait for a client that does not read.

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._clients.admit(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self._clients.forget(self)
        super().connection_lost(exc)
        # The request refers back to this object, so its buffers would wait for the collector.
        self.headers = []
        self.pipeline.clear()
        if self.cycle:
            self.cycle.body = bytearray()

    def data_received(self, data: bytes) -> None:
        while data and not self.transport.is_closing():
            piece, data = data[: self._head_bytes_left], data[self._head_bytes_left :]
            self._head_bytes_left -= len(piece)
            super().data_received(piece)
            if not self._head_bytes_left:
                detail = f"The request's path and headers are over {MAX_HEAD_BYTES:,} bytes."
                self._refuse(Problem(431, "headers_too_large", detail))
        self._clients.note_activity(self, self._unfinished_head_bytes())

    def on_message_begin(self) -> None:
        self._in_head, self._deadline = True, monotonic() + HEAD_TIMEOUT
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._in_head, self._in_body, self._deadline = False, True, monotonic() + STALL_TIMEOUT
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._head_bytes_left = MAX_HEAD_BYTES
        earned = len(body) / _MIN_BYTES_PER_SECOND
        self._deadline = min(self._deadline + earned, monotonic() + STALL_TIMEOUT)
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._head_bytes_left, self._in_body = MAX_HEAD_BYTES, False
        self.scope[BUFFERED_BYTES] = len(self.cycle.body)  # type: ignore[literal-required]
        super().on_message_complete()

    def on_response_complete(self) -> None:
        if self.cycle.response_complete:
            self.cycle.body = bytearray()  # What a refused request had sent by then.
        self._deadline = monotonic() + IDLE_TIMEOUT
        super().on_response_complete()

    def resume_writing(self) -> None:
        self._deadline = monotonic() + IDLE_TIMEOUT
        super().resume_writing()

    def _unfinished_head_bytes(self) -> int:
        """Estimate the memory held by the heads of requests that cannot be answered yet."""
        size = len(self.pipeline) * _BYTES_PER_PIPELINED_REQUEST
        if self._in_head or self._in_body:
            size += len(self.url) + MAX_HEAD_BYTES - self._head_bytes_left
            size += sum(len(name) + len(value) + _BYTES_PER_HEADER for name, value in self.headers)
        return size

    def _refuse(self, problem: Problem) -> None:
        """Write an error response straight to the socket, and close the connection."""
        body = msgspec.json.encode(problem.body)
        head = (
            f"HTTP/1.1 {problem.body.status} {problem.body.title}\r\nconnection: close\r\n"
            f"content-type: {MEDIA_TYPE}\r\ncontent-length: {len(body)}\r\n\r\n"
        )
        self.transport.write(head.encode() + body)
        self.transport.close()
