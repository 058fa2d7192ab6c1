"""One connection to a server, and the requests in flight on it."""

import asyncio
from collections import deque
from collections.abc import Callable
from time import monotonic, time

from pabal.domain.outcomes import Outcome
from pabal.providers.http import exchange
from pabal.providers.http.dialer import Dialed
from pabal.providers.http.exchange import Request
from pabal.providers.http.headers import CommonHeaders
from pabal.providers.http.http1 import Http1
from pabal.providers.http.http2 import Http2
from pabal.providers.http.window import Window


class Connection(asyncio.BufferedProtocol):
    """Speaks whichever of HTTP/2 and HTTP/1.1 the TLS handshake chose.

    Once `retired` it takes no more requests. `on_room` is called when it may have room for more.
    Reads go into `buffer`, which connections can share. Without one, the event loop would allocate
    256 KiB for each TLS record.
    """

    def __init__(
        self, dialed: Dialed, authority: bytes, buffer: memoryview, on_room: Callable[[], None]
    ) -> None:
        self._transport = dialed.transport
        self._buffer = buffer
        self._on_room = on_room
        tls = self._transport.get_extra_info("ssl_object")
        multiplexed = tls is not None and tls.selected_alpn_protocol() == "h2"
        self._http = Http2(authority) if multiplexed else Http1(authority)
        self.streams = self._http.streams
        self.window = Window()
        self.retired = False
        self.opened_at = self.used_at = monotonic()
        self._transport.set_protocol(self)
        if dialed.received:
            self._receive(dialed.received)

    def capacity(self) -> int:
        """Return how many requests it may have in flight."""
        if self.retired or self._http.draining or self._transport.is_closing():
            return 0
        return min(self.window.size, self._http.limit)

    def fill(self, waiting: deque[Request], headers: CommonHeaders, late: Outcome) -> None:
        """Send as many waiting requests as there is room for, in one write.

        A request that has waited too long to leave ends with `late`.
        """
        room = self.capacity() - len(self.streams)
        if room <= 0:
            return
        now, clock, send, answers = monotonic(), time(), self._http.send, self.window.answers
        while room and waiting:
            request = waiting.popleft()
            withdrawn = request.result.done() or (request.wanted and not request.wanted())
            if withdrawn or clock >= request.expires_at:
                request.end(exchange.EXPIRED)
            elif now > request.leave_by:
                request.end(late)
            else:
                request.answers_at_start = answers
                send(request, headers.fields_for(request))
                room -= 1
        if self.streams:
            self.window.asked()
        self.used_at = now
        self._flush()

    def time_out(self, horizon: float) -> None:
        """End the requests whose deadline is no later than `horizon`."""
        overdue = [item for item in self.streams.items() if item[1].deadline <= horizon]
        for stream, request in overdue:
            request.end(exchange.TIMEOUT)
            self._http.cancel(stream)
            self.window.timed_out(request.answers_at_start, len(self.streams))
        if overdue:
            self._flush()

    def close(self, outcome: Outcome = exchange.CONNECTION_LOST) -> None:
        """Close at once, and end the requests in flight with `outcome`."""
        for request in self.streams.values():
            request.end(outcome)
        self.streams.clear()
        self.retired = True
        self._transport.abort()

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._buffer

    def buffer_updated(self, nbytes: int) -> None:
        self._receive(self._buffer[:nbytes])

    def eof_received(self) -> None:
        self.connection_lost(None)

    def connection_lost(self, exc: Exception | None) -> None:
        if exc is None:
            self._http.end_of_input()
        self.close()
        self._on_room()

    def _receive(self, data: bytes | memoryview) -> None:
        if answers := self._http.receive(data):
            self.window.answered(answers)
        self._flush()
        self._on_room()

    def _flush(self) -> None:
        if (data := self._http.data_to_send()) and not self._transport.is_closing():
            self._transport.write(data)
        if self._http.finished:
            self.close()
