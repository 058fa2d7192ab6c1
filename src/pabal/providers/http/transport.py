"""A pool of HTTP connections to one server, and the queue of requests that wait for one."""

import asyncio
from collections import deque
from collections.abc import Callable
from functools import cached_property
from math import ceil, inf
from pathlib import Path
from time import monotonic, time
from typing import Any

import certifi
import pycurl

from pabal.domain.outcomes import Outcome
from pabal.providers.http import exchange
from pabal.providers.http.connection import Connection, Stream
from pabal.providers.http.exchange import Request, Response
from pabal.providers.http.multi import Multi
from pabal.providers.http.origin import is_loopback
from pabal.providers.http.window import MAX_STREAMS

SWEEP_INTERVAL = 0.05
IDLE_LIMIT = 600.0
MAX_CONNECTIONS = 256
MAX_ANSWER_BYTES = 4 << 20

_SHORTAGE_LASTS = 2.0
"""For so many seconds after a lack of descriptors, a queue time-out is put down to that lack."""


class Transport:
    """Calls one origin, over HTTP/2 where the server has it. No request is written twice.

    All connections share one multi handle, since libcurl parses the CA bundle once for each.
    Making a transport opens nothing; use it on one event loop.
    """

    def __init__(self, origin: str, ca_file: Path | None) -> None:
        self.headers: list[bytes] = []
        """Sent with every request, as they stand when it leaves. Replace the list to change it."""
        self._origin = origin.rstrip("/")
        self._options = _options(origin, ca_file)
        self._multi = Multi(self._collect)
        self._connections: list[Connection] = []
        self._waiting: deque[Request] = deque()
        self._dispatch_soon: asyncio.Handle | None = None
        self._sweeper: asyncio.TimerHandle | None = None
        self._sweeping = False
        self._may_connect = True
        self._lacked_descriptors_at = -inf
        self._closed = False

    @cached_property
    def _loop(self) -> asyncio.AbstractEventLoop:
        return asyncio.get_running_loop()

    def post(
        self,
        path: str,
        body: bytes | None,
        deadline: float,
        expires_at: float = inf,
        headers: list[bytes] | None = None,
        wanted: Callable[[], bool] | None = None,
    ) -> asyncio.Future[Response | Outcome]:
        """Queue a POST, and return a future of its response, or of an `Outcome` if none comes.

        The outcome is RETRY if the server cannot have acted, and UNKNOWN if it may have.

        Ends by `deadline` (monotonic clock), and does not leave after `expires_at` (wall clock)
        or once cancelled. Nor does it leave the queue with half of its time gone, only to be cut
        off after the server has taken it. The caller vouches for `path` and the header lines.
        `wanted` is asked just before the first byte is written; a no counts as expiry.
        """
        result = self._loop.create_future()
        if self._closed:
            result.set_result(exchange.CLOSED)
            return result
        url, halfway = self._origin + path, (monotonic() + deadline) / 2
        self._waiting.append(
            Request(url, headers, body, halfway, deadline, expires_at, result, wanted)
        )
        if self._dispatch_soon is None:
            self._wake()
        return result

    def get(
        self, path: str, deadline: float, headers: list[bytes] | None = None
    ) -> asyncio.Future[Response | Outcome]:
        """Queue a GET, which ends as `post` does. `path` includes the query, already encoded."""
        return self.post(path, None, deadline, headers=headers)

    def reconnect(self, younger_than: float = inf) -> None:
        """Retire the open connections, so that later requests use new ones.

        Requests in flight finish where they are.
        """
        now = monotonic()
        for connection in self._connections:
            connection.retired |= now - connection.opened_at < younger_than

    def close(self) -> None:
        """End every request at once, and close the connections. It is safe to call twice."""
        self._closed = True
        for handle in (self._dispatch_soon, self._sweeper):
            if handle:
                handle.cancel()
        self._fail_waiting(len(self._waiting), exchange.CLOSED)
        for connection in self._connections:
            for stream in list(connection.streams):
                self._cut(stream, exchange.ABANDONED if stream.left else exchange.CLOSED)
            connection.close()
        self._connections.clear()
        self._multi.close()

    def _wake(self) -> None:
        if self._dispatch_soon is None:
            self._dispatch_soon = self._loop.call_soon(self._dispatch)

    def _dispatch(self) -> None:
        self._dispatch_soon = None
        if not self._sweeping:
            self._sweep_later(busy=True)
        corked = []
        # Always in the same order, so that connections which the load does not need fall idle.
        for connection in self._connections:
            if not self._waiting:
                break
            if self._fill(connection) > 1:
                connection.cork(True)
                corked.append(connection)
        if self._waiting and self._may_connect:
            self._grow()
        self._multi.run()
        for connection in corked:
            connection.cork(False)
        self._collect()

    def _fill(self, connection: Connection) -> int:
        waiting, common, add = self._waiting, self.headers, self._multi.add
        count = min(connection.room(), len(waiting))
        if count <= 0:
            return 0
        connection.window.asked()
        connection.used_at = monotonic()
        for _ in range(count):
            request = waiting.popleft()
            add(connection.start(request, common + request.headers if request.headers else common))
        return count

    def _grow(self) -> None:
        self._close_spent()
        usable = [c for c in self._connections if c.window.size and not c.retired]
        widths = [len(c.streams) for c in usable if c.window.answers]
        opening = len(usable) - len(widths)
        wanted = connections_wanted(len(self._waiting) + opening, widths) - opening
        for _ in range(min(wanted, len(self._waiting), MAX_CONNECTIONS - len(self._connections))):
            self._connections.append(Connection(self._options))
            self._fill(self._connections[-1])

    def _collect(self) -> None:
        answered, failed = self._multi.finished()
        for handle in answered:
            stream = self._multi.remove(handle)
            stream.request.end(stream.response())
            stream.connection.answered(stream)
        for handle, error, text in reversed(failed):
            stream = self._multi.remove(handle)
            self._fail(stream, stream.connection.failed(stream, error, text))
        if (self._waiting and (answered or failed)) or self._multi.has_work():
            self._wake()

    def _fail(self, stream: Stream, outcome: Outcome | None) -> None:
        if outcome is exchange.OUT_OF_DESCRIPTORS:
            # It waits for room on an open connection, or for the next sweep to try again.
            self._may_connect, self._lacked_descriptors_at, outcome = False, monotonic(), None
        if outcome is None:
            self._waiting.appendleft(stream.request)
            return
        if outcome is exchange.QUEUE_TIMEOUT:
            outcome = self._queue_timeout()
        stream.request.end(outcome)
        if not stream.connection.established:
            self._may_connect = False
            # Those that waited for this connection would only knock on the same door.
            if not any(c.established and not c.retired for c in self._connections):
                self._fail_waiting(MAX_STREAMS, outcome)

    def _queue_timeout(self) -> Outcome:
        is_our_fault = monotonic() - self._lacked_descriptors_at < _SHORTAGE_LASTS
        return exchange.OUT_OF_DESCRIPTORS if is_our_fault else exchange.QUEUE_TIMEOUT

    def _fail_waiting(self, count: int, outcome: Outcome) -> None:
        for _ in range(min(count, len(self._waiting))):
            self._waiting.popleft().end(outcome)

    def _cut(self, stream: Stream, outcome: Outcome) -> None:
        self._multi.remove(stream.handle)
        stream.connection.release(stream)
        stream.request.end(outcome)

    def _sweep_later(self, busy: bool) -> None:
        if self._sweeper:
            self._sweeper.cancel()
        self._sweeping = busy
        delay = SWEEP_INTERVAL if busy else IDLE_LIMIT / 10
        self._sweeper = self._loop.call_later(delay, self._sweep)

    def _sweep(self) -> None:
        """Time out the requests that are due before the next sweep, and close idle connections."""
        now = monotonic()
        self._sweep_waiting(now)
        for connection in self._connections:
            self._sweep_streams(connection, now + SWEEP_INTERVAL)
            connection.retired |= now - connection.used_at > IDLE_LIMIT
        self._close_spent()
        self._may_connect = True
        busy = bool(self._waiting) or any(c.streams for c in self._connections)
        self._sweeping = False
        if busy or self._connections:
            self._sweep_later(busy)
        if busy:
            self._wake()
        else:
            self._multi.run()

    def _sweep_waiting(self, now: float) -> None:
        clock = time()
        late = self._queue_timeout()
        for request in [r for r in self._waiting if r.leave_by < now or r.expires_at <= clock]:
            request.end(exchange.EXPIRED if request.expires_at <= clock else late)
        self._waiting = deque([r for r in self._waiting if not r.result.done()])

    def _sweep_streams(self, connection: Connection, horizon: float) -> None:
        connection.window.swept()
        for stream in connection.overdue(horizon):
            self._cut(stream, exchange.TIMEOUT if stream.left else exchange.CONNECT_TIMEOUT)
            connection.window.timed_out(stream.answers_at_start, len(connection.streams))

    def _close_spent(self) -> None:
        for connection in [c for c in self._connections if c.is_spent()]:
            self._connections.remove(connection)
            connection.close()


def connections_wanted(requests: int, widths: list[int]) -> int:
    """Return how many connections to open for this many waiting requests.

    `widths` has the number of requests in flight on each connection that is already full.

    We count on wide connections. Where they turn out narrow, the pool doubles at each step.
    """
    if_wide = ceil(requests / MAX_STREAMS)
    if_like_the_rest = ceil(requests * len(widths) / max(1, sum(widths)))
    return max(if_wide, min(if_like_the_rest, len(widths)))


def _options(origin: str, ca_file: Path | None) -> dict[int, Any]:
    options = {
        pycurl.CAINFO: bytes(ca_file or Path(certifi.where())),
        pycurl.CAPATH: None,  # Trust nothing else. A folder would also stop the bundle's caching.
        pycurl.HTTP_VERSION: pycurl.CURL_HTTP_VERSION_2TLS,
        pycurl.NOSIGNAL: 1,
        pycurl.TCP_KEEPALIVE: 1,
        pycurl.MAXAGE_CONN: int(2 * IDLE_LIMIT),
        pycurl.MAXFILESIZE: MAX_ANSWER_BYTES,
        pycurl.USERAGENT: "pabal",
        pycurl.UPLOAD_BUFFERSIZE: 16 << 10,  # The least; each request in flight has one.
    }
    if is_loopback(origin):
        options[pycurl.PROXY] = ""  # Whatever `https_proxy` says.
    return options
