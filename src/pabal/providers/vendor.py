"""What the platform asks of an SMS, AlimTalk or email vendor. Others' plug-ins build on this."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Annotated, ClassVar, Generic, NamedTuple, TypeVar

from pabal.domain.messages import Channel, Content, Delivery
from pabal.domain.outcomes import Outcome
from pabal.domain.receipts import Awaited, Receipt
from pabal.domain.weights import Weight
from pabal.infra.field_errors import matching
from pabal.infra.rate_limits import CallLimit
from pabal.providers.interface import ProviderSettings

_TollFree = Annotated[
    str, matching(r"^080-?[0-9]{3,4}-?[0-9]{4}\Z", "an 080 number, such as 080-123-4567")
]

CALL_LIMIT_CODE = "call_limit"
"""The code of a send that never left, for want of a call within the vendor's limit."""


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


class OptOut(NamedTuple):
    """An entry of a vendor's opt-out list."""

    address: str
    """A phone number in E.164, or an email address."""
    at: float
    """When the person refused, in Unix time. A consent given later still counts."""


class OptOutPage(NamedTuple):
    opt_outs: list[OptOut]
    next_cursor: str | None = None
    """None on the last page."""


class CallBudget:
    """Permission to call a vendor within its `call_limits`. This base class allows every call."""

    async def acquire(self, kind: str, urgent: bool, max_wait: float) -> Outcome | None:
        """Waits until one call of this kind may be made, and returns None.

        Returns a THROTTLE outcome instead if that would take over `max_wait` seconds, or while the
        kind is paused. `urgent` is for calls that carry `realtime` messages.
        """
        return None

    def pause(self, kind: str, seconds: float) -> None:
        """Refuses this process's calls of a kind for as long as the vendor has asked."""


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
    call_limits: Mapping[str, CallLimit] = MappingProxyType({})
    """The vendor's limits on API calls, by a name for each kind of call."""
    call_budget: CallBudget = CallBudget()
    """Before any call, the platform sets one that all lanes and processes share."""
    has_opt_out_list: bool = False
    """Whether the platform should call `poll_opt_outs`."""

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

    async def poll_opt_outs(
        self, since: float | None, cursor: str | None, time_limit: float
    ) -> OptOutPage:
        """One page of the refusals made from `since` on, or of all if that is None, in any order.

        `cursor` is the previous page's `next_cursor`. Raises `Unreadable` if the call fails, with
        a code for the log.
        """
        return OptOutPage([])

    async def close(self) -> None:
        """Lets go of connections."""
