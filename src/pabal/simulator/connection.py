"""One client's HTTP connection to a simulator."""

import asyncio
import time
from collections import defaultdict
from functools import partial
from typing import Protocol, cast

from pabal.simulator import faults
from pabal.simulator.http1 import Http1
from pabal.simulator.http2 import Cancelled, Http2, Overrun
from pabal.simulator.messages import HttpRequest
from pabal.simulator.record import Fate
from pabal.simulator.responder import BaseResponder, ResponsePlan
from pabal.simulator.vendor import ConnectionState

_LINGER = 1.0
"""Closing at once after GOAWAY could destroy answers that the client has not yet read."""


class Peer(Protocol):
    """An open HTTP or SMTP connection, with the operations that connection faults use."""

    def announce_stream_limit(self) -> None: ...

    def go_away(self, last_stream: int | None = None, reason: str | None = None) -> None: ...

    def silence(self) -> None: ...

    def drop(self) -> None: ...


class SimulatedConnection(asyncio.Protocol):
    """Parses requests, asks the responder what to do with each, and answers or fails as told."""

    _transport: asyncio.Transport
    _http: Http1 | Http2

    def __init__(self, responder: BaseResponder, peers: set[Peer]) -> None:
        self._responder = responder
        self._vendor = responder.vendor
        self._peers = peers
        self._loop = asyncio.get_running_loop()
        self._session = ConnectionState()
        self._pending: dict[int, ResponsePlan] = {}
        self._highest_stream = 0
        self._last_stream: int | None = None
        """Set by GOAWAY."""
        self._forced_fate: Fate | None = None
        """Once the connection is silent or cut, how every request on it ends."""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        counts = self._responder.record.counts
        counts.connections += 1
        self._session.number = counts.connections
        protocol = transport.get_extra_info("ssl_object").selected_alpn_protocol() or "http/1.1"
        most = self._vendor.max_body
        self._http = Http2(self._streams_allowed(), most) if protocol == "h2" else Http1(most)
        self._peers.add(self)
        if protocol in self._vendor.protocols:
            self._flush()
        else:
            self.drop()

    def connection_lost(self, exc: Exception | None) -> None:
        self._peers.discard(self)
        self._end_streams_above(0, Fate.ABANDONED)

    def data_received(self, data: bytes) -> None:
        if self._forced_fate is Fate.DROPPED:
            return
        now = time.time()
        # Requests read together share a timer, and their answers share a write.
        due: defaultdict[float, list[int]] = defaultdict(list)
        for event in self._http.receive(data):
            if isinstance(event, HttpRequest):
                due[self._admit(event, now).delay].append(event.stream)
            elif isinstance(event, Cancelled):
                self._end(event.stream, Fate.ABANDONED)
            else:
                self._refuse_overrun(event, now)
        for delay, streams in due.items():
            if delay:
                self._loop.call_later(delay, self._answer, streams)
        self._answer(due.get(0, []))

    def announce_stream_limit(self) -> None:
        self._limit_streams()
        self._flush()

    def go_away(self, last_stream: int | None = None, reason: str | None = None) -> None:
        last_stream = self._highest_stream if last_stream is None else last_stream
        self._go_away(last_stream, self._vendor.goaway_data(reason), protocol_error=False)
        self._flush()

    def silence(self) -> None:
        self._forced_fate = self._forced_fate or Fate.HUNG
        self._end_streams_above(0, Fate.HUNG)

    def drop(self) -> None:
        self._forced_fate = Fate.DROPPED
        self._end_streams_above(0, Fate.DROPPED)
        self._transport.abort()

    def _admit(self, request: HttpRequest, now: float) -> ResponsePlan:
        stream = request.stream
        refused = self._last_stream is not None and stream > self._last_stream
        fate = self._forced_fate or (Fate.UNPROCESSED if refused else None)
        plan = self._responder.plan(request, self._session, now, lost=fate)
        if fate is None:
            self._highest_stream = max(stream, self._highest_stream)
            self._pending[stream] = plan
            if plan.connection_fault is not None:
                self._apply_connection_fault(plan.connection_fault, stream)
        return plan

    def _apply_connection_fault(self, connection_fault: faults.RequestFault, stream: int) -> None:
        match connection_fault:
            case faults.Hang():
                self._end(stream, Fate.HUNG)
            case faults.GoAwayAfterReading(processed=processed):
                step = 2 if isinstance(self._http, Http2) else 1
                self.go_away(stream if processed else max(stream - step, 0))
            case faults.ResetStream(refused=refused) if isinstance(self._http, Http2):
                self._end(stream, Fate.UNPROCESSED if refused else Fate.RESET)
                self._http.reset(stream, refused=refused)
            case _:
                self.drop()

    def _refuse_overrun(self, overrun: Overrun, now: float) -> None:
        request = overrun.request
        self._responder.record.counts.overruns += 1
        self._responder.plan(
            request, self._session, now, lost=self._forced_fate or Fate.UNPROCESSED
        )
        if overrun.knowingly and self._vendor.overrun_goaway is not None:
            self._go_away(self._highest_stream, self._vendor.overrun_goaway, protocol_error=True)
        else:
            cast(Http2, self._http).reset(request.stream, refused=True)

    def _go_away(self, last_stream: int, data: bytes, *, protocol_error: bool) -> None:
        if self._last_stream is not None and last_stream >= self._last_stream:
            return
        self._last_stream = last_stream
        self._end_streams_above(last_stream, Fate.UNPROCESSED)
        if isinstance(self._http, Http2):
            self._http.go_away(last_stream, data, protocol_error=protocol_error)
        else:
            self._http.go_away(min(last_stream, self._highest_stream))

    def _answer(self, streams: list[int]) -> None:
        now = time.time()
        for stream in streams:
            plan = self._pending.get(stream)
            if plan is None:
                continue
            if plan.after is not None and not plan.after.done():
                plan.after.add_done_callback(partial(self._answer_held, stream))
            else:
                del self._pending[stream]
                self._limit_streams()
                self._http.respond(stream, plan.response)
                self._responder.end(plan, Fate.ANSWERED, now)
        self._flush()

    def _answer_held(self, stream: int, _: object) -> None:
        self._answer([stream])

    def _end(self, stream: int, fate: Fate) -> None:
        plan = self._pending.pop(stream, None)
        if plan is not None:
            self._responder.end(plan, fate, time.time())

    def _end_streams_above(self, last_stream: int, fate: Fate) -> None:
        for stream in [stream for stream in self._pending if stream > last_stream]:
            self._end(stream, fate)

    def _streams_allowed(self) -> int:
        return self._vendor.streams_allowed(self._session, self._responder.stream_limit)

    def _limit_streams(self) -> None:
        if isinstance(self._http, Http2):
            self._http.limit_streams(self._streams_allowed())

    def _flush(self) -> None:
        data = self._http.data_to_send()
        if self._forced_fate is not None or self._transport.is_closing():
            return
        if data:
            self._transport.write(data)
        if self._http.finished:
            self._end_streams_above(0, Fate.ABANDONED)
            self._transport.close()
        elif self._last_stream is not None and not self._pending:
            self._loop.call_later(_LINGER, self._close)

    def _close(self) -> None:
        if self._forced_fate is None and not self._transport.is_closing():
            self._transport.close()
