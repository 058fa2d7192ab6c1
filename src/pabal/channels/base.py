"""What the platform asks of a channel, and the defaults that most channels share."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, Protocol

from pabal.channels.ads import AdWording
from pabal.domain.messages import AlimTalk, Channel, Content, RecipientKind

TextField = Literal["title", "body", "html", "sms", "alimtalk_body"]
UrlField = Literal["image", "link"]


@dataclass(frozen=True, slots=True)
class AddressKind:
    """A kind of address that a request may name, such as a phone number or an FCM token."""

    name: RecipientKind
    canonical: Callable[[str, str], str]
    """Given an address as typed and the installation's region, return its one spelling.

    Raises `ValueError` with a reason that does not quote the address.
    """


class Draft(Protocol):
    """A message's texts and one recipient's variables. Each channel takes the parts it carries."""

    def text(self, field: TextField, escape: Callable[[str], str] = str) -> str | None:
        """Return a text with its variables filled in, each value passed through `escape`."""

    def url(self, field: UrlField) -> str | None:
        """Return a valid URL with its variables filled in, or None if there is none."""

    def approved_template(self) -> AlimTalk | None:
        """Return the vendors' ids for the pre-approved template, and its variables."""


class Contacts(Protocol):
    """The addresses in a user's profile."""

    @property
    def phone(self) -> str | None: ...

    @property
    def email(self) -> str | None: ...


class ChannelSpec(ABC):
    """Everything that is particular to one channel. It has no state and does no I/O.

    Code elsewhere asks `CHANNELS[name]` for one of these properties, and never compares names.
    """

    name: Channel
    label: str
    """Its name in a sentence."""
    address_kinds: tuple[AddressKind, ...] = ()
    """How a request may name a recipient, besides by user id. The usual kind comes first."""
    to_devices = False
    """Whether it delivers to each of a user's registered devices, instead of to one address.

    A device has exactly one provider, so such a channel has no weights and no failover.
    """
    has_carriers = False
    """Whether messages pass through a mobile carrier, by which they can be routed."""
    own_texts: tuple[str, ...] = ()
    """The texts, besides `title` and `body`, that a request on this channel may give."""
    options: tuple[str, ...] = ()
    """The request's fields that are copied into the content, with their variables filled in."""
    needs_approved_template = False
    """Whether it carries only templates that the vendor has approved beforehand."""
    fallbacks: tuple[Channel, ...] = ()
    """The channels that a message may fall back on. A request lists any of them, in this order."""
    is_last_fallback = False
    """Whether every other channel may fall back on it, after its own `fallbacks`."""
    allows_ads = False
    quiet_hours_margin: int | None = 600
    """Seconds before quiet hours at which advertisements stop. None if any hour will do.

    The law counts the time of arrival, and a message can queue where nothing calls it back.
    """
    has_unsubscribe_link = False
    """Whether each advertisement gets a personal unsubscribe link just before it is sent."""

    @abstractmethod
    def render(self, draft: Draft) -> Content:
        """Return the content that this channel carries. Raises `InvalidField`."""

    def check_content(self, content: Content) -> None:
        """Raise `InvalidField` for content over the limits of a channel that has no provider."""
        return

    def user_address(self, user: str, profile: Contacts | None) -> str | None:
        """Return a user's one address, or None if there is none. Unused with `to_devices`."""
        return None

    def example_address(self, region: str) -> str:
        """Return an address to validate content against, while a user's own is not yet known."""
        return ""

    def comparable(self, address: str) -> str:
        """Return the form in which two canonical addresses of one person are equal."""
        return address

    def label_ad(self, content: Content, wording: AdWording) -> Content:
        """Add what the law asks of an advertisement, whichever provider will send it.

        Raises `InvalidField` if the content or the settings cannot make a lawful one.
        """
        return content

    def add_provider_opt_out(self, content: Content, wording: AdWording, provider: str) -> Content:
        """Add the sending provider's own way to opt out to a labelled advertisement.

        Raises `InvalidField` if that provider is not set up for advertisements.
        """
        return content

    def is_addressed_by(self, kind: RecipientKind) -> bool:
        """Return whether a recipient of this kind can be reached. A user always can."""
        return kind == "user" or any(kind == each.name for each in self.address_kinds)
