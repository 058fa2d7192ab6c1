"""Simulates the alert events of PagerDuty's Events API v2."""

from datetime import datetime
from typing import Annotated, Any, Literal
from uuid import uuid4

import msgspec
from msgspec import Meta, Struct, field, json

from pabal.simulator.alert_service import AlertServiceRules
from pabal.simulator.messages import JSON_TYPE, HttpRequest, HttpResponse
from pabal.simulator.vendor import CheckedPush, ConnectionState

ROUTING_KEY = "0000000000004000800000000000a1e7"

_MAX_EVENT_BYTES = 512 * 1024


class Payload(Struct, forbid_unknown_fields=True):
    summary: Annotated[str, Meta(pattern=r"\S", max_length=1024)]
    source: Annotated[str, Meta(pattern=r"\S")]
    severity: Literal["critical", "error", "warning", "info"]
    timestamp: datetime | None = None
    component: str | None = None
    group: str | None = None
    kind: str | None = field(name="class", default=None)
    custom_details: dict[str, Any] = {}


class Link(Struct, forbid_unknown_fields=True):
    href: Annotated[str, Meta(pattern="^https?://")]
    text: str | None = None


class Image(Struct, forbid_unknown_fields=True):
    src: Annotated[str, Meta(pattern="^https://")]
    href: str | None = None
    alt: str | None = None


class Event(Struct, forbid_unknown_fields=True):
    routing_key: str
    event_action: Literal["trigger", "acknowledge", "resolve"]
    dedup_key: Annotated[str, Meta(min_length=1, max_length=255)] | None = None
    payload: Payload | None = None
    client: str | None = None
    client_url: str | None = None
    links: list[Link] = []
    images: list[Image] = []

    def __post_init__(self) -> None:
        needed = "payload" if self.event_action == "trigger" else "dedup_key"
        if getattr(self, needed) is None:
            raise ValueError(f"'{needed}' is missing")


class Alert(Struct):
    dedup_key: str
    triggered: Event
    """The first event. Later triggers with the same key only raise the count."""
    opened_at: float
    count: int = 1
    closed_at: float | None = None


class PagerDutyRules(AlertServiceRules[Alert]):
    """In the record of requests, `token` is the event's `dedup_key`."""

    name = "pagerduty"
    throttle_reason = "Requests for this service are arriving too quickly"

    def read(self, request: HttpRequest, session: ConnectionState, now: float) -> CheckedPush:
        if (request.method, request.path) != ("POST", "/v2/enqueue"):
            return CheckedPush(self.refuse(request, 404, "No such operation", now))
        if len(request.body) > _MAX_EVENT_BYTES:
            return CheckedPush(self.refuse(request, 400, "The event is over 512 KB", now))
        try:
            event = json.decode(request.body, type=Event)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            return CheckedPush(self.refuse(request, 400, str(error), now))
        if self.revoked or event.routing_key != ROUTING_KEY:
            return CheckedPush(self.refuse(request, 400, "Invalid routing key", now))
        key = event.dedup_key or uuid4().hex
        body = json.encode({"status": "success", "message": "Event processed", "dedup_key": key})
        return CheckedPush(HttpResponse(202, (JSON_TYPE,), body), key)

    def process(self, request: HttpRequest, token: str | None, now: float) -> None:
        event = json.decode(request.body, type=Event)
        live = (alert for alert in self.alerts if alert.closed_at is None)
        alert = next((each for each in live if each.dedup_key == token), None)
        if alert and event.event_action == "resolve":
            alert.closed_at = now
        elif alert and event.event_action == "trigger":
            alert.count += 1
        elif token and event.event_action == "trigger":
            self.alerts.append(Alert(token, event, now))

    def refuse(
        self, request: HttpRequest, status: int, reason: str | None, now: float
    ) -> HttpResponse:
        errors = [reason] if reason else []
        body = {"status": "invalid event", "message": "Event object is invalid", "errors": errors}
        return HttpResponse(status, (JSON_TYPE,), json.encode(body), reason)
