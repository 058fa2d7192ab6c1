"""The send stage: check the mark, decide, call the vendor, set the mark, record the event."""

import asyncio
import random
import time
from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import Struct

from pabal import metrics
from pabal.batching import Batcher
from pabal.consumer import Record, RetryAfter, dead_letter
from pabal.domain.endings import Ending
from pabal.domain.events import Status, Step
from pabal.domain.fallback import Miss, allows_fallback
from pabal.domain.ids import accepted_at, mark_bucket
from pabal.domain.masking import masked
from pabal.domain.messages import Delivery, Lane, Message
from pabal.domain.outcomes import Outcome, Verdict
from pabal.domain.receipts import Awaited, Receipt, Report, Ticket
from pabal.domain.retry_policy import ALONE, RetryPolicy, after_attempt
from pabal.domain.sending import Wait, after_wait, decide
from pabal.pipeline.ads import Ads
from pabal.pipeline.handover import Handover
from pabal.pipeline.marks import Marks, mark
from pabal.pipeline.outbox import Outbox
from pabal.pipeline.outlets import ProviderSlot, outlet_fault
from pabal.pipeline.records import value_of
from pabal.pipeline.routes import Route
from pabal.pipeline.wiring import Wiring
from pabal.state.interface import Mark
from pabal.tracing import traced_call

_LOOK_AT_HOLD_AFTER = 1.0
_SPACING: dict[Lane, float] = {"realtime": 0.005, "bulk": 0.02, "ad": 0.02}
"""The longest that a busy lane gathers marks and events for one round trip, in seconds."""

_Ended = tuple[Mark, Step]


class _Call(Struct, frozen=True, gc=False):
    """One call to a vendor."""

    provider: str
    gives_receipts: bool
    outcome: Outcome
    began: float
    ended: float
    sent: Delivery
    """As the vendor was given it."""


class SendStage:
    """Once the vendor is called, nothing here gives up: to start over would send again."""

    def __init__(self, lane: Lane, routes: Mapping[str, Route[Any]], wiring: Wiring) -> None:
        limits, topics, backends = wiring.settings.lanes[lane], wiring.topics, wiring.backends
        self._stops = wiring.stops
        self._time_limit = limits.time_limit
        self._policy = RetryPolicy(
            limits.attempts, limits.first_delay, limits.max_delay, random.random
        )
        self._routes = routes
        self._topics = topics
        self._replays = metrics.REPLAYS.labels(lane)
        self._marks = Marks(backends.state, lane)
        spacing = _SPACING[lane]
        self._outbox = Outbox(lane, topics, backends.log, spacing)
        self._mark_reads: Batcher[Delivery, int] = Batcher(self._read_marks, spacing)
        self._endings: Batcher[_Ended, None] = Batcher(self._mark, spacing, then=self._outbox)
        window = wiring.settings.receipts.window
        self._handover = Handover(self._outbox, backends.store.receipts, window)
        self._ads = Ads(wiring.settings, backends, wiring.stops) if lane == "ad" else None

    async def handle(self, record: Record[Delivery]) -> None:
        delivery: Delivery = record.note or value_of(record)
        if marked := await self._mark_reads.submit(delivery):
            await self._absorb(delivery, Ending.of_mark(marked))
            return
        route, call = self._routes[record.topic], None
        fate = await self._call_vendor(record, delivery, route)
        if isinstance(fate, _Call):
            call, fate = fate, await self._follow_up(delivery, route, fate)
        if isinstance(fate, Wait):
            if call:
                delivery = after_attempt(delivery, call.provider, call.outcome, call.ended)
            await self._put_off(record, delivery, fate)
            return
        if fate.is_mendable:
            await self._dead_letter(record, fate, call)
        message, step = delivery.message, _step(delivery, fate, call)
        ended = mark(message.id, delivery.id, fate, message.expires_at, time.time())
        await self._endings.submit((ended, step))
        if message.fallback:
            await self._tell_fallback(message, step)

    async def close(self) -> None:
        await self._mark_reads.close()
        await self._endings.close()
        await self._handover.close()
        await self._outbox.close()
        if self._ads:
            await self._ads.close()

    async def _call_vendor(
        self, record: Record[Delivery], delivery: Delivery, route: Route[Any]
    ) -> _Call | Wait | Ending:
        message, ads = delivery.message, self._ads
        standing = await ads.standing(delivery) if ads else None
        instead = decide(message, time.time(), self._stops, standing)
        slot = (
            instead
            or route.admit_at_once()
            or await route.admit(
                record, delivery, lambda now: decide(message, now, self._stops, standing)
            )
        )
        if not isinstance(slot, ProviderSlot):
            return slot
        with slot:
            if not record.owned:
                await record.wait_owned()
            while ads and standing and ads.is_stale(standing):
                standing = await ads.standing(delivery, standing)
                await record.wait_owned()
            began = time.time()
            if instead := decide(message, began, self._stops, standing):
                return instead
            if ads and standing:
                delivery = ads.as_sent(delivery, standing, slot.provider, began)
            record.see_through()  # Cut short, it would leave no mark for the next owner.
            try:
                call = slot.adapter.send(delivery, self._time_limit)
                outcome = await (
                    traced_call(message, slot.provider, call) if message.trace else call
                )
            except Exception as error:
                outcome = Outcome(Verdict.UNKNOWN, outlet_fault(slot.provider, error))
            now = time.time()
            outcome = route.review(slot, delivery, outcome, began, now)
            return _Call(slot.provider, slot.gives_receipts, outcome, began, now, delivery)

    async def _follow_up(self, delivery: Delivery, route: Route[Any], call: _Call) -> Ending | Wait:
        # What a replay, stopped by the mark, could not write again is written before the mark.
        outcome, attempt = call.outcome, delivery.attempts + 1
        may_be_reported = call.gives_receipts and outcome.verdict in (Verdict.SENT, Verdict.UNKNOWN)
        is_awaited = may_be_reported and await self._handover.record(_awaited(call))
        is_sent = outcome.verdict is Verdict.SENT
        prospects = ALONE if is_sent else route.prospects(delivery, call.provider, call.ended)
        fate = self._policy.after(outcome, delivery.message, attempt, call.ended, prospects)
        if isinstance(fate, Wait):
            await self._outbox.submit(_step(delivery, fate, call))
        elif is_awaited and fate is Ending.SENT:
            fate = Ending.HANDED_OVER
        elif fate is Ending.OPTED_OUT:
            opt_out = Receipt.opt_out(delivery.address, delivery.message.lane)
            await self._outbox.submit(Report(call.provider, call.ended, opt_out))
        elif not is_sent:
            retirements = route.retirements(delivery, outcome, call.began)
            await asyncio.gather(*map(self._outbox.submit, retirements))
        return fate

    async def _put_off(self, record: Record[Delivery], delivery: Delivery, wait: Wait) -> None:
        if wait.reason and record.note is None:
            await self._outbox.submit(_step(delivery, wait, None))
        now = time.time()
        if delivery.message.ordering_key is not None:  # Its key's next must wait too.
            record.note = delivery
            raise RetryAfter(_LOOK_AT_HOLD_AFTER if wait.hold else max(wait.until - now, 0))
        await self._outbox.submit(self._topics.to_retry(after_wait(delivery, wait), now, wait.hold))

    async def _dead_letter(self, record: Record[Any], ending: Ending, call: _Call | None) -> None:
        cause = f"{ending.reason}: {call.provider}: {call.outcome.code}" if call else ending.reason
        await self._outbox.submit(dead_letter(record, self._topics.dead_letters, str(cause)))

    async def _absorb(self, delivery: Delivery, ending: Ending) -> None:
        """The first record of a copy's ending may have been lost in a crash."""
        self._replays.inc()
        step = _step(delivery, ending, None)
        await self._outbox.submit(step)
        if delivery.message.fallback:
            await self._tell_fallback(delivery.message, step)

    async def _tell_fallback(self, message: Message, step: Step) -> None:
        if allows_fallback(step, message.expires_at):
            miss = Miss(1, message.id, message.channel, step.delivery_id, message.expires_at)
            await self._outbox.submit(self._topics.to_fallback(message.lane, miss))

    async def _read_marks(self, deliveries: list[Delivery]) -> Sequence[int]:
        return await self._marks.read_many([(mark_bucket(d.message.id), d.id) for d in deliveries])

    async def _mark(self, endings: list[_Ended]) -> Sequence[Step]:
        """A step is recorded only once its mark is set."""
        marks, steps = zip(*endings, strict=True)
        await self._marks.write_many(marks)
        return steps


def _step(delivery: Delivery, fate: Ending | Wait, call: _Call | None) -> Step:
    message = delivery.message
    provider: str | None
    verdict = code = vendor_id = duration_ms = waited_ms = None
    if call:
        at, provider, outcome = call.began, call.provider, call.outcome
        verdict, code, vendor_id = outcome.verdict, outcome.code, outcome.vendor_id
        duration_ms = round(abs(call.ended - at) * 1000)
        if verdict is Verdict.SENT:
            waited = at - (message.send_at or accepted_at(message.id))
            waited_ms = min(round(max(waited, 0) * 1000), 1_000_000_000)
    else:
        at = time.time()
        provider = delivery.route if message.channel == "push" else delivery.last_provider
    if isinstance(fate, Ending):
        status, final, reason = fate.status, fate is not Ending.HANDED_OVER, fate.reason
    else:
        status = Status.SCHEDULED if fate.reason else Status.RETRYING
        final, reason = False, fate.reason or code
    return Step(
        message.id,
        delivery.id,
        at,
        status,
        final,
        reason,
        provider,
        masked(delivery.address),
        delivery.siblings,
        verdict,
        code,
        vendor_id,
        duration_ms,
        message.channel,
        False,
        message.carrier,
        message.lane,
        message.caller,
        message.campaign,
        waited_ms,
    )


def _awaited(call: _Call) -> Awaited:
    delivery, message = call.sent, call.sent.message
    return Awaited(
        ticket=Ticket.of(delivery),
        provider=call.provider,
        vendor_id=call.outcome.vendor_id,
        channel=message.channel,
        lane=message.lane,
        address=delivery.address,
        sent_at=call.began,
        carrier=message.carrier,
        caller=message.caller,
        campaign=message.campaign,
        has_fallback=bool(message.fallback),
        unanswered=call.outcome.verdict is Verdict.UNKNOWN,
    )
