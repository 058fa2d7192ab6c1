"""What vendors report after they have taken a message."""

import re
from enum import StrEnum
from math import ceil
from typing import NamedTuple, Self

from msgspec import Struct

from pabal.domain import ids
from pabal.domain.messages import LANES, Carrier, Channel, Delivery, Lane, Time

_TICKET = re.compile("([0-9a-f]{32})([0-7][0-9a-f]{14})([0-9a-f]{9})([0-2])")


class Ticket(NamedTuple):
    """What a vendor is given to hand back with its receipt. As text it is 57 hex digits."""

    message_id: str
    delivery_id: int
    expires_at: int
    lane: Lane = "realtime"

    @classmethod
    def of(cls, delivery: Delivery) -> Self:
        message = delivery.message
        return cls(message.id, delivery.id, ceil(message.expires_at), message.lane)

    @classmethod
    def parse(cls, text: object) -> Self | None:
        """None for anything else, such as the receipt of another program on the same account."""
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
    """A vendor's last word on a delivery. A report of progress is not a receipt."""

    ticket: Ticket
    result: Result
    code: str | None = None
    """The vendor's. Logged, so never an address or content."""
    carrier: Carrier | None = None


class Awaited(Struct, frozen=True, gc=False):
    """A delivery that a vendor took, and has yet to report on."""

    ticket: Ticket
    provider: str
    vendor_id: str | None
    """From the `Outcome` of the send."""
    channel: Channel
    lane: Lane
    address: str
    sent_at: Time
    carrier: Carrier | None = None
    has_fallback: bool = False
    unanswered: bool = False
    """The vendor may not have taken it, so only a receipt of delivery means anything."""
