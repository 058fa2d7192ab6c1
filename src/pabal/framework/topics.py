"""The platform's topics, and the records that go to each."""

import secrets
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import msgspec

from pabal.consumer import Record, dead_letter
from pabal.delivery.completion import Completion, FailedDelivery
from pabal.delivery.fallback.rules import FallbackNotice, FallbackPlan
from pabal.delivery.schedule.records import Parked
from pabal.domain.events import AcceptedMessage, DeliveryEvent, EventBatch, TokenRetirement
from pabal.domain.messages import LANES, Delivery, Lane, Message
from pabal.domain.receipts import Awaited, ReceiptBatch, ReceivedReceipt
from pabal.log import Produce, Topic

RETRY_TIERS = {"10s": 10, "2m": 120, "30m": 1800}
"""Waits of a like length share a topic, so that a full buffer of long ones delays no short one.
Still longer ones go to the store."""

_DEAD_LETTER_RETENTION = 14 * 86_400
_MAX_RECORD_BYTES = 256 * 1024
Item = TypeVar("Item")
_encode = msgspec.json.Encoder().encode


@dataclass(frozen=True)
class Topics:
    prefix: str

    def resolve(self, lane: Lane) -> str:
        return f"{self.prefix}.resolve.{lane}"

    def send(self, lane: Lane, route: str) -> str:
        return f"{self.prefix}.send.{lane}.{route}"

    def retry(self, lane: Lane, tier: str) -> str:
        return f"{self.prefix}.retry.{lane}.{tier}"

    def receipts(self, lane: Lane) -> str:
        return f"{self.prefix}.receipts.{lane}"

    def fallback(self, lane: Lane) -> str:
        return f"{self.prefix}.fallback.{lane}"

    def schedule(self, lane: Lane) -> str:
        return f"{self.prefix}.schedule.{lane}"

    @property
    def callbacks(self) -> str:
        return f"{self.prefix}.callbacks"

    @property
    def events(self) -> str:
        return f"{self.prefix}.events"

    @property
    def dead_letters(self) -> str:
        return f"{self.prefix}.dead-letters"

    def all(self, routes: Iterable[str], retention: int, *, follow_ups: bool) -> list[Topic]:
        """Receipts and fallbacks are `follow_ups`, which push alone has no use for."""
        names = [self.events, *map(self.resolve, LANES)]
        names += [self.send(lane, route) for route in routes for lane in LANES]
        names += [self.retry(lane, tier) for lane in LANES for tier in RETRY_TIERS]
        names += [*map(self.schedule, LANES), self.callbacks]
        if follow_ups:
            names += [*map(self.receipts, LANES), *map(self.fallback, LANES)]
        dead_letters = Topic(self.dead_letters, max(retention, _DEAD_LETTER_RETENTION))
        return [*(Topic(name, retention) for name in names), dead_letters]

    def to_resolve(self, message: Message) -> Produce:
        return Produce(self.resolve(message.lane), _encode(message), message.log_key())

    def to_send(self, delivery: Delivery) -> Produce:
        topic = self.send(delivery.message.lane, delivery.route)
        return Produce(topic, _encode(delivery), delivery.log_key())

    def to_retry(self, delivery: Delivery, now: float, hold: str | None = None) -> Produce:
        lane, due = delivery.message.lane, delivery.not_before
        for tier, longest in RETRY_TIERS.items():
            if due - now <= longest and not hold:
                return Produce(self.retry(lane, tier), _encode(delivery), delivery.log_key())
        return self.to_park(delivery, hold)

    def to_park(self, delivery: Delivery, hold: str | None = None) -> Produce:
        """Return the record that keeps a delivery in the database until it is due."""
        parked = Parked(1, secrets.randbits(59), delivery.not_before, delivery=delivery, hold=hold)
        return Produce(self.schedule(delivery.message.lane), _encode(parked))

    def to_schedule(self, message: Message, route: str, due: float) -> Produce:
        parked = Parked(1, secrets.randbits(59), due, start=(message, route))
        return Produce(self.schedule(message.lane), _encode(parked))

    def to_fallback(self, lane: Lane, note: FallbackPlan | FallbackNotice) -> Produce:
        message_id = note.message.id if isinstance(note, FallbackPlan) else note.message_id
        return Produce(self.fallback(lane), _encode(note), message_id)

    def to_receipts(self, news: Sequence[Awaited | ReceivedReceipt]) -> list[Produce]:
        by_lane = defaultdict(list)
        for item in news:
            ticket = item.ticket if isinstance(item, Awaited) else item.receipt.ticket
            by_lane[ticket.lane].append(item)
        return [
            Produce(self.receipts(lane), value)
            for lane, items in by_lane.items()
            for value in _packed(items, _receipt_news)
        ]

    def to_dead_letters(self, failed: FailedDelivery, record: Record[Any] | None = None) -> Produce:
        """Return a delivery's dead letter. With its `record`, it names the partition and offset."""
        if record:
            return dead_letter(record, self.dead_letters, failed.cause)
        send = self.to_send(failed.delivery)
        headers = {"pabal.dead.cause": failed.cause, "pabal.dead.topic": send.topic}
        return Produce(self.dead_letters, send.value, send.key, headers)

    def to_complete(
        self,
        completions: Sequence[Completion],
        other_events: Sequence[DeliveryEvent | TokenRetirement] = (),
    ) -> list[Produce]:
        """Return the dead letters, fallback notices and events of these completions."""
        records = []
        for completion in completions:
            if completion.dead_letter:
                records.append(self.to_dead_letters(completion.dead_letter))
            if completion.fallback_notice:
                records.append(self.to_fallback(completion.event.lane, completion.fallback_notice))
        return records + self.to_history([*other_events, *(each.event for each in completions)])

    def to_history(
        self, events: Sequence[AcceptedMessage | DeliveryEvent | TokenRetirement]
    ) -> list[Produce]:
        return [Produce(self.events, value) for value in _packed(events, _events)]


def _packed(items: Sequence[Item], wrap: Callable[[Sequence[Item]], object]) -> list[bytes]:
    """As few records as the log's size limit allows."""
    if not items:
        return []
    value = _encode(wrap(items))
    if len(value) <= _MAX_RECORD_BYTES or len(items) == 1:
        return [value]
    half = len(items) // 2
    return _packed(items[:half], wrap) + _packed(items[half:], wrap)


def _events(events: Sequence[AcceptedMessage | DeliveryEvent | TokenRetirement]) -> EventBatch:
    return EventBatch(
        v=1,
        accepted=[event for event in events if type(event) is AcceptedMessage],
        steps=[event for event in events if type(event) is DeliveryEvent],
        retirements=[event for event in events if type(event) is TokenRetirement],
    )


def _receipt_news(news: Sequence[Awaited | ReceivedReceipt]) -> ReceiptBatch:
    return ReceiptBatch(
        v=1,
        awaited=[item for item in news if type(item) is Awaited],
        reports=[item for item in news if type(item) is ReceivedReceipt],
    )
