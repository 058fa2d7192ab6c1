"""The interface between the platform and a vendor's adapter, on any channel. Plug-ins use it too.

A vendor is a company that carries messages. A provider is one `[providers.NAME]` table: an
account with a vendor. An adapter is the class, a `Vendor`, that speaks the vendor's protocol.
"""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Annotated, Any, ClassVar, Generic, NamedTuple, TypeVar

from msgspec import Meta, Struct

from pabal.domain.messages import DEFAULT_APP, Attachment, Channel, Content, Delivery, DeviceKind
from pabal.domain.outcomes import Outcome
from pabal.domain.receipts import Awaited, Receipt
from pabal.domain.weights import Weight
from pabal.infra.field_errors import matching
from pabal.infra.rate_limits import CallLimit as CallLimit  # Plug-ins import it from here.
from pabal.providers.prices import BillingUnits, Prices

Rate = Annotated[float, Meta(gt=0, le=10_000_000)]
_TollFree = Annotated[
    str, matching(r"^080-?[0-9]{3,4}-?[0-9]{4}\Z", "an 080 number, such as 080-123-4567")
]

CALL_LIMIT_CODE = "call_limit"
"""The code of a send that was never made, because the vendor's limit on calls was used up."""


class ProviderSettings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """One `[providers.NAME]` table, less its `type`. A `Path` is relative to the settings file."""

    rate: Rate | None = None
    """Messages a second, retries included, over all processes."""
    realtime_share: Annotated[float, Meta(ge=0, lt=1)] = 0.2
    """The part of `rate` that the other lanes may not use."""

    def __repr__(self) -> str:
        return f"{type(self).__name__}(...)"  # Any field may be a secret.

    def __rich_repr__(self) -> list[tuple[str, object]]:
        return []


class PushSettings(ProviderSettings, frozen=True, kw_only=True):
    """The settings of a provider that sends to one kind of device for one app."""

    app: str = DEFAULT_APP
    default: bool = False
    """Whether tokens that name no provider go here. Without it, they go to the first listed."""


class VendorSettings(ProviderSettings, frozen=True, kw_only=True):
    """The settings of a provider that shares its channels' traffic with others, by weight."""

    weight: Weight = 100
    """Its share of each of its channels, until an operator sets weights through the API."""
    opt_out_number: _TollFree | None = None
    """Its free number for refusing text advertisements. In Korea it sends none without it."""
    prices: Prices = Prices()
    """What it charges, for usage and budgets."""

    def channels(self) -> tuple[Channel, ...]:
        """Return the channels that these settings are enough to send on."""
        raise NotImplementedError


class BadCredentials(ValueError):
    """A provider cannot start. The text names the setting and the cause, never a secret."""


class Webhook(NamedTuple):
    """A POST to `/receipts/NAME`. It is not yet authenticated: anyone may have sent it."""

    query: str
    """As it was sent, without the question mark."""
    headers: Mapping[str, str]
    """Names are in lower case."""
    body: bytes


class NotAuthentic(Exception):
    """A webhook did not prove that it is the vendor's. It is answered with 401."""


class Unreadable(Exception):
    """An authentic webhook, or the answer to a poll, could not be parsed."""


class OptOut(NamedTuple):
    """An entry of a vendor's opt-out list."""

    address: str
    """A phone number in E.164, or an email address."""
    at: float
    """When the person refused, in Unix time. A consent given later still counts."""


class OptOutPage(NamedTuple):
    """One page of a vendor's opt-out list."""

    opt_outs: list[OptOut]
    next_cursor: str | None = None
    """None on the last page."""


class CallBudget:
    """Permission to call a vendor within its `call_limits`. This base class allows every call."""

    async def acquire(self, kind: str, urgent: bool, max_wait: float) -> Outcome | None:
        """Wait until one call of this kind may be made, and return None.

        Returns a THROTTLE outcome instead if that would take over `max_wait` seconds, or while the
        kind is paused. `urgent` is for calls that carry `realtime` messages.
        """
        return None

    def pause(self, kind: str, seconds: float) -> None:
        """Refuse this process's calls of a kind for as long as the vendor has asked."""


Settings = TypeVar("Settings", bound=ProviderSettings)
AppSettings = TypeVar("AppSettings", bound=PushSettings)


class Vendor(ABC, Generic[Settings]):
    """An adapter: it builds a vendor's requests and classifies the answers.

    It never retries or routes. Making one opens no connection, and may raise `BadCredentials`.
    A process makes several: one for each lane, so that lanes share no socket, and others for
    validation and receipts.
    """

    settings_type: ClassVar[type[ProviderSettings]]
    runs_inline: ClassVar[bool] = False
    """Whether `send` skips the task of its own, and the check of its result, that guard plug-ins.

    It is faster, and is for built-in adapters alone. Subclasses do not inherit it.
    """
    receipt_deadline: ClassVar[float | None] = None
    """Seconds after which no receipt will come. None if the vendor gives none."""
    capacity: int | None = None
    """The most sends that it can usefully have in flight, if fewer than a lane would give it."""
    call_limits: Mapping[str, CallLimit] = MappingProxyType({})
    """The vendor's limits on API calls, by a name for each kind of call."""
    call_budget: CallBudget = CallBudget()
    """Before any call, the platform sets one that all lanes and processes share."""
    only_polls_name_carriers: bool = False
    """Whether the platform should `poll` for the carrier that a webhook's receipt left out."""
    has_opt_out_list: bool = False
    """Whether the platform should call `poll_opt_outs`."""
    carries_attachments: ClassVar[bool] = False
    """Whether it sends an email's `attachments`. If not, it is given no email that has any."""
    read_attachment: Callable[[Attachment], Awaitable[bytes]]
    """Set by the platform for `send`. Raises `FileNotFoundError`, or `OSError` in an outage."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls.runs_inline = vars(cls).get("runs_inline", False)

    def __init__(self, name: str, settings: Settings, receipt_url: str | None) -> None:
        """`receipt_url` is where the vendor can reach this provider's webhook, if anywhere."""
        self.name = name
        self.settings = settings
        self.receipt_url = receipt_url

    @abstractmethod
    def check(self, channel: Channel, address: str, content: Content) -> None:
        """Raise `InvalidField` unless this vendor would carry the whole content to this address.

        It is called at intake and again at routing, so it must be cheap. A phone number is in
        E.164.
        """

    @abstractmethod
    async def send(self, delivery: Delivery, time_limit: float) -> Outcome:
        """Make at most one request that the vendor could act on, and classify the answer.

        It never raises, and returns within `time_limit` seconds, which include signing in and
        connecting. Many calls run at once, and may share a request. No request may be sent after
        the message has expired or the call has been cancelled.
        """

    @classmethod
    def billing_units(cls, channel: Channel, content: Content) -> BillingUnits:
        """Return what the vendor bills for this content: by default, one of the channel's price.

        It may raise `InvalidField` only for content that `check` refuses.
        """
        return BillingUnits(channel)

    @classmethod
    def meaning_of(cls, channel: Channel, code: str) -> str | None:
        """Return what one of the vendor's codes means, for timelines, or None if it is unknown."""
        return None

    def read_webhook(self, webhook: Webhook) -> list[Receipt]:
        """Authenticate a webhook and return its receipts.

        Whatever it is given, it raises nothing but `NotAuthentic` or `Unreadable`.
        """
        raise NotAuthentic

    async def poll(self, awaited: Sequence[Awaited], time_limit: float) -> list[Receipt]:
        """Fetch the receipts for these deliveries. On a failure, return those found so far."""
        return []

    async def poll_opt_outs(
        self, since: float | None, cursor: str | None, time_limit: float
    ) -> OptOutPage:
        """Fetch one page of the opt-outs made from `since` on, or of all if None, in any order.

        `cursor` is the previous page's `next_cursor`. Raises `Unreadable` if the call fails, with
        a code for the log.
        """
        return OptOutPage([])

    async def close(self) -> None:
        """Close the adapter's connections."""


class PushAdapter(Vendor[AppSettings]):
    """A `Vendor` that sends to one kind of device token. Its answers are final: no receipts."""

    device_kind: ClassVar[DeviceKind]
    scope: str = ""
    """What a valid token belongs to, such as a project, or an environment and a bundle.

    A token refused as belonging elsewhere is skipped only until the scope changes.
    """

    @staticmethod
    @abstractmethod
    def check_content(content: Content) -> None:
        """Raise `InvalidField` for content that the vendor would refuse.

        It is static because the API validates requests without loading push credentials.
        """

    @staticmethod
    def check_token(settings: AppSettings, token: str) -> None:
        """Raise `InvalidField` for a well-formed token that these settings do not allow.

        It is called when a device is registered, and at intake.
        """

    def check(self, channel: Channel, address: str, content: Content) -> None:
        self.check_content(content)
