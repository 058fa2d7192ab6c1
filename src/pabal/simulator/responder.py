"""Decides each request's response from the vendor's rules and injected faults, and records it.

There is no I/O here, so any server can carry it: call `plan`, wait `plan.delay`, send
`plan.response` and call `end`.
"""

from abc import ABC, abstractmethod
from asyncio import Future
from collections.abc import Sequence
from random import Random

from msgspec import Struct
from msgspec.structs import replace

from pabal.simulator import faults
from pabal.simulator.messages import HttpRequest, HttpResponse
from pabal.simulator.oauth import ACCESS_TOKEN_LIFE, oauth_error
from pabal.simulator.record import DEFAULT_KEEP, Fate, Received, ReceivedRequests
from pabal.simulator.vendor import ConnectionState, PushVendorRules, SimulatedVendorRules


class ResponsePlan(Struct, gc=False):
    """What to do with one request: the response, its delay, and any connection fault."""

    response: HttpResponse
    delay: float = 0.0
    connection_fault: faults.RequestFault | None = None
    """A fault that only the connection can carry out."""
    received: Sequence[Received] = ()
    after: Future[None] | None = None
    """The answer waits for this too."""


class BaseResponder(ABC):
    """Holds one vendor's faults and record, and plans the response to each request."""

    def __init__(
        self, vendor: SimulatedVendorRules, seed: int = 0, keep: int = DEFAULT_KEEP
    ) -> None:
        self.vendor = vendor
        self.record = ReceivedRequests(keep)
        self.latency = faults.Latency(0)
        self.stream_limit = vendor.stream_limit
        self.access_token_life = ACCESS_TOKEN_LIFE
        # Apart, so that jitter does not change which requests a seed selects.
        self._jitter = Random(f"{seed} {vendor.name} jitter")
        self.send_faults = faults.Schedule(Random(f"{seed} {vendor.name} pushes"))
        self.token_faults = faults.Schedule(Random(f"{seed} {vendor.name} tokens"))

    @abstractmethod
    def plan(
        self, request: HttpRequest, session: ConnectionState, now: float, lost: Fate | None = None
    ) -> ResponsePlan:
        """Record the request and decide its answer. One already `lost` uses up no fault."""

    def end(self, plan: ResponsePlan, fate: Fate, now: float) -> None:
        """Record what became of a request."""
        for received in plan.received:
            received.fate = fate
            received.ended_at = now
            if fate is Fate.ANSWERED:
                received.status = plan.response.status
                received.reason = received.reason or plan.response.reason
                self.record.counts.accepted += received.accepted

    def _delay(self) -> float:
        latency = self.latency
        if not latency.jitter:
            return latency.seconds
        return latency.seconds + round(self._jitter.uniform(0, latency.jitter), 3)

    def _apply_fault(
        self, plan: ResponsePlan, fault: faults.RequestFault, request: HttpRequest, now: float
    ) -> None:
        if isinstance(fault, faults.Throttle):
            fault = faults.Answer(429, self.vendor.throttle_reason, fault.retry_after)
        if isinstance(fault, faults.Answer):
            plan.response = self._forced(fault, request, now)
        else:
            plan.connection_fault = fault

    def _forced(self, fault: faults.Answer, request: HttpRequest, now: float) -> HttpResponse:
        if fault.html is None:
            response = self.vendor.refuse(request, fault.status, fault.reason, now)
        else:
            # A proxy's page accepts nothing, whatever its status.
            html_type = ("content-type", "text/html; charset=UTF-8")
            response = HttpResponse(fault.status, (html_type,), fault.html.encode(), reason="HTML")
        if fault.retry_after is None:
            return response
        retry_after = ("retry-after", str(fault.retry_after))
        return replace(response, headers=(*response.headers, retry_after))


class PushResponder(BaseResponder):
    """Plans responses for a vendor that has one recipient in each request."""

    vendor: PushVendorRules

    def plan(
        self, request: HttpRequest, session: ConnectionState, now: float, lost: Fate | None = None
    ) -> ResponsePlan:
        if request.path == self.vendor.token_path:
            return self._plan_exchange(request, now)
        reading = self.vendor.read(request, session, now)
        body = reading.body or request.body.decode(errors="replace")
        self.record.counts.requests += 1
        push = Received(
            self.vendor.name,
            now,
            reading.token,
            reading.headers,
            body,
            session.number,
            request.stream,
            request=self.record.counts.requests,
        )
        self.record.add(push)
        plan = ResponsePlan(reading.response, self._delay(), received=(push,))
        if lost is not None:
            self.end(plan, lost, now)
        elif fault := self.send_faults.next_fault(reading.token):
            self._apply_fault(plan, fault, request, now)
        return plan

    def _plan_exchange(self, request: HttpRequest, now: float) -> ResponsePlan:
        self.record.counts.token_exchanges += 1
        fault = self.token_faults.next_fault(None)
        if not isinstance(fault, faults.FailTokenEndpoint):
            return ResponsePlan(self.vendor.exchange_token(request, now, self.access_token_life))
        response = oauth_error(fault.status, fault.error, "The token endpoint was told to fail.")
        return ResponsePlan(response, connection_fault=faults.Hang() if fault.hang else None)
