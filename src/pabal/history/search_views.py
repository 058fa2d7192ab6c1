"""Searches of history as the API reads them, and their results as it shows them."""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from contextlib import suppress
from typing import Annotated, Any

from msgspec import Meta, Struct
from msgspec.structs import replace

from pabal.channels.recipients import RecipientParser
from pabal.domain import ids
from pabal.domain.events import Status
from pabal.domain.masking import masked
from pabal.domain.messages import InvalidField, Time
from pabal.framework.http.endpoints import Call
from pabal.history.search import MessageSearch
from pabal.history.timeline import Timeline
from pabal.infra.csv_export import as_text
from pabal.infra.request_fields import AwareDatetime, Parameter, parameter
from pabal.keys.auth import require_app
from pabal.keys.store import ApiKey

PageSize = Annotated[int, Meta(ge=1, le=1000)]
CONDITIONS: dict[str, Parameter | str] = {
    "user": "Sent to this user, of any app unless `app` is given.",
    "app": "Only with `user`.",
    "phone": "In any usual spelling. For `admin` and `read`, also users' texts that went to it.",
    "email": "In any letter case. For `admin` and `read`, also users' mail that went to it.",
    "reference": "As given when it was sent.",
    "status": Parameter(Status, "The message's status now."),
    "campaign": "A campaign's id.",
    "caller": "The name of the key that sent it. Only `admin` and `read` find others'.",
    "since": Parameter(
        AwareDatetime, "Accepted at or after this time: RFC 3339, or seconds since the epoch."
    ),
    "until": Parameter(AwareDatetime, "Accepted before this time."),
}
PAGING: dict[str, Parameter | str] = {
    "cursor": "The `next` of the page before.",
    "limit": Parameter(PageSize, "1 to 1,000; 50 by default."),
}

COLUMNS = (
    *("id", "accepted_at", "status", "final", "reason", "caller", "app", "channel", "lane"),
    *("reference", "template", "campaign", "send_at", "expires_at"),
)
HEADINGS = (*COLUMNS, "to_kind", "to", "attempts", "provider", "vendor_code", "vendor_id")


class Page(Struct):
    """A page of messages, newest first. There are more as long as there is a `next`."""

    items: list[Timeline]
    next: str | None


def search_of(call: Call, recipients: RecipientParser) -> MessageSearch:
    """Parse a request's search conditions, and limit them to the messages that its key may read.

    An empty parameter is ignored. An unknown one is refused, since ignoring it would find too much.
    """
    query = call.request.query_params
    for name in query.keys() - CONDITIONS.keys() - PAGING.keys():
        raise InvalidField(name, f"is not one of {', '.join(CONDITIONS)}")
    given: dict[str, Any] = {
        name: _condition(name, query[name], recipients) for name in CONDITIONS if query.get(name)
    }
    if "app" in given and "user" not in given:
        raise InvalidField("app", "needs a `user`")
    key = call.key
    if "app" in given:
        require_app(key, given["app"])
    if not key.reads_other_callers and given.setdefault("caller", call.key.name) != call.key.name:
        raise InvalidField("caller", "only an `admin` or `read` key reads other callers' messages")
    return MessageSearch(**given, apps=key.apps, through_profiles=key.reads_other_callers)


def _condition(name: str, text: str, recipients: RecipientParser) -> object:
    if name in ("phone", "email"):
        text = _as_before_export(text)
    match name:
        case "phone":  # A + that was not escaped in the URL arrives as a space.
            with suppress(InvalidField):
                return recipients.address("phone", f"+{text[1:]}" if text[0] == " " else text)
            return recipients.address("phone", text)
        case "email":
            return recipients.address("email", text)
        case "status":
            return parameter(text, name, Status)
        case "since" | "until":
            return time_parameter(text, name)
    return parameter(text, name)


def _as_before_export(cell: str) -> str:
    """Remove the apostrophe that an export puts before a cell which looks like a formula."""
    original = cell[1:]
    # A + that was not escaped in the URL arrives as a space.
    is_escaped = cell.startswith("' ") or (original and as_text(original) == cell)
    return original if is_escaped else cell


def time_parameter(text: str, field: str) -> float:
    with suppress(InvalidField):
        return float(parameter(text, field, Time))
    with suppress(InvalidField):
        day, offset = text[:11], text[11:].replace(" ", "+")
        when = parameter(day + offset, field, AwareDatetime)
        return float(parameter(when.timestamp(), field, Time))
    raise InvalidField(field, "must be like 2030-01-31T09:00:00+09:00, or seconds since 1970")


def cursor_after(message_id: str) -> str:
    return urlsafe_b64encode(bytes.fromhex(message_id)).decode().rstrip("=")


def id_of_cursor(cursor: str) -> str:
    with suppress(ValueError):
        message_id = urlsafe_b64decode(f"{cursor}==").hex()
        if ids.is_message_id(message_id):
            return message_id
    raise InvalidField("cursor", "is not the `next` of an earlier page")


def as_seen_by(key: ApiKey, message: Timeline) -> Timeline:
    """Return the timeline, with phone numbers and emails masked unless the key is an admin's.

    Only an admin sees the content of another caller's message, which may hold a login code.
    """
    if key.is_admin:
        return message
    to = {kind: masked(to) if kind in ("phone", "email") else to for kind, to in message.to.items()}
    return replace(message, to=to, content=message.content if message.caller == key.name else None)


def export_row(message: Timeline) -> list[object]:
    """Return a message's CSV row. The vendor columns describe its latest attempt and receipt."""
    [(kind, to)] = message.to.items()
    calls = [(attempt, each.receipt) for each in message.deliveries for attempt in each.attempts]
    vendor: tuple[str | None, ...] = None, None, None
    if calls:
        last, receipt = max(calls, key=lambda call: call[0].at)
        vendor = last.provider, (receipt or last).code, last.vendor_id
    return [*(getattr(message, name) for name in COLUMNS), kind, to, len(calls), *vendor]
