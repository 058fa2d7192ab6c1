"""The events that the stages write for history.

They are stored as arrays, so a new field goes last and has a default.
"""

from collections.abc import Sequence
from enum import StrEnum
from typing import Annotated, Literal

from msgspec import Meta, Struct

from pabal.domain.messages import (
    Carrier,
    Channel,
    Content,
    Count,
    DeliveryId,
    DeviceKind,
    Lane,
    MessageId,
    RecipientKind,
    Time,
)
from pabal.domain.outcomes import Verdict

Digest = Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]


class Status(StrEnum):
    ACCEPTED = "accepted"
    SCHEDULED = "scheduled"
    RETRYING = "retrying"
    SENT = "sent"
    DELIVERED = "delivered"
    FAILED = "failed"
    EXPIRED = "expired"
    SUPPRESSED = "suppressed"
    CANCELLED = "cancelled"
    UNKNOWN = "unknown"


RECIPIENTS_REASONS = frozenset(
    {"opted_out", "preference", "recipient_limit", "digested", "digest_failed"}
)
"""Reasons that rule a fallback out: they protect the recipient, or a digest has taken over."""


class SkippedFallback(Struct, frozen=True, gc=False):
    """A fallback channel that cannot carry the message, because of one field."""

    channel: Channel
    field: str
    detail: str


class AcceptedMessage(Struct, frozen=True, array_like=True, kw_only=True, gc=False):
    """The API accepted a message."""

    id: MessageId
    caller: str
    app: str
    channel: Channel
    lane: Lane
    kind: RecipientKind
    to: str
    """Masked if it is a device token."""
    expires_at: Time
    reference: str | None = None
    content: Content | None = None
    """Only if the caller asked to keep it."""
    fallback: tuple[Channel, ...] = ()
    template: str | None = None
    campaign: str | None = None
    send_at: Time | None = None
    skipped_fallbacks: tuple[SkippedFallback, ...] = ()
    """Those that the caller asked for and that are not in `fallback`."""
    token_digest: Digest | None = None
    """Of a device token, so that erasure finds the message. History does not read it back."""
    category: str | None = None


class AcceptedRun(Struct, frozen=True, kw_only=True, gc=False):
    """The API accepted messages that differ only in their ids and recipients.

    It stands for one `AcceptedMessage` for each recipient, and is never stored as it is.
    """

    ids: Sequence[str]
    to: Sequence[str]
    """One for each id. Device tokens are whole here, and are masked on the way to history."""
    caller: str
    app: str
    channel: Channel
    lane: Lane
    kind: RecipientKind
    expires_at: float
    reference: str | None = None
    content: Content | None = None
    """Only if the caller asked to keep it."""
    fallback: tuple[Channel, ...] = ()
    template: str | None = None
    campaign: str | None = None
    send_at: float | None = None
    skipped_fallbacks: tuple[SkippedFallback, ...] = ()
    category: str | None = None


class DeliveryEvent(Struct, frozen=True, array_like=True, kw_only=True, gc=False):
    """Something happened to a delivery. Events may reach history twice, and in any order."""

    message_id: MessageId
    delivery_id: DeliveryId
    """0 when the message ended before it had any delivery."""
    at: Time
    status: Status
    final: bool
    reason: str | None = None
    provider: str | None = None
    address: str | None = None
    """Masked."""
    siblings: Count = 1
    verdict: Verdict | None = None
    """Set only when the event is a call to the vendor, which began at `at`."""
    code: str | None = None
    vendor_id: str | None = None
    duration_ms: Count | None = None
    channel: Channel
    receipt: bool = False
    """Whether the vendor reported this in a receipt, after accepting the message."""
    carrier: Carrier | None = None
    # The rest repeat the message, so that counting and callbacks need no look-up.
    lane: Lane
    caller: str | None
    campaign: str | None = None
    waited_ms: Count | None = None
    """From intake, or `send_at`, to the call that the vendor accepted."""
    earlier_attempts: Count = 0
    """Tells which budget reservation the event ends. History does not keep it."""
    address_digest: Digest | None = None
    """Of the number or email address that a message to a user went to, for searches."""


class TokenRetirement(Struct, frozen=True, array_like=True, kw_only=True, gc=False):
    """A vendor found a device token dead. A registration after `dead_at` overrules it."""

    app: str
    kind: DeviceKind
    token: str
    dead_at: Time
    code: str | None = None
    scope: str | None = None
    """If set, the token is dead only to providers of this scope, so fixing settings revives it."""
    found_at: Time = 0
    """When the call began."""
    doubted_since: Time | None = None
    """If set, the vendor has called every token dead since then. That voids this retirement, and
    those that any process found meanwhile, in whichever order they come."""
    provider: str | None = None
    """The provider that refused the token, which may belong to another of the app's."""
    provider_scope: str = ""
    is_only_provider: bool = True
    """Whether the app has no other provider for this kind of device."""


class BilledCall(Struct, frozen=True, array_like=True, kw_only=True, gc=False):
    """A call that a text or email vendor may bill. `delivery_id` and `at` identify it."""

    delivery_id: DeliveryId
    at: Time
    caller: str
    channel: Channel
    provider: str
    cost: Annotated[int, Meta(ge=0, le=10**15)]
    """In millionths, at the price in force when the call was made."""
    quantity: Count = 1
    """How many times the price is due, as for the segments of a text."""
    is_lms: bool = False
    unanswered: bool = False
    earlier_attempts: Count = 0
    """Tells which budget reservation the call ends."""


Event = AcceptedMessage | AcceptedRun | DeliveryEvent | TokenRetirement | BilledCall


class EventBatch(Struct, frozen=True, omit_defaults=True):
    """One log record. It holds many events, since a record costs more than an event."""

    v: Literal[1]
    accepted: list[AcceptedMessage] = []
    steps: list[DeliveryEvent] = []
    retirements: list[TokenRetirement] = []
    billed_calls: list[BilledCall] = []


def allows_fallback(event: DeliveryEvent, expires_at: float) -> bool:
    """Return whether the event ends a delivery in a way that another channel may make up for."""
    if event.at >= expires_at:
        return False
    if event.status is Status.UNKNOWN:
        return not event.receipt  # A vendor that cannot say may still deliver it, for days.
    missed = event.status in (Status.FAILED, Status.EXPIRED, Status.SUPPRESSED)
    return missed and event.reason not in RECIPIENTS_REASONS


def rules_out_fallback(event: DeliveryEvent) -> bool:
    """Whether the step ends a delivery so that no later receipt can make it a failure."""
    if event.status is Status.SENT:
        return event.final and not event.receipt
    return (
        event.status in (Status.DELIVERED, Status.CANCELLED) or event.reason in RECIPIENTS_REASONS
    )
