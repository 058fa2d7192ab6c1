"""The shapes of arguments. They are the API's own JSON, so plain dicts will do."""

from collections.abc import AsyncIterable, Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any, Literal, NotRequired, TypeAlias, TypedDict

Channel = Literal["push", "sms", "alimtalk", "email", "inbox"]
Lane = Literal["realtime", "bulk", "ad"]
Carrier = Literal["skt", "kt", "lgu"]
Variables: TypeAlias = Mapping[str, Any]


class Recipient(TypedDict, total=False):
    """One of `user`, `fcm`, `apns`, `webpush`, `phone` and `email`."""

    user: str
    fcm: str
    apns: str
    webpush: Mapping[str, Any]
    provider: str
    phone: str
    email: str
    carrier: Carrier
    variables: Variables
    locale: str
    time_zone: str


Recipients: TypeAlias = Iterable[Recipient] | AsyncIterable[Recipient]


class AttachedFile(TypedDict, total=False):
    """An email's attachment: a `filename`, and its `content` or the `id` of an upload."""

    filename: str
    content: bytes
    id: str
    content_type: str
    content_id: str


class Options(TypedDict, total=False):
    """What a message says, and how it is to be sent."""

    title: str | None
    body: str | None
    html: str | None
    image: str | None
    link: str | None
    template: str | None
    template_version: int | None
    variables: Variables | None
    data: Mapping[str, str] | None
    app: str
    ttl: int | None
    send_at: datetime | None
    fallback: Sequence[Channel]
    ordering_key: str | None
    reference: str | None
    collapse_key: str | None
    fcm: Mapping[str, Any] | None
    apns: Mapping[str, Any] | None
    keep_content: bool
    category: str | None
    reply_to: str | None
    attachments: Sequence[AttachedFile] | None


class MessageRequest(Options):
    channel: Channel
    lane: Lane
    to: Recipients


class ConsentRecord(TypedDict):
    to: Recipient
    channel: Channel
    ads: bool
    at: datetime
    night: NotRequired[bool]
    source: NotRequired[str | None]
    app: NotRequired[str]


class Filters(TypedDict, total=False):
    user: str
    app: str
    phone: str
    email: str
    reference: str
    status: str
    campaign: str
    caller: str
    since: datetime
    until: datetime


class Profile(TypedDict, total=False):
    phone: str | None
    email: str | None
    time_zone: str | None
    carrier: Carrier | None
    locale: str | None
    attributes: Mapping[str, str | float | bool | None] | None
    app: str


class Digest(TypedDict):
    """A user's messages within `window` seconds become one."""

    window: int


class Limit(TypedDict):
    """At most `count` messages to one recipient in any `per` seconds."""

    count: int
    per: int


class Token(TypedDict, total=False):
    """One of `fcm`, `apns` and `webpush`."""

    fcm: str
    apns: str
    webpush: Mapping[str, Any]
    provider: str
    app: str


class Button(TypedDict, total=False):
    """A button of an approved AlimTalk template. It needs a `name`."""

    name: str
    type: Literal["WL", "AL", "DS", "BK", "MD", "AC"]
    link: str
    pc_link: str
    ios_link: str
    android_link: str


class Texts(TypedDict, total=False):
    """A template's texts in one language."""

    title: str | None
    body: str | None
    html: str | None
    sms: str | None
    image: str | None
    link: str | None
    alimtalk: Mapping[str, str]
    alimtalk_body: str | None
    buttons: Sequence[Button]
    button_variables: Sequence[str]


class Wording(Texts, total=False):
    """`#{name}` stands for a variable, unless `syntax` is `liquid`."""

    syntax: Literal["liquid"] | None
    locales: Mapping[str, Texts]
    default_locale: str | None
    layout: str | None
    reply_to: str | None
    attachments: Sequence[AttachedFile]
    app: str
