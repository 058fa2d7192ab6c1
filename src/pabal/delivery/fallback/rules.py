"""When a message moves on to its next channel, and what the fallback stage is told."""

from typing import Literal

from msgspec import Struct

from pabal.domain.events import DeliveryEvent
from pabal.domain.final_outcomes import FinalOutcome
from pabal.domain.messages import Channel, DeliveryId, Lane, Message, MessageId, Time


class FallbackPlan(Struct, frozen=True, tag="Plan"):
    """The deliveries that must all fail before this message falls back. The first plan counts."""

    v: Literal[1]
    message: Message
    deliveries: list[DeliveryId]


class FallbackNotice(Struct, frozen=True, tag="Miss", omit_defaults=True):
    """Tells the fallback stage that one of a plan's deliveries has failed."""

    v: Literal[1]
    message_id: MessageId
    channel: Channel
    delivery_id: DeliveryId
    expires_at: Time
    caller: str | None = None
    campaign: str | None = None
    drops_plan: bool = False
    """Instead, a delivery has ended in a way that rules the fallback out, so its plan can go."""

    def too_late(self, lane: Lane, now: float) -> DeliveryEvent:
        """Return the event that ends the message, when it expired before it could fall back."""
        return DeliveryEvent(
            message_id=self.message_id,
            delivery_id=0,
            at=now,
            status=FinalOutcome.TTL_ELAPSED.status,
            final=True,
            reason=FinalOutcome.TTL_ELAPSED.reason,
            channel=self.channel,
            lane=lane,
            caller=self.caller,
            campaign=self.campaign,
        )
