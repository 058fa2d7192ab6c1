"""Simulates creating and closing alerts in Opsgenie, and in Jira Service Management."""

import re
from typing import Annotated, Literal
from urllib.parse import parse_qs, unquote
from uuid import uuid4

import msgspec
from msgspec import Meta, Struct, json

from pabal.simulator.alert_service import AlertServiceRules
from pabal.simulator.messages import JSON_TYPE, HttpRequest, HttpResponse
from pabal.simulator.vendor import CheckedPush, ConnectionState

API_KEY = "00000000-0000-4000-8000-00000000a1e7"
JSM_PREFIX = "/jsm/ops/integration"

_PATH = re.compile(rf"({JSM_PREFIX})?/v2/alerts(/(?P<identifier>[^/]+)/close)?")
_MAX_DETAILS = 8000
_Label = Annotated[str, Meta(max_length=50)]


class _Responder(Struct, forbid_unknown_fields=True):
    type: Literal["team", "user", "escalation", "schedule"]
    id: str | None = None
    name: str | None = None
    username: str | None = None


class _Action(Struct, forbid_unknown_fields=True, kw_only=True, rename="camel"):
    user: Annotated[str, Meta(max_length=100)] | None = None
    source: Annotated[str, Meta(max_length=100)] | None = None
    note: Annotated[str, Meta(max_length=25_000)] | None = None


class Creation(_Action, kw_only=True):
    message: Annotated[str, Meta(pattern=r"\S", max_length=130)]
    alias: Annotated[str, Meta(max_length=512)] | None = None
    description: Annotated[str, Meta(max_length=15_000)] = ""
    entity: Annotated[str, Meta(max_length=512)] | None = None
    priority: Literal["P1", "P2", "P3", "P4", "P5"] = "P3"
    tags: Annotated[list[_Label], Meta(max_length=20)] = []
    actions: Annotated[list[_Label], Meta(max_length=10)] = []
    details: dict[str, str] = {}
    responders: list[_Responder] = []
    visible_to: list[_Responder] = []

    def __post_init__(self) -> None:
        if sum(len(key) + len(value) for key, value in self.details.items()) > _MAX_DETAILS:
            raise ValueError(f"details are over {_MAX_DETAILS} characters")


class Alert(Struct):
    id: str
    alias: str
    created: Creation
    """The first request. Later ones for the same alias only raise the count."""
    opened_at: float
    count: int = 1
    closed_at: float | None = None


class OpsgenieRules(AlertServiceRules[Alert]):
    """In the record of requests, `token` is the alert's alias or identifier."""

    name = "opsgenie"
    throttle_reason = "You are making too many requests!"

    def read(self, request: HttpRequest, session: ConnectionState, now: float) -> CheckedPush:
        path = _PATH.fullmatch(request.path.partition("?")[0])
        if self.revoked or request.headers.get("authorization") != f"GenieKey {API_KEY}":
            return CheckedPush(self.refuse(request, 401, "Could not authenticate", now))
        if not path or request.method != "POST":
            return CheckedPush(self.refuse(request, 405 if path else 404, "No such operation", now))
        if not request.headers.get("content-type", "").startswith("application/json"):
            return CheckedPush(self.refuse(request, 415, "The body must be JSON", now))
        try:
            body = json.decode(request.body, type=_Action if path["identifier"] else Creation)
            _identifier_type(request)
        except msgspec.ValidationError as error:
            return CheckedPush(self.refuse(request, 422, f"Not processable: {error}", now))
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            return CheckedPush(self.refuse(request, 400, "The body is not valid JSON", now))
        token = body.alias if isinstance(body, Creation) else unquote(path["identifier"])
        return CheckedPush(_answer(202, None, result="Request will be processed"), token)

    def process(self, request: HttpRequest, token: str | None, now: float) -> None:
        is_create = not request.path.partition("?")[0].endswith("/close")
        field = "alias" if is_create else _identifier_type(request)
        live = (alert for alert in self.alerts if alert.closed_at is None)
        alert = next((each for each in live if getattr(each, field) == token), None)
        if alert and is_create:
            alert.count += 1
        elif alert:
            alert.closed_at = now
        elif is_create:
            alert_id, created = str(uuid4()), json.decode(request.body, type=Creation)
            self.alerts.append(Alert(alert_id, token or alert_id, created, now))

    def refuse(
        self, request: HttpRequest, status: int, reason: str | None, now: float
    ) -> HttpResponse:
        return _answer(status, reason, message=reason or "Something went wrong")


def _identifier_type(request: HttpRequest) -> str:
    given = parse_qs(request.path.partition("?")[2]).get("identifierType", ["id"])[0]
    kind: str = msgspec.convert(given, Literal["id", "alias"])
    return kind


def _answer(status: int, reason: str | None, **fields: str) -> HttpResponse:
    body = json.encode({**fields, "took": 0.001, "requestId": str(uuid4())})
    return HttpResponse(status, (JSON_TYPE,), body, reason)
