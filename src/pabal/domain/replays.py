"""Sending a delivery again after it has ended: a dead-letter replay, or a resend."""

from msgspec.structs import replace

from pabal.domain import ids
from pabal.domain.events import DeliveryEvent, Status
from pabal.domain.masking import masked
from pabal.domain.messages import Delivery


def next_generation(delivery: Delivery) -> Delivery:
    """Return a copy with a new id, which no dedup marker stops, the whole TTL and no ordering."""
    message = replace(delivery.message, leg_ends_at=None, ordering_key=None)
    generation = delivery.generation + 1
    delivery_id = ids.delivery_id(message.id, message.channel, delivery.address, generation)
    return Delivery(
        1, delivery_id, message, delivery.route, delivery.address, delivery.siblings, generation
    )


def replay_event(delivery: Delivery, now: float) -> DeliveryEvent:
    """Return the event that shows in the timeline that a delivery is being sent again."""
    message = delivery.message
    return DeliveryEvent(
        message_id=message.id,
        delivery_id=delivery.id,
        at=now,
        status=Status.RETRYING,
        final=False,
        reason="replayed",
        address=masked(delivery.address),
        siblings=delivery.siblings,
        channel=message.channel,
        lane=message.lane,
        caller=message.caller,
        campaign=message.campaign,
    )
