"""What every provider has, and what the platform asks of a push adapter. Others: `vendor`."""

from typing import Annotated, Any, Protocol

from msgspec import Meta, Struct

from pabal.domain.messages import DEFAULT_APP, Content, Delivery
from pabal.domain.outcomes import Outcome

Rate = Annotated[float, Meta(gt=0, le=10_000_000)]


class ProviderSettings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """One `[providers.NAME]` table, less its `type`. A `Path` is relative to the settings file."""

    rate: Rate | None = None
    """Messages a second, retries included, over all processes."""
    realtime_share: Annotated[float, Meta(ge=0, lt=1)] = 0.2
    """The part of `rate` that the other lanes may not use."""


class PushSettings(ProviderSettings, frozen=True, kw_only=True):
    app: str = DEFAULT_APP


class BadCredentials(ValueError):
    """A provider cannot start. The text names the setting and the cause, never a secret."""


class Provider(Protocol):
    """Builds a vendor's request and classifies its answer. It never retries or routes.

    Made from its settings alone. Making one reads its credential files, or raises
    `BadCredentials`, and opens no connection. Each lane has its own, so lanes share no socket.
    """

    scope: str
    """What a device token must belong to, such as a project or an environment and bundle."""

    def __init__(self, settings: Any) -> None: ...

    @staticmethod
    def check_address(address: str) -> str:
        """The address in its one canonical spelling. Raises `ValueError` saying what is wrong."""

    @staticmethod
    def check_content(content: Content) -> None:
        """Raises `InvalidField` for content that the vendor would refuse."""

    async def send(self, delivery: Delivery, time_limit: float) -> Outcome:
        """Makes at most one request that the vendor could act on, and never raises.

        Returns within `time_limit` seconds, which cover signing in, queueing and connecting.
        The request does not leave after the message's expiry. Cancelling abandons the call.
        """

    async def close(self) -> None: ...
