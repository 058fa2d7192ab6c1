"""Attachments, bounces and the suppression list, for both clients. No I/O."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from pabal.client.calls import Api, Plan
from pabal.client.operations import _path
from pabal.client.results import read


@dataclass(frozen=True, slots=True)
class SuppressedAddress:
    """An address that gets no email from `app`, or from any app if that is None."""

    id: str
    app: str | None
    email: str | None
    """None once its user has been erased."""
    reason: str
    code: str | None
    source: str
    created_at: datetime


@dataclass(frozen=True, slots=True)
class SuppressionPage:
    items: list[SuppressedAddress]
    next: str | None


def upload_attachment(api: Api, content: bytes, *, app: str | None = None) -> Plan[str]:
    """Store a file, and return the `id` by which attachments may name it for a day."""
    return str((yield from api.call("POST", _path("attachments", app=app), content))["id"])


def report_bounce(
    api: Api,
    email: str,
    type: Literal["bounce", "soft_bounce", "complaint"] = "bounce",
    *,
    message_id: str | None = None,
    code: str | None = None,
    app: str | None = None,
) -> Plan[None]:
    """Report a bounce or a complaint. A hard one suppresses the address for this app."""
    body = {"type": type, "email": email, "message_id": message_id, "code": code, "app": app}
    yield from api.call("POST", _path("bounces"), body)


def suppressions(
    api: Api,
    cursor: str | None = None,
    *,
    email: str | None = None,
    app: str | None = None,
    limit: int | None = None,
) -> Plan[SuppressionPage]:
    """Return a page of the suppression list, newest first. Needs an admin key."""
    path = _path("suppressions", cursor=cursor, email=email, app=app, limit=limit)
    return read(SuppressionPage, (yield from api.call("GET", path)))


def add_suppression(api: Api, email: str, *, app: str | None = None) -> Plan[SuppressedAddress]:
    """Stop email to an address from one app, or by default from all. Needs an admin key."""
    answer = yield from api.call("POST", _path("suppressions"), {"email": email, "app": app})
    return read(SuppressedAddress, answer)


def delete_suppression(api: Api, suppression_id: str) -> Plan[None]:
    """Remove an entry from the suppression list. Needs an admin key."""
    yield from api.call("DELETE", _path("suppressions", suppression_id))
