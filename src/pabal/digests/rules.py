"""Which messages share a digest, and what history is told about them. No I/O."""

from hashlib import blake2b
from typing import NamedTuple

from msgspec.json import encode
from msgspec.structs import replace

from pabal.domain.events import DeliveryEvent, Status
from pabal.domain.final_outcomes import FinalOutcome
from pabal.domain.messages import Message

MAX_MESSAGES = 10_000
"""In one digest. The rest of a window's messages make further digests."""
ITEM_COUNTS = (100, 20, 5, 1)
"""How many of the newest messages `digest.items` has: the first of these that can be sent."""


class DigestItem(NamedTuple):
    """A message that waits for its digest."""

    message: Message
    """Without its content."""
    request: str | None
    """None once the message has been cancelled."""


def group_of(message: Message) -> str:
    """Return the key that the messages of one digest share. It is stored."""
    whose = message.app, message.to, message.category, message.channel, message.template
    how = message.caller, message.lane, message.test, message.only_to
    return blake2b(encode([whose, how]), digest_size=16).hexdigest()


def waiting_event(message: Message, now: float) -> DeliveryEvent:
    """Return the event that shows a message as waiting for its window to end."""
    return DeliveryEvent(
        message_id=message.id,
        delivery_id=0,
        at=now,
        status=Status.SCHEDULED,
        final=False,
        reason="digest",
        channel=message.channel,
        lane=message.lane,
        caller=message.caller,
    )


def final_event(
    message: Message, outcome: FinalOutcome, now: float, digest_id: str | None = None
) -> DeliveryEvent:
    """Return the event that ends a waiting message, which has no delivery and never falls back."""
    return replace(
        waiting_event(message, now),
        status=outcome.status,
        final=True,
        reason=outcome.reason,
        vendor_id=digest_id,
    )
