"""The platform's topics, and the records that go to each."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import msgspec

from pabal.domain.events import Accepted, Events, Retirement, Step
from pabal.domain.messages import LANES, Delivery, Lane, Message
from pabal.log import Produce, Topic

RETRY_TIERS = {"10s": 10, "2m": 120, "long": float("inf")}
"""Waits of a like length share a topic, so that a full buffer of long ones delays no short one."""

_DEAD_LETTER_RETENTION = 14 * 86_400
_MAX_EVENTS_BYTES = 256 * 1024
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

    @property
    def events(self) -> str:
        return f"{self.prefix}.events"

    @property
    def dead_letters(self) -> str:
        return f"{self.prefix}.dead-letters"

    def all(self, routes: Iterable[str], retention: int) -> list[Topic]:
        names = [self.events, *map(self.resolve, LANES)]
        names += [self.send(lane, route) for route in routes for lane in LANES]
        names += [self.retry(lane, tier) for lane in LANES for tier in RETRY_TIERS]
        dead_letters = Topic(self.dead_letters, max(retention, _DEAD_LETTER_RETENTION))
        return [*(Topic(name, retention) for name in names), dead_letters]

    def to_resolve(self, message: Message) -> Produce:
        return Produce(self.resolve(message.lane), _encode(message), message.log_key())

    def to_send(self, delivery: Delivery) -> Produce:
        topic = self.send(delivery.message.lane, delivery.route)
        return Produce(topic, _encode(delivery), delivery.log_key())

    def to_retry(self, delivery: Delivery, now: float) -> Produce:
        wait = delivery.not_before - now
        tier = next(tier for tier, longest in RETRY_TIERS.items() if wait <= longest)
        topic = self.retry(delivery.message.lane, tier)
        return Produce(topic, _encode(delivery), delivery.log_key())

    def to_history(self, events: Sequence[Accepted | Step | Retirement]) -> list[Produce]:
        """As few records as the log's size limit allows."""
        if not events:
            return []
        value = _encode(
            Events(
                v=1,
                accepted=[event for event in events if type(event) is Accepted],
                steps=[event for event in events if type(event) is Step],
                retirements=[event for event in events if type(event) is Retirement],
            )
        )
        if len(value) <= _MAX_EVENTS_BYTES or len(events) == 1:
            return [Produce(self.events, value)]
        half = len(events) // 2
        return self.to_history(events[:half]) + self.to_history(events[half:])
