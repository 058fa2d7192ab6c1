"""The JSON bodies of requests to send messages."""

from datetime import datetime
from typing import Annotated, Any

from msgspec import Meta

from pabal.attachments.rules import AttachmentRequests
from pabal.categories.fields import CategoryName
from pabal.channels.recipients import Party, ProviderName
from pabal.channels.registry import FALLBACKS
from pabal.domain.messages import DEFAULT_APP, Carrier, Channel, Lane
from pabal.infra.request_fields import Label, Locale, RequestBody
from pabal.templates.fields import TemplateName, Variables, Version

MAX_RECIPIENTS = 1000


class Recipient(Party, frozen=True):
    """Exactly one of `user`, `fcm`, `apns`, `webpush`, `phone` and `email`."""

    carrier: Annotated[Carrier, Meta(description="Of `phone`, if you know it.")] | None = None
    variables: Variables | None = None
    locale: Annotated[Locale, Meta(description="For a template; else the user's.")] | None = None
    time_zone: Annotated[Label, Meta(description="For a template; else the user's.")] | None = None
    provider: ProviderName | None = None


class MessageRequest(RequestBody, frozen=True):
    """One message for each recipient."""

    channel: Channel
    to: Annotated[list[Recipient], Meta(min_length=1, max_length=MAX_RECIPIENTS)]
    lane: (
        Annotated[Lane, Meta(description="May be left out, as `realtime`, for one recipient.")]
        | None
    ) = None
    app: Label = DEFAULT_APP
    title: Annotated[str, Meta(description="Also the subject of an email or an LMS.")] | None = None
    body: str | None = None
    html: str | None = None
    template: TemplateName | None = None
    template_version: Version | None = None
    variables: Annotated[Variables, Meta(description="For every recipient.")] | None = None
    data: dict[str, str] | None = None
    ttl: Annotated[int, Meta(ge=1, description="Seconds until no send may start.")] | None = None
    send_at: Annotated[datetime, Meta(tz=True, description="Up to 30 days ahead.")] | None = None
    fallback: Annotated[list[Channel], Meta(max_length=max(map(len, FALLBACKS.values())))] = []
    ordering_key: Label | None = None
    reference: Label | None = None
    collapse_key: str | None = None
    fcm: dict[str, Any] | None = None
    apns: dict[str, Any] | None = None
    keep_content: bool = False
    category: CategoryName | None = None
    reply_to: str | None = None
    attachments: AttachmentRequests | None = None
    image: Annotated[str, Meta(description="The HTTPS URL of a picture.")] | None = None
    link: Annotated[str, Meta(description="The URL that a tap opens.")] | None = None


class BatchRequest(RequestBody, frozen=True):
    """Up to 1,000 recipients in all."""

    messages: Annotated[list[MessageRequest], Meta(min_length=1, max_length=MAX_RECIPIENTS)]
