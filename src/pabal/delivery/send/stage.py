"""The send stage: takes one delivery from its topic to a provider, or says why it did not.

`SendStage.handle` is the whole path: skip a delivery that has already ended, check the policy,
wait for a provider slot, call the provider under a deadline, then complete or schedule a retry.
"""

import asyncio
import random
import time
from collections.abc import Mapping, Sequence
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

from pabal.consumer import Record, Reject, RetryAfter
from pabal.delivery.attempts import ProviderCall, after_wait, delivery_event
from pabal.delivery.completion import Completion, complete_delivery
from pabal.delivery.dedup import DedupMarkers, dedup_marker
from pabal.delivery.receipts.resend_rules import may_be_resent
from pabal.delivery.receipts.store import ReceiptStore
from pabal.delivery.records import RecordBuilder
from pabal.delivery.retry.rules import RetryPolicy, after_attempt
from pabal.delivery.routing.route import Route
from pabal.delivery.routing.slots import ProviderSlot
from pabal.delivery.send.deadlines import DeadlineCaller
from pabal.delivery.send.log_writer import LogWriter
from pabal.delivery.send.metering import UsageMeter
from pabal.delivery.send.pending_receipts import PendingReceiptWriter
from pabal.delivery.send.policy import SendPolicy
from pabal.delivery.send.retry_markers import AWAITS_RETRY, read_markers, write_retry_markers
from pabal.domain.final_outcomes import FinalOutcome
from pabal.domain.messages import Delivery, Lane
from pabal.domain.outcomes import Verdict
from pabal.domain.policy import Decision, DeliveryFacts, Wait
from pabal.domain.receipts import Awaited, Receipt, ReceivedReceipt, Ticket
from pabal.framework.records import value_of
from pabal.framework.wiring import Wiring
from pabal.infra import metrics
from pabal.infra.batching import Batcher
from pabal.infra.state.interface import DedupMarker
from pabal.usage.pricing import PriceList

BATCH_SPACING: dict[Lane, float] = {"realtime": 0.005, "bulk": 0.02, "ad": 0.02}
"""The longest that a busy lane gathers look-ups or writes for one round trip, in seconds."""
_HOLD_POLL_INTERVAL = 1.0
_COPY_POLL_INTERVAL = 0.25


class _InPlaceRetry(NamedTuple):
    """What an ordered delivery remembers, in `Record.note`, while it waits in memory."""

    delivery: Delivery
    reported_wait: str | None
    """The reason for waiting that history was last told, so that it is told only once."""


class SendStage:
    """Sends one lane's deliveries.

    After a provider has been called, every write waits out an outage rather than fail, since
    handling the record again would send it again.
    """

    def __init__(
        self, lane: Lane, routes: Mapping[str, Route[Any]], policy: SendPolicy, wiring: Wiring
    ) -> None:
        limits, topics, backends = wiring.settings.lanes[lane], wiring.topics, wiring.backends
        self._routes = routes
        self._policy = policy
        self._in_flight: set[int] = set()
        self._records = RecordBuilder(topics)
        self._caller = DeadlineCaller(limits.time_limit)
        self._retries = RetryPolicy(
            limits.attempts, limits.first_delay, limits.max_delay, random.random
        )
        self._replays = metrics.REPLAYS.labels(lane)
        self._markers = DedupMarkers(backends.state, lane)
        spacing = BATCH_SPACING[lane]
        self._log_writer = LogWriter(lane, topics, backends.log, spacing)
        self._marker_reads: Batcher[Delivery, int] = Batcher(
            partial(read_markers, self._markers), spacing, tenant=attrgetter("message.caller")
        )
        self._retry_markers: Batcher[Delivery, None] = Batcher(
            partial(write_retry_markers, self._markers), spacing
        )
        self._completions: Batcher[tuple[DedupMarker, Completion], None] = Batcher(
            self._write_markers, spacing, then=self._log_writer
        )
        self._meter = UsageMeter(self._log_writer, PriceList(wiring.settings))
        window = wiring.settings.receipts.window
        self._pending_receipts = PendingReceiptWriter(
            self._log_writer, ReceiptStore(backends.database), window
        )

    async def handle(self, record: Record[Delivery]) -> None:
        delivery: Delivery = record.note.delivery if record.note else value_of(record)
        if type(delivery) is not Delivery:
            raise Reject("the shared record's recipients cannot be read")
        if delivery.id in self._in_flight:  # A copy of it, from a shared record or a retry.
            raise RetryAfter(_COPY_POLL_INTERVAL)
        self._in_flight.add(delivery.id)
        try:
            if marker := await self._marker_reads.submit(delivery):
                return await self._absorb_replay(delivery, marker)

            route, facts = self._routes[record.topic], self._policy.facts_about(delivery)
            result = await self._call_provider(record, route, facts)
            delivery = facts.delivery  # It may now have the user's new address.
            if isinstance(result, ProviderCall):
                call, decision = result, await self._follow_up(delivery, route, result)
            else:
                call, decision = None, result

            if isinstance(decision, Wait):
                await self._retry_later(record, delivery, decision, call)
            else:
                await self._complete(record, delivery, decision, call)
        finally:
            self._in_flight.remove(delivery.id)

    async def close(self) -> None:
        await self._marker_reads.close()
        await self._retry_markers.close()
        await self._completions.close()
        await self._pending_receipts.close()
        await self._log_writer.close()
        await self._policy.close()

    async def _call_provider(
        self, record: Record[Delivery], route: Route[Any], facts: DeliveryFacts
    ) -> ProviderCall | Decision:
        """Make one call, unless the policy or the route decides otherwise first."""
        policy, now = self._policy, time.time()
        if policy.is_stale(facts, now):
            decision = await policy.refresh_and_check(facts)
        else:
            decision = policy.check(facts, now)
        if decision:
            return decision

        if slot := route.admit_at_once():
            admission: ProviderSlot | Decision = slot
        else:
            admission = await route.admit(record, facts.delivery, partial(policy.check, facts))
        if not isinstance(admission, ProviderSlot):
            return admission

        with admission as slot:
            # The wait may have been long, so the partition and the facts are confirmed again.
            while not record.owned or policy.is_stale(facts, time.time()):
                await record.wait_owned()
                if decision := await policy.refresh_and_check(facts):
                    return decision
            began = time.time()
            if decision := policy.check(facts, began):
                return decision

            sent = policy.as_sent(facts, slot.provider, began)
            record.see_through()  # Cut short, it would leave no dedup marker for the next owner.
            outcome = await self._caller.send(slot, sent)
            ended = time.time()
            outcome = route.review(slot, sent, outcome, began, ended)

        carrier = None
        if outcome.verdict is not Verdict.SENT:
            outcome = await route.confirm(slot.provider, sent, outcome, began)
            carrier = await route.learned_carrier(sent)
        return ProviderCall(
            slot.provider, slot.gives_receipts, outcome, began, ended, sent, carrier
        )

    async def _follow_up(
        self, delivery: Delivery, route: Route[Any], call: ProviderCall
    ) -> Decision:
        """Decide what follows a call, and record its cost, its pending receipt and dead addresses.

        These are written before the dedup marker: a replay stops at the marker, and would never
        write them.
        """
        outcome = call.outcome
        metering = self._meter.start(call)
        may_be_reported = call.gives_receipts and outcome.verdict in (Verdict.SENT, Verdict.UNKNOWN)
        is_awaited = may_be_reported and await self._pending_receipts.record(_awaited(call, route))
        if metering:
            await self._meter.finish(metering)
        if outcome.verdict is Verdict.SENT:
            return FinalOutcome.HANDED_OVER if is_awaited else FinalOutcome.SENT

        failover_options = route.failover_options(delivery, call.provider, call.ended)
        attempt = delivery.attempts + 1
        decision = self._retries.after(
            outcome, delivery.message, attempt, call.ended, failover_options
        )
        if decision is FinalOutcome.OPTED_OUT and route.records_opt_outs:
            opt_out = Receipt.opt_out(delivery.address, delivery.message.lane)
            await self._log_writer.submit(ReceivedReceipt(call.provider, call.ended, opt_out))
        elif isinstance(decision, FinalOutcome):
            retirements = route.retirements(delivery, outcome, call.began)
            await asyncio.gather(*map(self._log_writer.submit, retirements))
        return decision

    async def _retry_later(
        self, record: Record[Delivery], delivery: Delivery, wait: Wait, call: ProviderCall | None
    ) -> None:
        """Pass the delivery to a retry topic, or keep it in place if it is ordered."""
        reported_wait = record.note.reported_wait if record.note else None
        if call or wait.reason not in (None, reported_wait):
            await self._log_writer.submit(delivery_event(delivery, wait, time.time(), call))
        if call:
            delivery = after_attempt(delivery, call.provider, call.outcome, call.ended)
        delivery, now = after_wait(delivery, wait), time.time()
        if delivery.message.ordering_key is None:
            await self._log_writer.submit(self._records.to_retry(delivery, now, wait.hold))
            if call and delivery.message.shared:
                await self._retry_markers.submit(delivery)
            return
        record.note = _InPlaceRetry(delivery, wait.reason)
        raise RetryAfter(_HOLD_POLL_INTERVAL if wait.hold else max(wait.until - now, 0))

    async def _complete(
        self,
        record: Record[Delivery],
        delivery: Delivery,
        final_outcome: FinalOutcome,
        call: ProviderCall | None,
    ) -> None:
        """Write the dead letter if any, then the dedup marker, then the rest of the completion."""
        message, now = delivery.message, time.time()
        completion = complete_delivery(delivery, final_outcome, now, call)
        if failed := completion.dead_letter:
            await self._log_writer.submit(self._records.to_dead_letters(failed, record))
            completion = Completion(completion.event, completion.fallback_notice)
        marker = dedup_marker(message.id, delivery.id, final_outcome, message.expires_at, now)
        await self._completions.submit((marker, completion))

    async def _absorb_replay(self, delivery: Delivery, marker: int) -> None:
        """Write the completion of a delivery that has ended, since a crash may have lost it."""
        self._replays.inc()
        if marker != AWAITS_RETRY:
            final_outcome = FinalOutcome.of_marker(marker)
            await self._log_writer.submit(complete_delivery(delivery, final_outcome, time.time()))

    async def _write_markers(
        self, ended: list[tuple[DedupMarker, Completion]]
    ) -> Sequence[Completion]:
        """Write the dedup markers, and return the completions for the log writer."""
        markers, completions = zip(*ended, strict=True)
        await self._markers.write_many(markers)
        return completions


def _awaited(call: ProviderCall, route: Route[Any]) -> Awaited:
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
        copy=delivery if route.width > 1 and may_be_resent(delivery) else None,
    )
