"""What a bounce or a complaint does to its message and to its address. No I/O."""

import re
from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from pabal.domain.events import AcceptedMessage, DeliveryEvent, Status
from pabal.domain.masking import masked
from pabal.domain.outcomes import Verdict

FeedbackType = Literal["bounce", "soft_bounce", "complaint"]
SuppressionReason = Literal["bounce", "complaint", "manual"]

_RESULTS: dict[FeedbackType, tuple[Status, str]] = {
    "bounce": (Status.FAILED, "bounced"),
    "soft_bounce": (Status.FAILED, "soft_bounced"),
    "complaint": (Status.DELIVERED, "complained"),
}
# RFC 3463: a temporary fault, our own address, a full mailbox, the size, the content, or a policy.
_is_not_the_address = re.compile(r"4\..*|5\.(1\.[78]|2\.[23]|3\.4|[67]\..*)").fullmatch


class EmailFeedback(Struct, frozen=True):
    """A bounce or a complaint about one address."""

    type: FeedbackType
    email: str
    message_id: str | None = None
    code: str | None = None
    """An enhanced status such as 5.1.1, or the kind of complaint."""

    @property
    def suppression_reason(self) -> SuppressionReason | None:
        """Why the address should get no more email, or None if it is not at fault."""
        if self.type == "complaint":
            return "complaint"
        is_hard = self.type == "bounce" and not _is_not_the_address(self.code or "")
        return "bounce" if is_hard else None

    def call_among(self, events: Sequence[DeliveryEvent]) -> DeliveryEvent | None:
        """Return the call that gave a vendor this address's email, from its message's events."""
        address = masked(self.email).lower()
        calls = [
            event
            for event in events
            if event.channel == "email"
            and (event.status is Status.SENT or event.verdict is Verdict.UNKNOWN)
            and (event.address or "").lower() == address
        ]
        return max(calls, key=lambda event: (event.status is Status.SENT, event.at), default=None)

    def event_after(
        self, message: AcceptedMessage, call: DeliveryEvent, now: float
    ) -> DeliveryEvent:
        """Return the history event that gives the delivery of `call` its new status."""
        status, reason = _RESULTS[self.type]
        return DeliveryEvent(
            message_id=message.id,
            delivery_id=call.delivery_id,
            at=now,
            status=status,
            final=True,
            reason=reason,
            provider=call.provider,
            address=call.address,
            code=self.code,
            channel="email",
            receipt=True,
            lane=message.lane,
            caller=message.caller,
            campaign=message.campaign,
        )
