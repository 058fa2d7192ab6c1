"""The one way in which a delivery ends, whichever stage ends it.

`complete` turns a final event into all that must be written with it: the event itself, which
also carries what the caller's callback needs, the notice for the fallback stage, and the dead
letter. The other functions make that event from what their stage has at hand.
"""

from typing import NamedTuple

from msgspec import Struct

from pabal.delivery.attempts import ProviderCall, delivery_event
from pabal.delivery.fallback.rules import FallbackNotice
from pabal.domain.events import DeliveryEvent, allows_fallback, rules_out_fallback
from pabal.domain.final_outcomes import FinalOutcome
from pabal.domain.messages import Delivery, Message
from pabal.domain.receipts import Awaited, ReceivedReceipt, receipt_event


class FailedDelivery(NamedTuple):
    """A delivery for the dead letters, where an operator can fix its cause and replay it."""

    delivery: Delivery
    cause: str


class Completion(Struct, frozen=True, gc=False):
    """The records that end one delivery."""

    event: DeliveryEvent
    fallback_notice: FallbackNotice | None = None
    dead_letter: FailedDelivery | None = None


def complete(
    event: DeliveryEvent,
    expires_at: float,
    has_fallback: bool,
    dead_letter: FailedDelivery | None = None,
) -> Completion:
    """Return what to write for a final event, of a message that expires at `expires_at`."""
    notice = None
    is_over = has_fallback and rules_out_fallback(event)
    if is_over or (has_fallback and allows_fallback(event, expires_at)):
        notice = FallbackNotice(
            v=1,
            message_id=event.message_id,
            channel=event.channel,
            delivery_id=0 if is_over else event.delivery_id,
            expires_at=expires_at,
            caller=event.caller,
            campaign=event.campaign,
            drops_plan=is_over,
        )
    return Completion(event, notice, dead_letter)


def complete_delivery(
    delivery: Delivery, final_outcome: FinalOutcome, now: float, call: ProviderCall | None = None
) -> Completion:
    """End a delivery, because of `call` or without one."""
    message = delivery.message
    dead_letter = None
    if final_outcome.is_replayable and final_outcome is not FinalOutcome.DEAD_LETTERED:
        provider_and_code = f": {call.provider}: {call.outcome.code}" if call else ""
        dead_letter = FailedDelivery(delivery, f"{final_outcome.reason}{provider_and_code}")
    event = delivery_event(delivery, final_outcome, now, call)
    return complete(event, message.expires_at, bool(message.fallback), dead_letter)


def complete_message(message: Message, final_outcome: FinalOutcome, now: float) -> Completion:
    """End a message's channel that has no delivery.

    Its fallback, if any, starts from a plan with no deliveries, so it needs no notice.
    """
    event = DeliveryEvent(
        message_id=message.id,
        delivery_id=0,
        at=now,
        status=final_outcome.status,
        final=True,
        reason=final_outcome.reason,
        channel=message.channel,
        lane=message.lane,
        caller=message.caller,
        campaign=message.campaign,
    )
    return complete(event, message.expires_at, has_fallback=False)


def complete_by_receipt(awaited: Awaited, report: ReceivedReceipt | None, now: float) -> Completion:
    """End a delivery with its receipt, or without one once no receipt can come."""
    event = receipt_event(awaited, *((report.at, report.receipt) if report else (now, None)))
    return complete(event, awaited.ticket.expires_at, awaited.has_fallback)
