"""A pool of HTTP connections to one server, and the queue of requests that wait for one."""

import asyncio
from collections import deque
from collections.abc import Callable
from contextvars import ContextVar
from functools import cached_property
from math import ceil, inf
from pathlib import Path
from time import monotonic, time

from pabal.domain.outcomes import Outcome
from pabal.providers.http import exchange
from pabal.providers.http.connection import Connection
from pabal.providers.http.dialer import Dialer
from pabal.providers.http.exchange import Fields, Request, Response
from pabal.providers.http.headers import CommonHeaders
from pabal.providers.http.window import MAX_STREAMS, SILENT_SWEEPS

SWEEP_INTERVAL = 0.05
IDLE_LIMIT = 600.0
MAX_CONNECTIONS = 256

_BUSY = 200
_WRITE_INTERVAL = 0.002
"""With `_BUSY` requests in flight, new ones gather for this long, since each write is costly."""
_SHORTAGE_LASTS = 2.0
"""For so many seconds after a lack of descriptors, a queue time-out is put down to that lack."""

ANSWERS_SEEN: ContextVar[list[asyncio.Future[Response | Outcome]] | None] = ContextVar(
    "answers_seen", default=None
)
"""If set, it collects the result of each request, so that `pabal doctor` can quote a vendor."""


class Transport:
    """Calls one origin, over HTTP/2 where the server has it. No request is written twice.

    Making a transport opens nothing; use it on one event loop.
    """

    def __init__(self, origin: str, ca_file: Path | None) -> None:
        self.headers: list[bytes] = []
        """Sent with every request, as they stand when it leaves. Replace the list to change it."""
        self._parsed_lines: list[bytes] | None = None
        self._parsed = CommonHeaders([])
        self._dialer = Dialer(origin, ca_file)
        self._dialing: dict[asyncio.Task[None], tuple[Request, float]] = {}
        """For each connection being opened, its first request and when it was begun."""
        self._connections: list[Connection] = []
        self._waiting: deque[Request] = deque()
        self._dispatch_soon: asyncio.Handle | None = None
        self._sweeper: asyncio.TimerHandle | None = None
        self._sweeping = False
        self._write_at = -inf
        self._may_connect = True
        self._lacked_descriptors_at = -inf
        self._closed = False

    @cached_property
    def _loop(self) -> asyncio.AbstractEventLoop:
        return asyncio.get_running_loop()

    @cached_property
    def _read_buffer(self) -> memoryview:
        return memoryview(bytearray(64 << 10))

    def post(
        self,
        path: str,
        body: bytes | None,
        deadline: float,
        expires_at: float = inf,
        headers: list[bytes] | None = None,
        wanted: Callable[[], bool] | None = None,
        fields: Fields = (),
    ) -> asyncio.Future[Response | Outcome]:
        """Queue a POST, and return a future of its response, or of an `Outcome` if none comes.

        The outcome is RETRY if the server cannot have acted, and UNKNOWN if it may have.

        Ends by `deadline` (monotonic clock), and does not leave after `expires_at` (wall clock)
        or once cancelled. Nor does it leave the queue with half of its time gone, only to be cut
        off after the server has taken it. The caller vouches for `path` and the header lines.
        `wanted` is asked just before the first byte is written; a no counts as expiry.
        `fields` are further headers, which cost less than lines since they are sent as they are.
        """
        result = self._loop.create_future()
        if (seen := ANSWERS_SEEN.get()) is not None:
            seen.append(result)
        if self._closed:
            result.set_result(exchange.CLOSED)
            return result
        if path[:1] != "/":
            path = "/" + path
        path, halfway = self._dialer.path_prefix + path, (monotonic() + deadline) / 2
        self._waiting.append(
            Request(path, headers, fields, body, halfway, deadline, expires_at, result, wanted)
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
        for task in list(self._dialing):
            self._stop_dialing(task, exchange.CLOSED)
        for connection in self._connections:
            connection.close(exchange.ABANDONED)
        self._connections.clear()

    def _wake(self) -> None:
        if self._dispatch_soon is not None or not self._waiting:
            return
        if (delay := self._write_at - monotonic()) > 0:
            self._dispatch_soon = self._loop.call_later(min(delay, _WRITE_INTERVAL), self._dispatch)
        else:
            self._dispatch_soon = self._loop.call_soon(self._dispatch)

    def _dispatch(self) -> None:
        self._dispatch_soon = None
        if not self._sweeping:
            self._sweep_later(busy=True)
        headers, late, in_flight = self._common_headers(), self._queue_timeout(), 0
        # Always in the same order, so that connections which the load does not need fall idle.
        for connection in self._connections:
            if self._waiting:
                connection.fill(self._waiting, headers, late)
            in_flight += len(connection.streams)
        if in_flight >= _BUSY:
            self._write_at = monotonic() + _WRITE_INTERVAL
        if self._waiting and self._may_connect:
            self._grow()

    def _common_headers(self) -> CommonHeaders:
        if self.headers != self._parsed_lines:
            self._parsed_lines = self.headers.copy()
            self._parsed = CommonHeaders(self._dialer.headers + self.headers)
        return self._parsed

    def _grow(self) -> None:
        self._close_spent()
        now = monotonic()
        usable = [c for c in self._connections if c.capacity()]
        widths = [len(c.streams) for c in usable if c.window.answers]
        stalled = now - SILENT_SWEEPS * SWEEP_INTERVAL
        opening = len(usable) - len(widths) + sum(at > stalled for _, at in self._dialing.values())
        wanted = connections_wanted(len(self._waiting) + opening, widths) - opening
        allowed = MAX_CONNECTIONS - len(self._connections) - len(self._dialing)
        for _ in range(min(wanted, len(self._waiting), allowed)):
            request = self._waiting.popleft()
            self._dialing[self._loop.create_task(self._connect(request))] = (request, now)

    async def _connect(self, request: Request) -> None:
        """Open a connection, and send `request` as its first.

        If half of the request's time has gone it is not sent. The connection stays for its retry.
        """
        dialed = await self._dialer.dial()
        self._dialing = {task: its for task, its in self._dialing.items() if its[0] is not request}
        if isinstance(dialed, Outcome):
            self._connect_failed(request, dialed)
            return
        connection = Connection(dialed, self._dialer.authority, self._read_buffer, self._wake)
        self._connections.append(connection)
        if not connection.capacity():
            self._connect_failed(request, exchange.CONNECT_FAILED)
            return
        connection.fill(deque([request]), self._common_headers(), exchange.CONNECT_TIMEOUT)
        self._wake()

    def _connect_failed(self, request: Request, outcome: Outcome) -> None:
        self._may_connect = False  # Until the next sweep.
        if outcome is exchange.OUT_OF_DESCRIPTORS:
            self._lacked_descriptors_at = monotonic()
            self._waiting.appendleft(request)
            return
        request.end(outcome)
        # Those that waited for this connection would fail in the same way.
        if all(connection.retired for connection in self._connections):
            self._fail_waiting(MAX_STREAMS, outcome)

    def _stop_dialing(self, task: asyncio.Task[None], outcome: Outcome) -> None:
        task.cancel()
        self._dialing.pop(task)[0].end(outcome)

    def _queue_timeout(self) -> Outcome:
        is_our_fault = monotonic() - self._lacked_descriptors_at < _SHORTAGE_LASTS
        return exchange.OUT_OF_DESCRIPTORS if is_our_fault else exchange.QUEUE_TIMEOUT

    def _fail_waiting(self, count: int, outcome: Outcome) -> None:
        for _ in range(min(count, len(self._waiting))):
            self._waiting.popleft().end(outcome)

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
        for task, (request, _) in list(self._dialing.items()):
            if request.deadline <= now + SWEEP_INTERVAL:
                self._stop_dialing(task, exchange.CONNECT_TIMEOUT)
        for connection in self._connections:
            connection.window.swept()
            connection.time_out(now + SWEEP_INTERVAL)
            connection.retired |= now - connection.used_at > IDLE_LIMIT
        self._close_spent()
        self._may_connect = True
        busy = bool(self._waiting or self._dialing) or any(c.streams for c in self._connections)
        self._sweeping = False
        if busy or self._connections:
            self._sweep_later(busy)
        self._wake()

    def _sweep_waiting(self, now: float) -> None:
        clock = time()
        late = self._queue_timeout()
        for request in [r for r in self._waiting if r.leave_by < now or r.expires_at <= clock]:
            request.end(exchange.EXPIRED if request.expires_at <= clock else late)
        self._waiting = deque([r for r in self._waiting if not r.result.done()])

    def _close_spent(self) -> None:
        for connection in [c for c in self._connections if not (c.streams or c.capacity())]:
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
