"""What vendors report after they have accepted a message."""

import re
from collections.abc import Sequence
from enum import StrEnum
from math import ceil
from typing import Annotated, Literal, NamedTuple, Self

from msgspec import Meta, Struct

from pabal.domain import ids
from pabal.domain.events import DeliveryEvent, Status
from pabal.domain.masking import masked
from pabal.domain.messages import (
    LANES,
    Carrier,
    Channel,
    Delivery,
    DeliveryId,
    Lane,
    MessageId,
    Time,
)

_TICKET = re.compile("([0-9a-f]{32})([0-7][0-9a-f]{14})([0-9a-f]{9})([0-2])")


class Ticket(NamedTuple):
    """What a vendor is given to hand back with its receipt. As text it is 57 hex digits."""

    message_id: MessageId
    delivery_id: DeliveryId
    expires_at: Annotated[int, Meta(ge=0, lt=16**9)]
    lane: Lane = "realtime"

    @classmethod
    def of(cls, delivery: Delivery) -> Self:
        message = delivery.message
        return cls(message.id, delivery.id, ceil(message.expires_at), message.lane)

    @classmethod
    def parse(cls, text: object) -> Self | None:
        """Return the ticket in `text`, or None, as for another program's receipt on the account."""
        parts = _TICKET.fullmatch(text) if isinstance(text, str) else None
        if parts is None or not ids.is_message_id(parts[1]):
            return None
        return cls(parts[1], int(parts[2], 16), int(parts[3], 16), LANES[int(parts[4])])

    def __str__(self) -> str:
        lane = LANES.index(self.lane)
        return f"{self.message_id}{self.delivery_id:015x}{self.expires_at:09x}{lane}"


class Result(StrEnum):
    DELIVERED = "delivered"
    FAILED = "failed"
    """The vendor or the carrier failed. Only this counts against a vendor."""
    UNREACHABLE = "unreachable"
    """The recipient's side: no such number, phone off or full, not on KakaoTalk."""
    REJECTED = "rejected"
    """This message was wrong, or filtered."""
    OPTED_OUT = "opted_out"
    UNKNOWN = "unknown"
    """The vendor cannot say, and it may still arrive."""


class Receipt(Struct, frozen=True, gc=False):
    """A vendor's final report on a delivery. A report of progress is not a receipt."""

    ticket: Ticket
    result: Result
    code: str | None = None
    """The vendor's. Logged, so never an address or content."""
    carrier: Carrier | None = None
    opted_out: str | None = None
    """Only in an `opt_out`."""
    vendor_id: str | None = None
    """Of the send that it is about, or just the part before the first colon."""
    blocked: bool = False
    """The recipient has blocked the sender, so no other vendor may be tried."""

    @classmethod
    def opt_out(cls, address: str, lane: Lane = "ad") -> Self:
        """Return a receipt which says that a phone number (E.164) or email address opted out.

        It closes no delivery. `lane` is the one whose receipts it travels with.
        """
        return cls(Ticket("0" * 32, 0, 0, lane), Result.OPTED_OUT, opted_out=address)


class Awaited(Struct, frozen=True, gc=False):
    """A delivery that a vendor has accepted, and has yet to report on."""

    ticket: Ticket
    provider: str
    vendor_id: str | None
    """From the `Outcome` of the send."""
    channel: Channel
    lane: Lane
    address: str
    sent_at: Time
    carrier: Carrier | None = None
    caller: str | None = None
    campaign: str | None = None
    has_fallback: bool = False
    unanswered: bool = False
    """The vendor may not have taken it, so only a receipt of delivery means anything."""
    copy: Delivery | None = None
    """For a resend through another vendor. It travels in the log, and is stored apart."""

    def is_another(self, vendor_id: str | None) -> bool:
        """Return whether `vendor_id` names another attempt, since all attempts share a ticket."""
        if not self.vendor_id or vendor_id is None:
            return False
        return self.vendor_id.partition(":")[0] != vendor_id.partition(":")[0]

    def is_closed_by(self, receipt: Receipt) -> bool:
        """Return whether the receipt ends this send: its own, or any attempt's success."""
        is_its_own = not (self.unanswered or self.is_another(receipt.vendor_id))
        return is_its_own or receipt.result is Result.DELIVERED


def past_deadline(
    too_old: float, awaited: Sequence[Awaited], receipts: Sequence[Receipt]
) -> list[Awaited]:
    """Return the sends from before `too_old` that none of these receipts ends."""
    old = {each.ticket: each for each in awaited if each.sent_at < too_old}
    for receipt in receipts:
        if receipt.ticket in old and old[receipt.ticket].is_closed_by(receipt):
            del old[receipt.ticket]
    return list(old.values())


class ReceivedReceipt(Struct, frozen=True, gc=False):
    """A receipt, with whose it is and when it came."""

    provider: str
    at: Time
    receipt: Receipt


class ReceiptBatch(Struct, frozen=True, omit_defaults=True):
    """One log record of sends and receipts. A receipt may come before or after its send."""

    v: Literal[1]
    awaited: list[Awaited] = []
    reports: list[ReceivedReceipt] = []


_STATUS_AND_REASON = {
    Result.DELIVERED: (Status.DELIVERED, None),
    Result.FAILED: (Status.FAILED, "undelivered"),
    Result.UNREACHABLE: (Status.FAILED, "unreachable"),
    Result.REJECTED: (Status.FAILED, "rejected"),
    Result.OPTED_OUT: (Status.FAILED, "opted_out"),
    Result.UNKNOWN: (Status.UNKNOWN, "unconfirmed"),
}


def receipt_event(awaited: Awaited, at: float, receipt: Receipt | None) -> DeliveryEvent:
    """Return a delivery's final event for its receipt. With none, it stays `sent`."""
    status, reason = _STATUS_AND_REASON[receipt.result] if receipt else (Status.SENT, None)
    return DeliveryEvent(
        message_id=awaited.ticket.message_id,
        delivery_id=awaited.ticket.delivery_id,
        at=at,
        status=status,
        final=True,
        reason=reason,
        provider=awaited.provider,
        address=masked(awaited.address),
        code=receipt.code if receipt else None,
        channel=awaited.channel,
        lane=awaited.lane,
        caller=awaited.caller,
        campaign=awaited.campaign,
        receipt=True,
        carrier=(receipt.carrier if receipt else None) or awaited.carrier,
    )
