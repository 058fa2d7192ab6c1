"""The record of a wait too long for a retry topic: for `send_at`, the morning, or a hold."""

from typing import Literal

from msgspec import Struct

from pabal.domain.messages import Delivery, DeliveryId, Message, Time
from pabal.domain.tenants import tenant_of


class Parked(Struct, frozen=True, omit_defaults=True):
    v: Literal[1]
    id: DeliveryId
    """Random, since one delivery may be parked again before its earlier row is gone."""
    due: Time
    start: tuple[Message, str] | None = None
    """A message that has not started on its channel yet, and its route."""
    delivery: Delivery | None = None
    hold: str | None = None
    """It is also due when this hold ends."""

    @property
    def message(self) -> Message | None:
        if self.start:
            return self.start[0]
        return self.delivery.message if self.delivery else None

    @property
    def message_id(self) -> str | None:
        return self.message.id if self.message else None

    @property
    def tenant(self) -> str:
        if self.start:
            return tenant_of(self.start[0])
        return tenant_of(self.delivery.message) if self.delivery else ""
