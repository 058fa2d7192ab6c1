"""What travels through the log: a message has one recipient, a delivery one address.

These are stored formats. A new field needs a default, since older records lack it; older
readers ignore it. `v` changes only when an older reader would misread the record.
"""

from collections.abc import Collection
from typing import Annotated, Any, Literal, get_args

from msgspec import Meta, Struct
from msgspec.structs import replace

from pabal.domain import ids

Channel = Literal["push", "sms", "alimtalk", "email", "inbox"]
Lane = Literal["realtime", "bulk", "ad"]
DeviceKind = Literal["fcm", "apns", "webpush"]
Carrier = Literal["skt", "kt", "lgu"]
RecipientKind = Literal["user", "fcm", "apns", "webpush", "phone", "email"]
AlimTalkButtonType = Literal["WL", "AL", "DS", "BK", "MD", "AC"]
"""Kakao's codes: web link, app link, delivery tracking, bot keyword, forward, add channel."""

LANES: tuple[Lane, ...] = get_args(Lane)
CARRIERS: tuple[Carrier, ...] = get_args(Carrier)
BUILT_IN_CHANNELS: tuple[Channel, ...] = ("inbox",)
"""Those that Pabal delivers itself. They need no provider, and are always available."""
DEFAULT_APP = "default"
TEST_ROUTE = "_test"
"""The route and the provider of test keys' messages. No real provider can have this name."""
AD_LABEL = "(광고)"
"""The label that Korean law requires at the start of an advertisement."""

# Bounds make a damaged record unreadable at once, rather than fail for ever in a later step.
MessageId = Annotated[str, Meta(pattern=r"\A[0-9a-f]{32}\Z")]
DeliveryId = Annotated[int, Meta(ge=0, lt=1 << ids.DELIVERY_ID_BITS)]
Count = Annotated[int, Meta(ge=0, le=1_000_000_000)]
Time = Annotated[float, Meta(ge=0, le=1e11)]
"""Seconds since the Unix epoch."""


class InvalidField(ValueError):
    """A request cannot be sent as it stands, because of one field."""

    def __init__(self, field: str, reason: str, code: str = "invalid_field") -> None:
        super().__init__(reason)
        self.field = field
        self.code = code


class AlimTalkButton(Struct, frozen=True, omit_defaults=True, gc=False):
    """A button under an AlimTalk. It must be the same as in the approved template."""

    name: str
    type: AlimTalkButtonType = "WL"
    link: str | None = None
    """The web page that it opens on a phone."""
    pc_link: str | None = None
    ios_link: str | None = None
    android_link: str | None = None


class AlimTalk(Struct, frozen=True, omit_defaults=True, gc=False):
    templates: dict[str, str]
    """Each provider's id for the approved template, by the provider's name."""
    variables: dict[str, str] = {}
    """By their bare names, without `#{}`."""
    is_finished: bool = False
    """Whether the vendor gets the content's body and `buttons`, in place of `variables`."""
    buttons: tuple[AlimTalkButton, ...] = ()


class Attachment(Struct, frozen=True, omit_defaults=True, gc=False):
    """A file that goes with an email. Its bytes are in the database, under `id`."""

    id: str
    filename: str
    content_type: str
    content_id: str | None = None
    """Of an inline image."""


class Content(Struct, frozen=True, omit_defaults=True, gc=False):
    """What a message says, with every template variable already filled in."""

    title: str | None = None
    """Also the subject of an email or of a long text message."""
    body: str | None = None
    data: dict[str, str] | None = None
    collapse_key: str | None = None
    fcm: dict[str, Any] | None = None
    """Merged over FCM's `message` object."""
    apns: dict[str, Any] | None = None
    """`headers` and `payload`, merged over the APNs request."""
    html: str | None = None
    alimtalk: AlimTalk | None = None
    unsubscribe_url: str | None = None
    """Of an email advertisement, for one-click unsubscribe (RFC 8058). Set just before sending."""
    image: str | None = None
    """The HTTPS URL of a picture to show."""
    link: str | None = None
    """The URL that a tap opens: a web address, or an app's own scheme."""
    reply_to: str | None = None
    attachments: tuple[Attachment, ...] = ()


class FallbackChannel(Struct, frozen=True, gc=False):
    """A channel to fall back on, with the content for it."""

    channel: Channel
    content: Content


class DigestPart(Struct, frozen=True, gc=False):
    """What a message contributes to a digest, which is sent in its place."""

    window: Count
    request: str
    """The JSON of its request, for its recipient alone."""


class Reach(Struct, frozen=True, omit_defaults=True, gc=False):
    """Whom an API key's messages may reach: nobody, only some addresses, or anyone."""

    test: bool = False
    only_to: tuple[str, ...] | None = None
    countries: tuple[str, ...] | None = None
    """Where its texts may go, in place of the countries in the settings."""

    def covers(self, other: "Reach", default_countries: Collection[str]) -> bool:
        """Return whether everyone whom `other` can reach is within this reach too."""
        if other.test or self.test:
            return other.test
        if set(other.countries or default_countries) - set(self.countries or default_countries):
            return False
        if self.only_to is None:
            return True
        return other.only_to is not None and set(other.only_to) <= set(self.only_to)


UNRESTRICTED = Reach()


class Message(Struct, frozen=True, omit_defaults=True, gc=False):
    v: Literal[1, 2]
    """2 with `test` or `only_to`, so that a reader that would ignore them refuses the record."""
    id: MessageId
    caller: str
    channel: Channel
    lane: Lane
    kind: RecipientKind
    to: str
    content: Content
    expires_at: Time
    app: str = DEFAULT_APP
    ordering_key: str | None = None
    keep_content: bool = False
    carrier: Carrier | None = None
    fallback: tuple[FallbackChannel, ...] = ()
    leg_ends_at: Time | None = None
    """When this channel is given up, so that the fallback has time left."""
    send_at: Time | None = None
    template: str | None = None
    campaign: str | None = None
    trace: str | None = None
    """A W3C `traceparent`, if this message is being traced."""
    test: bool = False
    """Whether a test key sent it. Every delivery of such a message takes `TEST_ROUTE`."""
    only_to: tuple[str, ...] | None = None
    """The only addresses that its key may reach."""
    category: str | None = None
    earlier_channels: tuple[Channel, ...] = ()
    """The channels that it fell back from. Kept only with a category, for its preferences."""
    countries: tuple[str, ...] | None = None
    """Where its key's texts may go, in place of the countries in the settings."""
    shared: bool = False
    """Whether it may travel in a shared record, which decides the log key of all its copies."""
    digest: DigestPart | None = None
    """Set if it is to wait for a digest."""

    @property
    def deadline(self) -> float:
        """Return the latest time to start a send: this channel's time limit, or else the expiry."""
        return self.leg_ends_at or self.expires_at

    def starting(self, now: float) -> "Message":
        """Return the message with a channel deadline: half its TTL, if a fallback follows."""
        halfway = (min(now, self.expires_at) + self.expires_at) / 2
        return replace(self, leg_ends_at=halfway if self.fallback else None)

    def fallen_back(self, now: float) -> "Message":
        """Return the message on its next fallback channel."""
        leg, *rest = self.fallback
        return replace(
            self,
            channel=leg.channel,
            content=leg.content,
            fallback=tuple(rest),
            ordering_key=None,
            earlier_channels=(*self.earlier_channels, self.channel) if self.category else (),
        ).starting(now)

    def order_key(self) -> bytes | None:
        """The log key of all messages that must keep their order with this one."""
        if self.ordering_key is None:
            return None
        parts = (self.caller, self.app, self.channel, self.kind, self.to, self.ordering_key)
        return "\0".join(parts).encode()

    def log_key(self) -> bytes:
        return self.order_key() or (ids.marker_bucket(self.id) if self.shared else self.id).encode()

    def delivery_to(
        self, route: str, address: str, siblings: int = 1, resolved_at: float = 0.0
    ) -> "Delivery":
        if self.test:
            route = TEST_ROUTE
        delivery_id = ids.delivery_id(self.id, self.channel, address, generation=0)
        if not resolved_at:  # Passing it would write the default out in every record.
            return Delivery(1, delivery_id, self, route, address, siblings)
        rounded = round(resolved_at, 1)
        return Delivery(1, delivery_id, self, route, address, siblings, resolved_at=rounded)


class Delivery(Struct, frozen=True, omit_defaults=True, gc=False):
    v: Literal[1]
    id: DeliveryId
    message: Message
    route: str
    """A push provider, or a channel whose vendor is chosen at sending."""
    address: str
    siblings: Count = 1
    """How many deliveries the message has on this channel, this one included."""
    generation: Count = 0
    attempts: Count = 0
    """Vendor calls made before this copy was written."""
    not_before: Time = 0.0
    last_provider: str | None = None
    ruled_out: tuple[str, ...] = ()
    """Providers that have said they cannot carry it."""
    kept_from: tuple[tuple[str, Time], ...] = ()
    """Providers that asked not to get it again before a time. Others may have it meanwhile."""
    resolved_at: Time = 0.0
    """When the address was read from its user's devices or profile. 0 once it has waited."""

    def waits_at(self, now: float) -> dict[str, float]:
        """Return the providers that must not get this delivery yet, each with until when."""
        return {provider: until for provider, until in self.kept_from if until > now}

    def log_key(self) -> bytes:
        """Return the record key. Copies share it, so they all reach the same process."""
        message = self.message
        return message.log_key() if message.shared else message.order_key() or b"%x" % self.id
