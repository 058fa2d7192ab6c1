"""Judges a request as a whole, before anything is enqueued. No I/O."""

from collections.abc import Sequence
from typing import NamedTuple, TypeVar, cast

import msgspec

from pabal.api.schemas import MAX_RECIPIENTS, DeviceRequest, MessageRequest, Recipient
from pabal.domain.messages import Content, DeviceKind, InvalidField, Lane, RecipientKind
from pabal.providers.registry import PROVIDER_TYPES
from pabal.settings import Settings

MAX_CONTENT_BYTES = 32 * 1024
MAX_OVERRIDE_DEPTH = 16
Kind = TypeVar("Kind", bound=str)


class Target(NamedTuple):
    kind: RecipientKind
    to: str
    route: str | None
    """None for a user, whose devices are looked up later."""


class ValidRequest(NamedTuple):
    request: MessageRequest
    lane: Lane
    content: Content
    targets: list[Target]


class Validator:
    """Raises `InvalidField`."""

    def __init__(self, settings: Settings) -> None:
        self._max_ttl = settings.topics.retention
        self._apps: dict[str, dict[DeviceKind, str]] = {}
        for name, kind, provider in settings.providers.values():
            self._apps.setdefault(provider.app, {})[kind] = name

    def batch(self, requests: Sequence[MessageRequest]) -> list[ValidRequest]:
        if (count := sum(len(request.to) for request in requests)) > MAX_RECIPIENTS:
            reason = f"has {count:,} recipients in all; the limit is {MAX_RECIPIENTS:,}"
            raise InvalidField("messages", reason, "too_many_recipients")
        valid = []
        try:
            for request in requests:
                valid.append(self.message(request))
        except InvalidField as error:
            raise _moved(error, f"messages[{len(valid)}]") from None
        return valid

    def message(self, request: MessageRequest) -> ValidRequest:
        if request.channel != "push" or not self._apps:
            raise InvalidField("channel", f"no provider sends {request.channel}", "no_provider")
        routes = self.routes(request.app)
        lane = _lane(request)
        if request.ttl and request.ttl > self._max_ttl:
            raise InvalidField("ttl", f"is over {self._max_ttl:,} s, the retention of the log")
        targets = []
        try:
            for recipient in request.to:
                targets.append(_target(recipient, routes))
        except InvalidField as error:
            raise _moved(error, f"to[{len(targets)}]") from None

        content = _content(request)
        kinds = {target.kind for target in targets}
        for kind in routes:
            if kind in kinds or "user" in kinds:
                PROVIDER_TYPES[kind].adapter.check_content(content)
        return ValidRequest(request, lane, content, targets)

    def device(self, request: DeviceRequest) -> tuple[DeviceKind, str]:
        self.routes(request.app)
        kind: DeviceKind
        kind, token = _only_one({"fcm": request.fcm, "apns": request.apns})
        return kind, _address(kind, token)

    def routes(self, app: str) -> dict[DeviceKind, str]:
        if app not in self._apps:
            raise InvalidField("app", f"no push provider serves the app {app!r}", "unknown_app")
        return self._apps[app]


def _lane(request: MessageRequest) -> Lane:
    if request.lane is None and len(request.to) > 1:
        raise InvalidField("lane", "is required with several recipients")
    if request.lane == "ad":
        reason = "advertisements need the recipient's consent, which cannot be recorded yet"
        raise InvalidField("lane", reason, "lane_closed")
    return request.lane or "realtime"


def _target(recipient: Recipient, routes: dict[DeviceKind, str]) -> Target:
    kind, to = _only_one(cast("dict[RecipientKind, str | None]", msgspec.structs.asdict(recipient)))
    if kind == "user":
        return Target(kind, to, None)
    if kind == "phone" or kind == "email":
        raise InvalidField(kind, "cannot receive a push")
    if kind not in routes:
        raise InvalidField(kind, f"the app has no {kind} provider", "no_provider")
    return Target(kind, _address(kind, to), routes[kind])


def _only_one(choices: dict[Kind, str | None]) -> tuple[Kind, str]:
    given = [(kind, value) for kind, value in choices.items() if value is not None]
    if len(given) != 1:
        raise InvalidField("", f"needs exactly one of {', '.join(choices)}")
    return given[0]


def _address(kind: DeviceKind, token: str) -> str:
    try:
        return PROVIDER_TYPES[kind].adapter.check_address(token)
    except ValueError as error:
        raise InvalidField(kind, str(error)) from None


def _content(request: MessageRequest) -> Content:
    """Bounds that hold whichever vendor reads it, so that every record fits in the log."""
    for name, override in (("fcm", request.fcm), ("apns", request.apns)):
        if override and _nests_deeper(override, MAX_OVERRIDE_DEPTH):
            raise InvalidField(name, f"is nested more than {MAX_OVERRIDE_DEPTH} deep")
    content = Content(
        request.title, request.body, request.data, request.collapse_key, request.fcm, request.apns
    )
    if len(msgspec.json.encode(content)) > MAX_CONTENT_BYTES:
        fields = msgspec.structs.asdict(content)
        largest = max(fields, key=lambda name: len(msgspec.json.encode(fields[name])))
        raise InvalidField(largest, "is far over the 4,096 bytes of a push", "payload_too_large")
    return content


def _nests_deeper(value: object, depth: int) -> bool:
    if not isinstance(value, dict | list):
        return False
    inner = value.values() if isinstance(value, dict) else value
    return depth == 0 or any(_nests_deeper(item, depth - 1) for item in inner)


def _moved(error: InvalidField, parent: str) -> InvalidField:
    return InvalidField(f"{parent}.{error.field}".rstrip("."), str(error), error.code)
