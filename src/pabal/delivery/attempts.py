"""The values that describe sending a delivery: a wait before it, and one call to a provider."""

from msgspec import Struct
from msgspec.structs import replace

from pabal.channels.registry import CHANNELS
from pabal.domain import ids
from pabal.domain.events import DeliveryEvent, Status
from pabal.domain.final_outcomes import FinalOutcome
from pabal.domain.masking import masked
from pabal.domain.messages import Carrier, Delivery
from pabal.domain.outcomes import Outcome, Verdict
from pabal.domain.policy import Wait
from pabal.infra.sql.columns import recipient_digest

_MOST_MILLISECONDS = 1_000_000_000
_PROFILE_ADDRESSES = {
    name: channel.address_kinds[0].name
    for name, channel in CHANNELS.items()
    if channel.address_kinds and not channel.to_devices
}


class ProviderCall(Struct, frozen=True, gc=False):
    """One finished call to a provider."""

    provider: str
    gives_receipts: bool
    outcome: Outcome
    began: float
    ended: float
    sent: Delivery
    """The delivery as the provider was given it."""
    learned_carrier: Carrier | None = None
    """Looked up only for a call that was not accepted, which no receipt will name it for."""


def after_wait(delivery: Delivery, wait: Wait) -> Delivery:
    """Return the delivery to store until `wait.until`.

    Its address must be confirmed again then. After quiet hours, its channel's share of the TTL
    restarts.
    """
    message = delivery.message
    if wait.reason == FinalOutcome.QUIET_HOURS.reason:
        message = message.starting(wait.until)
    return replace(delivery, message=message, not_before=wait.until, resolved_at=0.0)


def delivery_event(
    delivery: Delivery, decision: FinalOutcome | Wait, now: float, call: ProviderCall | None = None
) -> DeliveryEvent:
    """Return the history event for what was decided about a delivery, after `call` if any."""
    message = delivery.message
    provider: str | None
    verdict = code = vendor_id = duration_ms = waited_ms = None
    if call:
        at, provider, outcome = call.began, call.provider, call.outcome
        verdict, code, vendor_id = outcome.verdict, outcome.code, outcome.vendor_id
        duration_ms = round(abs(call.ended - at) * 1000)
        if verdict is Verdict.SENT:
            waited = at - (message.send_at or ids.accepted_at(message.id))
            waited_ms = min(round(max(waited, 0) * 1000), _MOST_MILLISECONDS)
    else:
        at = now
        provider = (
            delivery.route if CHANNELS[message.channel].to_devices else delivery.last_provider
        )
    if isinstance(decision, FinalOutcome):
        # Also when the pending receipt is still being written, which is before this event.
        is_reported = call is not None and call.gives_receipts and decision is FinalOutcome.SENT
        awaits_receipt = is_reported or decision is FinalOutcome.HANDED_OVER
        status, final, reason = decision.status, not awaits_receipt, decision.reason
    else:
        status = Status.SCHEDULED if decision.reason else Status.RETRYING
        final, reason = False, decision.reason or code
    return DeliveryEvent(
        message_id=message.id,
        delivery_id=delivery.id,
        at=at,
        status=status,
        final=final,
        reason=reason,
        provider=provider,
        address=masked(delivery.address),
        siblings=delivery.siblings,
        verdict=verdict,
        code=code,
        vendor_id=vendor_id,
        duration_ms=duration_ms,
        channel=message.channel,
        carrier=(call.learned_carrier if call else None) or message.carrier,
        lane=message.lane,
        caller=message.caller,
        campaign=message.campaign,
        waited_ms=waited_ms,
        earlier_attempts=delivery.attempts,
        address_digest=_address_digest(delivery) if call or final else None,
    )


def _address_digest(delivery: Delivery) -> int | None:
    """Return the digest of the number or email address that a message to a user goes to."""
    message = delivery.message
    kind = _PROFILE_ADDRESSES.get(message.channel)
    return recipient_digest(kind, delivery.address) if kind and message.kind == "user" else None
