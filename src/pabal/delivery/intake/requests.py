"""The shapes of requests."""

from datetime import datetime
from typing import Annotated, Any

from msgspec import Meta, Struct, ValidationError

from pabal.domain.messages import DEFAULT_APP, Carrier, Channel, Lane
from pabal.infra import json_documents
from pabal.infra.field_errors import invalid_field, matching

MAX_RECIPIENTS = 1000

Label = Annotated[
    str,
    Meta(min_length=1, max_length=255),
    matching(r"^[^\x00-\x1f\x7f]*$(?!\n)", "text with no line break or control character"),
]
TemplateName = Annotated[
    str,
    Meta(max_length=100),
    matching(r"^\w[\w.-]*$(?!\n)", "a letter, digit or _, then letters, digits and . _ -"),
]
Version = Annotated[int, Meta(ge=1, le=1_000_000_000)]
# Checked after decoding, since the decoder's errors do not name a key of a map.
Value = Annotated[Any, Meta(extra_json_schema={"type": ["string", "number"]})]
Variables = Annotated[dict[str, Value], Meta(max_length=1000)]


def parameter(text: str, field: str, shape: Any = Label) -> Any:
    """Holds text from a path, query or header to the rules that it would meet in a body."""
    try:
        return json_documents.convert(text, shape, strict=False)
    except ValidationError as error:
        raise invalid_field(error, field) from None


class RequestBody(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    pass


class Party(RequestBody, frozen=True):
    """Exactly one of `user`, `fcm`, `apns`, `phone` and `email`."""

    user: Label | None = None
    fcm: str | None = None
    apns: str | None = None
    phone: str | None = None
    email: str | None = None


class Recipient(Party, frozen=True):
    """Exactly one of `user`, `fcm`, `apns`, `phone` and `email`."""

    carrier: Annotated[Carrier, Meta(description="Of `phone`, if you know it.")] | None = None
    variables: Variables | None = None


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
    fallback: Annotated[list[Channel], Meta(max_length=2)] = []
    ordering_key: Label | None = None
    reference: Label | None = None
    collapse_key: str | None = None
    fcm: dict[str, Any] | None = None
    apns: dict[str, Any] | None = None
    keep_content: bool = False


class BatchRequest(RequestBody, frozen=True):
    """Up to 1,000 recipients in all."""

    messages: Annotated[list[MessageRequest], Meta(min_length=1, max_length=MAX_RECIPIENTS)]


class DeviceRequest(RequestBody, frozen=True):
    """Exactly one of `fcm` and `apns`."""

    fcm: str | None = None
    apns: str | None = None
    app: Label = DEFAULT_APP
