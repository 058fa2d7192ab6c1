"""A minimal HTTP client that posts the simulators' webhooks, to loopback only.

A general client would take more CPU than the rest of the simulator.
"""

import asyncio
import re
from collections import defaultdict
from ipaddress import ip_address
from typing import NamedTuple, cast
from urllib.parse import urlsplit

import httptools

from pabal.simulator.credentials import HOST
from pabal.simulator.texts.vendor import WebhookCall

_AT_ONCE = 64
_TIME_LIMIT = 15
_PRINTABLE = re.compile(r"[!-~]+")


class WebhookTarget(NamedTuple):
    host: str
    port: int
    authority: str
    path: str


def loopback_target(url: str) -> WebhookTarget:
    """Parse an http:// URL on loopback, or raise `ValueError`. No host name is ever resolved."""
    try:
        parts = urlsplit(url)
        host = HOST if parts.hostname == "localhost" else parts.hostname or ""
        plain = parts.scheme == "http" and "@" not in parts.netloc and _PRINTABLE.fullmatch(url)
        if plain and ip_address(host).is_loopback:
            path = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
            return WebhookTarget(host, parts.port or 80, parts.netloc, path)
    except ValueError:
        pass
    raise ValueError(f"A simulator posts only to http:// on loopback, such as http://{HOST}:8080/")


class Poster:
    def __init__(self) -> None:
        self._idle: defaultdict[tuple[str, int], list[_WebhookConnection]] = defaultdict(list)
        self._slots = asyncio.Semaphore(_AT_ONCE)

    async def post(self, post: WebhookCall) -> bool:
        """Post a webhook, and return whether it got a 2xx in time. Redirects are not followed."""
        target = loopback_target(post.url)
        fields = {"Host": target.authority, **post.headers, "Content-Length": len(post.body)}
        head = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
        request = f"POST {target.path} HTTP/1.1\r\n{head}\r\n".encode() + post.body
        try:
            async with self._slots, asyncio.timeout(_TIME_LIMIT):
                connection = await self._connect(target)
                status = await connection.exchange(request)
        except OSError:
            return False
        self._idle[target.host, target.port].append(connection)
        return 200 <= status < 300

    def close(self) -> None:
        for connections in self._idle.values():
            while connections:
                connections.pop().transport.close()

    async def _connect(self, target: WebhookTarget) -> "_WebhookConnection":
        idle = self._idle[target.host, target.port]
        while idle:
            connection = idle.pop()
            if not connection.transport.is_closing():
                return connection
        _, connection = await asyncio.get_running_loop().create_connection(
            _WebhookConnection, target.host, target.port
        )
        return connection


class _WebhookConnection(asyncio.Protocol):
    """One connection, kept open for as long as the other side does."""

    transport: asyncio.Transport

    def __init__(self) -> None:
        self._parser = httptools.HttpResponseParser(self)
        self._status: asyncio.Future[int] | None = None

    async def exchange(self, request: bytes) -> int:
        """Send a request, and return the response's status, or 0 if there was none."""
        self._status = asyncio.get_running_loop().create_future()
        self.transport.write(request)
        try:
            return await self._status
        except asyncio.CancelledError:
            self.transport.abort()
            raise

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def connection_lost(self, exc: Exception | None) -> None:
        self._finish(0)

    def data_received(self, data: bytes) -> None:
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self.transport.abort()

    def on_headers_complete(self) -> None:
        if not self._parser.should_keep_alive():
            self._finish(self._parser.get_status_code())
            self.transport.close()

    def on_message_complete(self) -> None:
        self._finish(self._parser.get_status_code())

    def _finish(self, status: int) -> None:
        if self._status is not None and not self._status.done():
            self._status.set_result(status)
