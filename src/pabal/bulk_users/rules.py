"""Decides what an import does to a device that is already stored. No I/O."""

from msgspec import Struct
from msgspec.structs import replace


class DeviceState(Struct, frozen=True, gc=False):
    user: str
    token: str
    provider: str | None
    registered_at: float
    retired_at: float | None = None


def after_claim(stored: DeviceState, claimed: DeviceState, is_dated: bool) -> DeviceState:
    """Return a device's state once an import has claimed it for a user.

    The later registration decides the owner. Only a dated registration after a token's retirement
    revives it, since a list that merely still holds a dead token proves nothing.
    """
    at = claimed.registered_at
    if at < stored.registered_at:
        return stored
    is_revived = is_dated and stored.retired_at is not None and at > stored.retired_at
    return replace(
        claimed,
        provider=claimed.provider or stored.provider,
        registered_at=at if is_dated or claimed.user != stored.user else stored.registered_at,
        retired_at=None if is_revived else stored.retired_at,
    )
