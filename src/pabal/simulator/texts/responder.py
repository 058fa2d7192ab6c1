"""Plans a simulated text vendor's response to a request, recipient by recipient."""

from random import Random

from pabal.simulator import faults
from pabal.simulator.messages import HttpRequest, HttpResponse
from pabal.simulator.record import Fate, Received
from pabal.simulator.responder import BaseResponder, ResponsePlan
from pabal.simulator.texts.receipts import PlannedResult, Receipts
from pabal.simulator.texts.text_store import Text
from pabal.simulator.texts.vendor import SendBatch, TextVendorRules
from pabal.simulator.vendor import ConnectionState

_UNANSWERED = HttpResponse(500)


class TextResponder(BaseResponder):
    vendor: TextVendorRules

    def __init__(self, vendor: TextVendorRules, seed: int, keep: int) -> None:
        super().__init__(vendor, seed, keep)
        self.receipts = Receipts(vendor, self.record.counts)
        self.lookup_faults = faults.Schedule(Random(f"{seed} {vendor.name} lookups"))
        self.refusals = faults.Schedule(Random(f"{seed} {vendor.name} refusals"))
        self.delivery_faults = faults.Schedule(Random(f"{seed} {vendor.name} deliveries"))

    def plan(
        self, request: HttpRequest, session: ConnectionState, now: float, lost: Fate | None = None
    ) -> ResponsePlan:
        reading = self.vendor.read(request, now)
        if isinstance(reading, SendBatch):
            return self.plan_batch(reading, request, session, now, lost)
        self.record.counts.lookups += 1
        plan = ResponsePlan(reading, self._delay())
        if lost is None and (fault := self.lookup_faults.next_fault(None)):
            self._apply_fault(plan, fault, request, now)
        return plan

    def plan_batch(
        self,
        batch: SendBatch,
        request: HttpRequest,
        session: ConnectionState,
        now: float,
        lost: Fate | None,
    ) -> ResponsePlan:
        plan = ResponsePlan(
            _UNANSWERED, self._delay(), received=self.note(batch, request, session, now)
        )
        if lost is not None:
            self.end(plan, lost, now)
            return plan
        fault = self.send_faults.next_fault(*(received.token for received in plan.received))
        answered = isinstance(fault, faults.GoAwayAfterReading) and fault.processed
        if fault is None or fault.taken or answered:
            self._process(batch, plan)
        if fault is not None:
            self._apply_fault(plan, fault, request, now)
        return plan

    def note(
        self, batch: SendBatch, request: HttpRequest, session: ConnectionState, now: float
    ) -> list[Received]:
        """Record each recipient of a request, or the request itself if it names none."""
        counts = self.record.counts
        counts.requests += 1
        name, place = self.vendor.name, (session.number, request.stream)
        noted = [
            Received(name, now, text.token, batch.headers, text.body, *place, content=text.content)
            for text in batch.texts
        ] or [Received(name, now, None, {}, request.body.decode(errors="replace"), *place)]
        for received in noted:
            received.request = counts.requests
            self.record.add(received)
        return noted

    def refusal_for(self, token: str) -> str | None:
        fault = self.refusals.next_fault(token)
        return str(fault.code) if isinstance(fault, faults.Refuse) else None

    def _process(self, batch: SendBatch, plan: ResponsePlan) -> None:
        if isinstance(batch.answer, HttpResponse):
            plan.response = batch.answer
            return
        outcomes = []
        for text, received in zip(batch.texts, plan.received, strict=True):
            received.reason = text.refusal = text.refusal or self._late_refusal(text)
            if text.refusal is None:
                text.content.taken = True
                outcomes.append(self._outcome(text))
        plan.response = batch.answer()
        plan.after = self.receipts.expect(outcomes, plan.delay)

    def _late_refusal(self, text: Text) -> str | None:
        # A mail server has had its say on each recipient before it sees the message.
        return None if text.content.type == "EMAIL" else self.refusal_for(text.token)

    def _outcome(self, text: Text) -> PlannedResult:
        codes = self.vendor.codes(text)
        if text.token in self.vendor.dead_tokens:
            return text, codes.no_subscriber
        match self.delivery_faults.next_fault(text.token):
            case faults.FailDelivery(code=code):
                return text, str(code or codes.network_fault)
            case faults.NeverReport():
                return text, None
        return text, codes.delivered

    def _apply_fault(
        self, plan: ResponsePlan, fault: faults.RequestFault, request: HttpRequest, now: float
    ) -> None:
        if isinstance(fault, faults.Throttle):
            vendor = self.vendor
            fault = faults.Answer(vendor.throttle_status, vendor.throttle_reason, fault.retry_after)
        super()._apply_fault(plan, fault, request, now)
