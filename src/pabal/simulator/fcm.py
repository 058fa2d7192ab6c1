"""Simulates the HTTP v1 API of Firebase Cloud Messaging (FCM)."""

import itertools
import re
from typing import Any

import msgspec
from msgspec import json

from pabal.simulator.credentials import PROJECT_ID, PROJECT_NUMBER, Credentials
from pabal.simulator.fcm_schema import ViolationError, read_send_request
from pabal.simulator.messages import JSON_TYPE, MAX_BODY, HttpRequest, HttpResponse
from pabal.simulator.oauth import TokenIssuer
from pabal.simulator.vendor import CheckedPush, ConnectionState, PushVendorRules

MAX_TTL = 2_419_200
MAX_SIZE = 4096
MAX_TOPIC_SIZE = 2048

_SEND_PATH = re.compile(r"/v1/projects/([^/]+)/messages:send(\?.*)?")
_TOKEN = re.compile(r"[!-~]{1,4096}")
_TOPIC = re.compile(r"[a-zA-Z0-9_.~%-]+")
_WEBPUSH_HEADERS = {
    "ttl": re.compile("[0-9]+"),
    "urgency": re.compile("very-low|low|normal|high"),
    "topic": re.compile("[A-Za-z0-9_-]{1,32}"),
}
"""As RFC 8030 defines them."""
_TARGETS = frozenset({"token", "fid", "topic", "condition"})
_NOT_FOUND = HttpResponse(
    404,
    (("content-type", "text/html; charset=UTF-8"),),
    b"<!DOCTYPE html><title>Error 404 (Not Found)!!1</title><p>The requested URL was not found.",
)
_STATUSES = {
    400: ("INVALID_ARGUMENT", "Request contains an invalid argument."),
    401: (
        "UNAUTHENTICATED",
        "Request had invalid authentication credentials. Expected OAuth 2 access token, "
        "login cookie or other valid authentication credential.",
    ),
    403: ("PERMISSION_DENIED", "The caller does not have permission"),
    404: ("NOT_FOUND", "Requested entity was not found."),
    429: ("RESOURCE_EXHAUSTED", "Resource has been exhausted (e.g. check quota)."),
    500: ("INTERNAL", "Internal error encountered."),
    501: ("UNIMPLEMENTED", "Operation is not implemented, or supported, or enabled."),
    503: ("UNAVAILABLE", "The service is currently unavailable."),
    504: ("DEADLINE_EXCEEDED", "Deadline expired before operation could complete."),
}


class FcmRules(PushVendorRules):
    name = "fcm"
    protocols = ("h2", "http/1.1")
    stream_limit = 100
    throttle_reason = "QUOTA_EXCEEDED"
    overrun_goaway = b"exceeded_max_concurrent_streams"
    token_path = "/token"

    def __init__(self, credentials: Credentials) -> None:
        super().__init__()
        self.issuer = TokenIssuer(credentials.service_account_key)
        self._numbers = itertools.count(1)

    def read(self, request: HttpRequest, session: ConnectionState, now: float) -> CheckedPush:
        try:
            document = json.decode(request.body)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            document = None
        token = _device_token(document)
        refusal = self._check_caller(request, now) or _check_body(request, document)
        if refusal is None and token in self.dead_tokens:
            refusal = _error(404, "UNREGISTERED")
        return CheckedPush(refusal or self._accept(now), token)

    def refuse(
        self, request: HttpRequest, status: int, reason: str | None, now: float
    ) -> HttpResponse:
        return self._accept(now) if status == 200 else _error(status, reason)

    def exchange_token(self, request: HttpRequest, now: float, life: int) -> HttpResponse:
        return self.issuer.exchange(request, now, life)

    def expire_credentials(self, now: float) -> None:
        self.issuer.expire_all(now)

    def _check_caller(self, request: HttpRequest, now: float) -> HttpResponse | None:
        route = _SEND_PATH.fullmatch(request.path)
        if route is None or request.method != "POST":
            return _NOT_FOUND
        scheme, _, access_token = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not self.issuer.accepts(access_token, now):
            return _error(401, None)
        if route[1] not in (PROJECT_ID, PROJECT_NUMBER):
            message = (
                "Permission 'cloudmessaging.messages.create' denied on resource "
                f"'//cloudresourcemanager.googleapis.com/projects/{route[1]}' "
                "(or it may not exist)."
            )
            return _error(403, None, message)
        return None

    def _accept(self, now: float) -> HttpResponse:
        name = f"projects/{PROJECT_ID}/messages/0:{int(now * 1e6)}%{next(self._numbers):016x}"
        return HttpResponse(200, (JSON_TYPE,), json.encode({"name": name}))


def _device_token(document: Any) -> str | None:
    try:
        token = document["message"].get("token") or document["message"].get("fid")
    except (TypeError, KeyError, AttributeError):
        return None
    return token if isinstance(token, str) else None


def _check_body(request: HttpRequest, document: Any) -> HttpResponse | None:
    if len(request.body) >= MAX_BODY:
        return _error(400, "INVALID_ARGUMENT", "Message is too big")
    if not isinstance(document, dict) or "json" not in request.headers.get("content-type", ""):
        return _error(400, None, "Invalid JSON payload received.")
    # The gateway's complaints about shape carry no FCM error code; FCM's own do.
    code = None
    try:
        message = read_send_request(document).get("message", {})
        code = "INVALID_ARGUMENT"
        _check_target(message)
        _check_android(message)
        _check_webpush(message)
        _check_content(message)
    except ViolationError as violation:
        return _error(400, code, violation.description, violation.field)
    return None


def _check_target(message: dict[str, Any]) -> None:
    targets = _TARGETS.intersection(message)
    if len(targets) != 1:
        problem = "has more than one target" if targets else "is not set"
        raise ViolationError("message", f"Recipient of the message {problem}.")
    (target,) = targets
    if target in ("token", "fid") and not _TOKEN.fullmatch(message[target]):
        raise ViolationError(
            f"message.{target}", "The registration token is not a valid FCM registration token"
        )
    if target == "topic" and not _TOPIC.fullmatch(message[target]):
        raise ViolationError("message.topic", "Topic name is invalid.")


def _check_android(message: dict[str, Any]) -> None:
    if "android" not in message:
        return
    if "android_v2" in message:
        raise ViolationError("message.android_v2", "Only one of android and android_v2 may be set.")
    if not 0 <= message["android"].get("ttl", 0) < MAX_TTL + 1:
        raise ViolationError("message.android.ttl", f"TTL must be from 0 to {MAX_TTL} seconds.")


def _check_webpush(message: dict[str, Any]) -> None:
    for name, value in message.get("webpush", {}).get("headers", {}).items():
        if (form := _WEBPUSH_HEADERS.get(name.lower())) and not form.fullmatch(value):
            raise ViolationError("message.webpush.headers", f"Invalid {name} header.")
        if name.lower() == "ttl" and float(value) > MAX_TTL:
            reason = f"TTL must be from 0 to {MAX_TTL} seconds."
            raise ViolationError("message.webpush.headers", reason)


def _check_content(message: dict[str, Any]) -> None:
    android = message.get("android", {})
    data = android.get("data") or message.get("data", {})
    for key in data:
        if key in ("from", "message_type") or key.startswith(("google", "gcm")):
            raise ViolationError("message.data", f"Invalid data payload key: {key}")
    notification = message.get("notification", {}) | android.get("notification", {})
    text = "".join([f"{key}{value}" for key, value in (*data.items(), *notification.items())])
    limit = MAX_TOPIC_SIZE if "topic" in message or "condition" in message else MAX_SIZE
    if len(text.encode()) > limit:
        raise ViolationError("message", "Android message is too big")
    if len(json.encode(message.get("apns", {}).get("payload"))) > MAX_SIZE:
        raise ViolationError("message.apns.payload", "APNs message is too big")


def _error(
    status: int, code: str | None, message: str | None = None, field: str | None = None
) -> HttpResponse:
    name, usual_message = _STATUSES.get(status, ("UNKNOWN", "Unknown error."))
    error: dict[str, Any] = {"code": status, "message": message or usual_message, "status": name}
    details: list[dict[str, Any]] = []
    if code is not None:
        kind = "type.googleapis.com/google.firebase.fcm.v1.FcmError"
        details.append({"@type": kind, "errorCode": code})
    if field is not None:
        kind = "type.googleapis.com/google.rpc.BadRequest"
        details.append(
            {"@type": kind, "fieldViolations": [{"field": field, "description": message}]}
        )
    if details:
        error["details"] = details
    return HttpResponse(status, (JSON_TYPE,), json.encode({"error": error}), code or name)
