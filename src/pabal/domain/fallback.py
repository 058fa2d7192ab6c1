"""When a message moves on to its next channel, and what the fallback stage is told."""

from typing import Literal

from msgspec import Struct

from pabal.domain.endings import Ending
from pabal.domain.events import Status, Step
from pabal.domain.messages import Channel, DeliveryId, Message, MessageId, Time


class Plan(Struct, frozen=True, tag=True):
    """The deliveries that must all fail before this message falls back. The first plan counts."""

    v: Literal[1]
    message: Message
    deliveries: list[DeliveryId]


class Miss(Struct, frozen=True, tag=True):
    """One of them has."""

    v: Literal[1]
    message_id: MessageId
    channel: Channel
    delivery_id: DeliveryId
    expires_at: Time

    def too_late(self, now: float) -> Step:
        ending = Ending.TTL_ELAPSED
        return Step(
            self.message_id, 0, now, ending.status, True, ending.reason, channel=self.channel
        )


def allows_fallback(step: Step, expires_at: float) -> bool:
    """Whether the step ends a delivery in a way that another channel may make up for."""
    if step.at >= expires_at:
        return False
    if step.status is Status.UNKNOWN:
        return not step.receipt  # A vendor that cannot say may still deliver it, for days.
    missed = step.status in (Status.FAILED, Status.EXPIRED, Status.SUPPRESSED)
    return missed and step.reason != "opted_out"
