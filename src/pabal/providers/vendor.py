"""What the platform asks of an SMS, AlimTalk or email vendor. Others' plug-ins build on this."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Annotated, ClassVar, Generic, NamedTuple, TypeVar

from pabal.domain.field_errors import matching
from pabal.domain.messages import Channel, Content, Delivery
from pabal.domain.outcomes import Outcome
from pabal.domain.receipts import Awaited, Receipt
from pabal.domain.routing import Weight
from pabal.providers.interface import ProviderSettings

_TollFree = Annotated[
    str, matching(r"^080-?[0-9]{3,4}-?[0-9]{4}\Z", "an 080 number, such as 080-123-4567")
]


class VendorSettings(ProviderSettings, frozen=True, kw_only=True):
    weight: Weight = 100
    """Its share of each of its channels, until remote settings say otherwise."""
    opt_out_number: _TollFree | None = None
    """Its free number for refusing text advertisements. In Korea it sends none without it."""

    def channels(self) -> tuple[Channel, ...]:
        """The channels that these settings are enough for."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return f"{type(self).__name__}(...)"  # Any field may be a secret.

    def __rich_repr__(self) -> list[tuple[str, object]]:
        return []


class Webhook(NamedTuple):
    """A POST to `/receipts/NAME`, from anyone at all."""

    query: str
    """As it was sent, without the question mark."""
    headers: Mapping[str, str]
    """Names are in lower case."""
    body: bytes


class NotAuthentic(Exception):
    """A webhook did not prove that it is the vendor's. It is answered with 401."""


class Unreadable(Exception):
    """An authentic webhook, or the answer to a poll, makes no sense."""


Settings = TypeVar("Settings", bound=VendorSettings)


class Vendor(ABC, Generic[Settings]):
    """Builds a vendor's requests and classifies its answers. It never retries or routes.

    Making one opens no connection, and may raise `BadCredentials`. A process makes several: one
    for each lane, so that lanes share no socket, and others for checks and receipts.
    """

    settings_type: ClassVar[type[VendorSettings]]
    receipt_deadline: ClassVar[float | None] = None
    """Seconds after which no receipt will come. None if the vendor gives none."""
    capacity: int | None = None
    """The most sends that it can usefully have in flight, if fewer than a lane would give it."""

    def __init__(self, name: str, settings: Settings, receipt_url: str | None) -> None:
        """`receipt_url` is where the vendor can reach this provider's webhook, if anywhere."""
        self.name = name
        self.settings = settings
        self.receipt_url = receipt_url

    @abstractmethod
    def check(self, channel: Channel, address: str, content: Content) -> None:
        """Raises `InvalidField` unless this vendor would carry the content there, whole.

        Asked at intake and again at routing, so it must be cheap. A phone number is in E.164.
        """

    @abstractmethod
    async def send(self, delivery: Delivery, time_limit: float) -> Outcome:
        """Makes at most one request that the vendor could act on, and never raises.

        Many calls run at once, and may share a request. Each returns within `time_limit` seconds,
        and does not leave after the message's expiry or once cancelled.
        """

    def read_webhook(self, webhook: Webhook) -> list[Receipt]:
        """Raises `NotAuthentic` or `Unreadable`, and nothing else whatever it is given."""
        raise NotAuthentic

    async def poll(self, awaited: Sequence[Awaited], time_limit: float) -> list[Receipt]:
        """The receipts that the vendor has for these. If it fails, those found until then."""
        return []

    async def close(self) -> None:
        """Lets go of connections."""
