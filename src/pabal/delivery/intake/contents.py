"""Renders a request's content for each of its channels, within the log's size limits."""

from collections.abc import Mapping

from msgspec.json import encode
from msgspec.structs import asdict, replace

from pabal.channels.ads import AdWording
from pabal.channels.registry import CHANNELS
from pabal.delivery.intake.requests import MessageRequest
from pabal.domain.messages import Channel, Content, InvalidField
from pabal.templates.cache import TemplateRef
from pabal.templates.checks import not_a_layout
from pabal.templates.placeholders import LONGEST_TEXT, filled_json, variables_in
from pabal.templates.rendering import TemplateDraft
from pabal.templates.rules import TemplateContent

MAX_CONTENT_BYTES = 256 * 1024
MAX_OVERRIDE_DEPTH = 16

_TEXTS = "title", "body", "html"
_URLS = "image", "link"
_FIELDS = {name: (*each.options, *each.own_texts) for name, each in CHANNELS.items()}
_ONLY_FOR = {
    field: [name for name in CHANNELS if field in _FIELDS[name]]
    for fields in _FIELDS.values()
    for field in fields
}
"""The channels that take each of the request's channel-specific fields."""
_NOT_FOR = {name: [field for field in _ONLY_FOR if field not in _FIELDS[name]] for name in CHANNELS}


def texts_of(
    request: MessageRequest, templates: Mapping[TemplateRef, TemplateContent]
) -> TemplateContent:
    """Return the request's own texts or its template's, with variables not yet filled in.

    Raises `InvalidField`, also for a field that the channel would silently drop.
    """
    for field in _NOT_FOR[request.channel]:
        if getattr(request, field) is not None and set(request.fallback).isdisjoint(
            _ONLY_FOR[field]
        ):
            raise InvalidField(field, f"is only for {' and '.join(_ONLY_FOR[field])}")
    if request.fcm or request.apns:
        check_overrides(request)
    if request.template is None:
        if request.template_version is not None:
            raise InvalidField("template", "is required with template_version")
        for field in _TEXTS:
            if len(getattr(request, field) or "") > LONGEST_TEXT:
                reason = f"is over {LONGEST_TEXT:,} characters"
                raise InvalidField(field, reason, "payload_too_large")
        return TemplateContent(request.title, request.body, request.html)
    for field in _TEXTS:
        if getattr(request, field) is not None:
            raise InvalidField(field, "cannot be given with a template")
    if texts := templates.get((request.template, request.template_version, request.app)):
        if texts.layout and not texts.layout_content:
            raise not_a_layout("template")
        return texts
    reason = "there is no such template or version, or it is archived"
    raise InvalidField("template", reason, "unknown_template")


def urls_of(request: MessageRequest) -> dict[str, str]:
    """Return the request's own `image` and `link`, which take the place of a template's."""
    return {field: url for field in _URLS if (url := getattr(request, field)) is not None}


def variables_of(
    request: MessageRequest, templates: Mapping[TemplateRef, TemplateContent]
) -> list[str]:
    """Return the names of the variables that a request uses, each once."""
    in_texts = texts_of(request, templates).variables()
    elsewhere = variables_in([_options(request, request.channel), urls_of(request)])
    return list(dict.fromkeys([*in_texts, *elsewhere]))


def content_of(
    request: MessageRequest,
    draft: TemplateDraft,
    channel: Channel,
    ads: AdWording,
) -> tuple[Content, int]:
    """Return one channel's content, labelled if it is an advertisement, and its size in bytes."""
    content, values = CHANNELS[channel].render(draft), draft.variables
    if options := _options(request, channel):
        content = replace(content, **(options if values is None else filled_json(options, values)))
    if request.lane == "ad":
        content = CHANNELS[channel].label_ad(content, ads)
    if (size := len(encode(content))) > MAX_CONTENT_BYTES:
        fields = asdict(content)
        largest = max(fields, key=lambda name: len(encode(fields[name])))
        reason = f"takes the content to {size:,} bytes; no channel takes over {MAX_CONTENT_BYTES:,}"
        raise InvalidField(largest, reason, "payload_too_large")
    return content, size


def _options(request: MessageRequest, channel: Channel) -> dict[str, object]:
    """Return the channel's options that the request gives, such as a push's `data`."""
    names = CHANNELS[channel].options
    return {name: value for name in names if (value := getattr(request, name)) is not None}


def check_overrides(request: MessageRequest) -> None:
    """Raise `InvalidField` for a vendor override that is nested too deeply to encode safely."""
    for field, override in (("fcm", request.fcm), ("apns", request.apns)):
        if override and nests_deeper(override, MAX_OVERRIDE_DEPTH):
            raise InvalidField(field, f"is nested more than {MAX_OVERRIDE_DEPTH} deep")


def nests_deeper(value: object, depth: int) -> bool:
    """Return whether JSON has lists or objects more than `depth` levels deep."""
    if not isinstance(value, dict | list):
        return False
    inner = value.values() if isinstance(value, dict) else value
    return depth == 0 or any(nests_deeper(item, depth - 1) for item in inner)
