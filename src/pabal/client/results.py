"""What the platform answers. Fields that a later release adds are ignored."""

from collections.abc import Callable
from dataclasses import dataclass, field, is_dataclass
from datetime import datetime
from functools import cache
from types import UnionType
from typing import Any, TypeVar, cast, get_args, get_origin, get_type_hints

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Attempt:
    """One call to a vendor."""

    at: datetime
    provider: str | None
    outcome: str
    code: str | None
    vendor_id: str | None
    duration_ms: int | None


@dataclass(frozen=True, slots=True)
class Receipt:
    """A vendor's report of a delivery's final result."""

    at: datetime
    code: str | None
    carrier: str | None


@dataclass(frozen=True, slots=True)
class Delivery:
    """The attempts to send a message to one address, and their result."""

    channel: str
    provider: str | None
    address: str | None
    status: str
    final: bool
    reason: str | None
    attempts: list[Attempt]
    receipt: Receipt | None


@dataclass(frozen=True, slots=True)
class SkippedFallback:
    """A fallback channel that cannot carry the message, because of one field."""

    channel: str
    field: str
    detail: str


@dataclass(frozen=True, slots=True)
class MessageStatus:
    """A message's status. `final` means it will not change; `reason` explains a failure."""

    id: str
    status: str
    final: bool
    reason: str | None
    reference: str | None


@dataclass(frozen=True, slots=True)
class Message(MessageStatus):
    caller: str
    app: str
    channel: str
    lane: str
    to: dict[str, str]
    template: str | None
    category: str | None
    campaign: str | None
    accepted_at: datetime
    send_at: datetime | None
    expires_at: datetime
    content: dict[str, Any] | None
    deliveries: list[Delivery]
    skipped_fallbacks: list[SkippedFallback] = field(default_factory=list)
    digest: str | None = None
    """The id of the digest that was sent in its place."""
    opened_at: datetime | None = None


@dataclass(frozen=True, slots=True)
class MessagePage:
    items: list[Message]
    next: str | None


@dataclass(frozen=True, slots=True)
class CategoryLimit:
    """At most `count` messages to one recipient in any `per` seconds."""

    count: int
    per: int


@dataclass(frozen=True, slots=True)
class CategoryDigest:
    window: int


@dataclass(frozen=True, slots=True)
class Category:
    """A kind of message in one app. Users can turn an `optional` one off."""

    app: str
    name: str
    optional: bool
    limit: CategoryLimit | None
    digest: CategoryDigest | None = None


@dataclass(frozen=True, slots=True)
class User:
    phone: str | None
    email: str | None
    time_zone: str | None
    carrier: str | None
    locale: str | None = None
    attributes: dict[str, Any] = field(default_factory=dict, hash=False)


@dataclass(frozen=True, slots=True)
class Device:
    kind: str
    token: str
    """Masked."""
    registered_at: datetime
    suspended_for: str | None
    provider: str | None = None


@dataclass(frozen=True, slots=True)
class Consent:
    channel: str
    ads: bool
    night: bool
    at: datetime
    source: str


@dataclass(frozen=True, slots=True)
class ConsentChange:
    """`app`, `channel` and `to` are None if the platform knows only a digest of the recipient."""

    cursor: str
    app: str | None
    channel: str | None
    to: dict[str, str] | None
    ads: bool
    night: bool
    at: datetime
    source: str
    recorded_by: str | None
    recorded_at: datetime


@dataclass(frozen=True, slots=True)
class ConsentFeedPage:
    items: list[ConsentChange]
    """Oldest first. Empty when there is nothing new."""
    next: str
    """The cursor for the next call, now or later."""


@dataclass(frozen=True, slots=True)
class Imported:
    received: int
    applied: int
    """The rest were older than what is in force, or repeats."""


@dataclass(frozen=True, slots=True)
class Template:
    name: str
    version: int
    title: str | None
    body: str | None
    html: str | None
    sms: str | None
    alimtalk: dict[str, str]
    variables: list[str]
    created_by: str
    created_at: datetime
    button_variables: list[str] = field(default_factory=list)
    app: str = "default"
    syntax: str | None = None
    image: str | None = None
    link: str | None = None
    alimtalk_body: str | None = None
    buttons: list[dict[str, str]] = field(default_factory=list)
    locales: dict[str, dict[str, Any]] = field(default_factory=dict)
    default_locale: str | None = None
    layout: str | None = None
    archived_at: datetime | None = None
    reply_to: str | None = None
    attachments: list[dict[str, str]] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class Preview:
    title: str | None
    body: str | None
    channels: dict[str, dict[str, Any]]


@dataclass(frozen=True, slots=True)
class UsageLine:
    """What one caller sent on one channel through one provider."""

    caller: str
    channel: str
    provider: str
    count: int
    unanswered: int
    lms: int
    segments: int
    cost: float


@dataclass(frozen=True, slots=True)
class MonthlyBudget:
    """A caller's ceiling, and what it has spent this month."""

    caller: str
    budget: float
    spent: float


@dataclass(frozen=True, slots=True)
class Usage:
    """A calendar month's usage, with the sums of `count` and `cost`."""

    month: str
    time_zone: str
    count: int
    cost: float
    items: list[UsageLine]
    budgets: list[MonthlyBudget]


@dataclass(frozen=True, slots=True)
class CallerLane:
    """A caller's traffic in one lane. Times are in seconds; `sent` covers the last minute."""

    lane: str
    backlog: int
    oldest_age: float
    sent: int
    p50: float | None
    p99: float | None


@dataclass(frozen=True, slots=True)
class Caller:
    name: str
    share: int
    lanes: list[CallerLane]


@dataclass(frozen=True, slots=True)
class RequestError:
    """The error that the API would have answered with."""

    status: int
    code: str
    detail: str
    field: str | None


@dataclass(frozen=True, slots=True)
class RefusedRequest:
    """A record of a caller's Kafka topic that became a dead letter."""

    error: RequestError
    reference: str | None
    idempotency_key: str | None
    topic: str
    partition: int
    offset: int
    died_at: datetime


@dataclass(frozen=True, slots=True)
class RefusedRequestPage:
    items: list[RefusedRequest]
    next: str | None


@dataclass(frozen=True, slots=True)
class InboxEntry:
    """One message in a user's inbox. Its `id` is the message's."""

    id: str
    title: str | None
    body: str | None
    image: str | None
    link: str | None
    data: dict[str, str]
    category: str | None
    created_at: datetime
    read: bool
    read_at: datetime | None
    archived: bool


@dataclass(frozen=True, slots=True)
class InboxPage:
    items: list[InboxEntry]
    unread: int
    next: str | None


@dataclass(frozen=True, slots=True)
class UserToken:
    token: str = field(repr=False)
    expires_at: datetime


def read(shape: type[T], document: object) -> T:
    """Convert parsed JSON to the type `shape`. A missing field becomes None, or an empty list."""
    return cast(T, _reader(cast(Any, shape))(document))


@cache
def _reader(shape: Any) -> Callable[[Any], Any]:
    if shape is datetime:
        return datetime.fromisoformat
    if isinstance(shape, UnionType):
        present = _reader(get_args(shape)[0])
        return lambda value: None if value is None else present(value)
    if get_origin(shape) is list:
        item = _reader(get_args(shape)[0])
        return lambda values: list(map(item, values or ()))
    if isinstance(shape, type) and is_dataclass(shape):
        readers = {name: _reader(hint) for name, hint in get_type_hints(shape).items()}
        return lambda given: shape(*(reader(given.get(name)) for name, reader in readers.items()))
    return lambda value: value
