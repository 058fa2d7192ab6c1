"""Builds the log records that carry a message from one stage to the next."""

import secrets
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import msgspec

from pabal.consumer import Record, dead_letter
from pabal.delivery.completion import Completion, FailedDelivery
from pabal.delivery.fallback.rules import FallbackNotice, FallbackPlan
from pabal.delivery.schedule.records import Parked
from pabal.domain.events import Event
from pabal.domain.messages import Delivery, Lane, Message
from pabal.domain.receipts import Awaited, ReceiptBatch, ReceivedReceipt
from pabal.domain.shared_records import SharedRecordPacker
from pabal.framework.event_records import encode_batches
from pabal.framework.topics import RETRY_TIERS, Topics
from pabal.log import Produce

_encode = msgspec.json.Encoder().encode


class RecordBuilder:
    """Chooses the topic, key and encoding of each record. It appends nothing itself."""

    def __init__(self, topics: Topics) -> None:
        self._topics = topics

    def to_resolve(self, message: Message) -> Produce:
        return Produce(self._topics.resolve(message.lane), _encode(message), message.log_key())

    def to_digests(self, message: Message) -> Produce:
        """Return the record of a message that waits for a digest. A user's arrive together."""
        return Produce(self._topics.digests, _encode(message), message.to.encode())

    def to_send(self, delivery: Delivery) -> Produce:
        topic = self._topics.send(delivery.message.lane, delivery.route)
        return Produce(topic, _encode(delivery), delivery.log_key())

    def to_shared(self, packer: SharedRecordPacker, resolved_at: float = 0.0) -> list[Produce]:
        """Return the shared records of all that was packed, for the send or resolve topics."""
        topics = self._topics
        return [
            Produce(
                topics.send(common.lane, route) if route else topics.resolve(common.lane),
                value,
                common.log_key(),
            )
            for common, route, value in packer.pack(resolved_at)
        ]

    def to_retry(self, delivery: Delivery, now: float, hold: str | None = None) -> Produce:
        """Return the record for a later attempt: in a retry topic, or parked if long or held."""
        lane, due = delivery.message.lane, delivery.not_before
        for tier, longest in RETRY_TIERS.items():
            if due - now <= longest and not hold:
                return Produce(
                    self._topics.retry(lane, tier), _encode(delivery), delivery.log_key()
                )
        return self.to_park(delivery, hold)

    def to_park(self, delivery: Delivery, hold: str | None = None) -> Produce:
        """Return the record that keeps a delivery in the database until it is due."""
        parked = Parked(1, secrets.randbits(59), delivery.not_before, delivery=delivery, hold=hold)
        return Produce(self._topics.schedule(delivery.message.lane), _encode(parked))

    def to_schedule(self, message: Message, route: str, due: float) -> Produce:
        """Return the record that keeps a whole message in the database until `due`."""
        parked = Parked(1, secrets.randbits(59), due, start=(message, route))
        return Produce(self._topics.schedule(message.lane), _encode(parked))

    def to_fallback(self, lane: Lane, note: FallbackPlan | FallbackNotice) -> Produce:
        message_id = note.message.id if isinstance(note, FallbackPlan) else note.message_id
        return Produce(self._topics.fallback(lane), _encode(note), message_id)

    def to_receipts(self, batches: Sequence[Awaited | ReceivedReceipt]) -> list[Produce]:
        """Return the records for pending and received receipts, batched by lane."""
        by_lane = defaultdict(list)
        for item in batches:
            ticket = item.ticket if isinstance(item, Awaited) else item.receipt.ticket
            by_lane[ticket.lane].append(item)
        return [
            Produce(self._topics.receipts(lane), value)
            for lane, items in by_lane.items()
            for value in encode_batches(items, _receipt_batch)
        ]

    def to_dead_letters(self, failed: FailedDelivery, record: Record[Any] | None = None) -> Produce:
        """Return a delivery's dead letter. With its `record`, it names the partition and offset."""
        if record:
            copy = dead_letter(record, self._topics.dead_letters, failed.cause)
            if failed.delivery.message.shared:  # The record's bytes may hold other recipients.
                copy.value = _encode(record.value)
            return copy
        send = self.to_send(failed.delivery)
        headers = {"pabal.dead.cause": failed.cause, "pabal.dead.topic": send.topic}
        return Produce(self._topics.dead_letters, send.value, send.key, headers)

    def to_complete(
        self,
        completions: Sequence[Completion],
        other_events: Sequence[Event] = (),
    ) -> list[Produce]:
        """Return the dead letters, fallback notices and events of these completions."""
        records = []
        for completion in completions:
            if completion.dead_letter:
                records.append(self.to_dead_letters(completion.dead_letter))
            if completion.fallback_notice:
                records.append(self.to_fallback(completion.event.lane, completion.fallback_notice))
        return records + self._topics.to_history(
            [*other_events, *(each.event for each in completions)]
        )


def _receipt_batch(batches: Sequence[Awaited | ReceivedReceipt]) -> ReceiptBatch:
    return ReceiptBatch(
        v=1,
        awaited=[item for item in batches if type(item) is Awaited],
        reports=[item for item in batches if type(item) is ReceivedReceipt],
    )
