"""From a request to what should happen to it: a vendor's rules, its faults and its record.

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
from pabal.simulator.messages import Request, Response
from pabal.simulator.oauth import ACCESS_TOKEN_LIFE, oauth_error
from pabal.simulator.record import DEFAULT_KEEP, Fate, Received, Record
from pabal.simulator.vendor import PushVendor, Session, Vendor


class Plan(Struct, gc=False):
    response: Response
    delay: float = 0.0
    mishap: faults.RequestFault | None = None
    """A fault that only the connection can carry out."""
    received: Sequence[Received] = ()
    after: Future[None] | None = None
    """The answer waits for this too."""


class BaseResponder(ABC):
    def __init__(self, vendor: Vendor, seed: int = 0, keep: int = DEFAULT_KEEP) -> None:
        self.vendor = vendor
        self.record = Record(keep)
        self.latency = faults.Latency(0)
        self.stream_limit = vendor.stream_limit
        self.access_token_life = ACCESS_TOKEN_LIFE
        # Apart, so that jitter does not change which requests a seed strikes.
        self._jitter = Random(f"{seed} {vendor.name} jitter")
        self.send_faults = faults.Schedule(Random(f"{seed} {vendor.name} pushes"))
        self.token_faults = faults.Schedule(Random(f"{seed} {vendor.name} tokens"))

    @abstractmethod
    def plan(
        self, request: Request, session: Session, now: float, lost: Fate | None = None
    ) -> Plan:
        """Record the request and decide its answer. One already `lost` uses up no fault."""

    def end(self, plan: Plan, fate: Fate, now: float) -> None:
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

    def _spoil(self, plan: Plan, fault: faults.RequestFault, request: Request, now: float) -> None:
        if isinstance(fault, faults.Throttle):
            fault = faults.Answer(429, self.vendor.throttle_reason, fault.retry_after)
        if isinstance(fault, faults.Answer):
            plan.response = self._forced(fault, request, now)
        else:
            plan.mishap = fault

    def _forced(self, fault: faults.Answer, request: Request, now: float) -> Response:
        if fault.html is None:
            response = self.vendor.refuse(request, fault.status, fault.reason, now)
        else:
            # A proxy's page accepts nothing, whatever its status.
            html_type = ("content-type", "text/html; charset=UTF-8")
            response = Response(fault.status, (html_type,), fault.html.encode(), reason="HTML")
        if fault.retry_after is None:
            return response
        retry_after = ("retry-after", str(fault.retry_after))
        return replace(response, headers=(*response.headers, retry_after))


class Responder(BaseResponder):
    """For pushes, which come one to a request."""

    vendor: PushVendor

    def plan(
        self, request: Request, session: Session, now: float, lost: Fate | None = None
    ) -> Plan:
        if request.path == self.vendor.token_path:
            return self._plan_exchange(request, now)
        reading = self.vendor.read(request, session, now)
        body = request.body.decode(errors="replace")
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
        plan = Plan(reading.response, self._delay(), received=(push,))
        if lost is not None:
            self.end(plan, lost, now)
        elif fault := self.send_faults.strike(reading.token):
            self._spoil(plan, fault, request, now)
        return plan

    def _plan_exchange(self, request: Request, now: float) -> Plan:
        self.record.counts.token_exchanges += 1
        fault = self.token_faults.strike(None)
        if not isinstance(fault, faults.FailTokenEndpoint):
            return Plan(self.vendor.exchange_token(request, now, self.access_token_life))
        response = oauth_error(fault.status, fault.error, "The token endpoint was told to fail.")
        return Plan(response, mishap=faults.Hang() if fault.hang else None)
