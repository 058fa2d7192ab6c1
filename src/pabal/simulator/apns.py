"""Simulates the Apple Push Notification service (APNs), with token authentication."""

import itertools
import re
import uuid

import jwt
from msgspec import json

from pabal.simulator.credentials import BUNDLE_ID, KEY_ID, TEAM_ID, Credentials
from pabal.simulator.messages import HttpRequest, HttpResponse
from pabal.simulator.signatures import verified_claims
from pabal.simulator.vendor import CheckedPush, ConnectionState, PushVendorRules

TOKEN_LIFE = 3600
LEAST_TOKEN_INTERVAL = 1200
CLOCK_SKEW = 300
MAX_PAYLOAD = 4096
MAX_VOIP_PAYLOAD = 5120
MAX_COLLAPSE_ID = 64

_MAX_CACHED_TOKENS = 10_000
_PATH_PREFIX = "/3/device/"
_DEVICE_TOKEN = re.compile(r"[0-9a-fA-F]{2,200}")
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_EXPIRATION = re.compile(r"[0-9]{1,10}")
_TOPICS = {
    push_type: BUNDLE_ID + suffix
    for push_type, suffix in {
        "alert": "",
        "background": "",
        "mdm": "",
        "complication": ".complication",
        "controls": ".push-type.controls",
        "fileprovider": ".pushkit.fileprovider",
        "liveactivity": ".push-type.liveactivity",
        "location": ".location-query",
        "pushtotalk": ".voip-ptt",
        "voip": ".voip",
        "widgets": ".push-type.widgets",
    }.items()
}
_RECORDED_HEADERS = (
    "apns-id",
    "apns-topic",
    "apns-push-type",
    "apns-priority",
    "apns-expiration",
    "apns-collapse-id",
)
_STATUSES = {
    "ExpiredProviderToken": 403,
    "InvalidProviderToken": 403,
    "MissingProviderToken": 403,
    "BadPath": 404,
    "MethodNotAllowed": 405,
    "Unregistered": 410,
    "PayloadTooLarge": 413,
    "TooManyProviderTokenUpdates": 429,
}
"""Any other reason is a 400."""
_USUAL_REASONS = {
    400: "BadDeviceToken",
    403: "Forbidden",
    404: "BadPath",
    405: "MethodNotAllowed",
    410: "Unregistered",
    413: "PayloadTooLarge",
    429: "TooManyRequests",
    503: "ServiceUnavailable",
}


class ApnsRules(PushVendorRules):
    name = "apns"
    protocols = ("h2",)
    stream_limit = 1000
    throttle_reason = "TooManyRequests"

    def __init__(self, credentials: Credentials) -> None:
        super().__init__()
        self._public_key = credentials.apns_key.public_key()
        self._issued_at: dict[str, int | None] = {}
        """By authorization header; None if it is invalid."""
        self._expired: set[str] = set()
        self._id_prefix = str(uuid.uuid4())[:24]
        self._numbers = itertools.count(1)

    def read(self, request: HttpRequest, session: ConnectionState, now: float) -> CheckedPush:
        headers = request.headers
        recorded = {name: headers[name] for name in _RECORDED_HEADERS if name in headers}
        path = request.path
        token = path[len(_PATH_PREFIX) :] if path.startswith(_PATH_PREFIX) else None
        reason = (
            _check_route(request, token)
            or self._authenticate(headers.get("authorization"), session, now)
            or _check_topic(recorded)
            or _check_options(recorded)
            or _check_payload(request)
        )
        if reason is not None:
            response = self.refuse(request, _STATUSES.get(reason, 400), reason, now)
        elif token is None or not _DEVICE_TOKEN.fullmatch(token) or len(token) % 2:
            response = self.refuse(request, 400, "BadDeviceToken", now)
        elif token in self.dead_tokens:
            response = self.refuse(request, 410, "Unregistered", self.dead_tokens[token])
        else:
            response = HttpResponse(200, (self._id_header(request),))
        return CheckedPush(response, token, recorded)

    def refuse(
        self, request: HttpRequest, status: int, reason: str | None, now: float
    ) -> HttpResponse:
        if status == 200:
            return HttpResponse(200, (self._id_header(request),))
        reason = reason or _USUAL_REASONS.get(status, "InternalServerError")
        error: dict[str, str | int] = {"reason": reason}
        if status == 410:
            error["timestamp"] = int(now * 1000)
        return HttpResponse(status, (self._id_header(request),), json.encode(error), reason)

    def expire_credentials(self, now: float) -> None:
        self._expired.update(self._issued_at)

    def streams_allowed(self, session: ConnectionState, limit: int) -> int:
        return limit if session.credential else min(limit, 1)

    def goaway_data(self, reason: str | None) -> bytes:
        return json.encode({"reason": reason or "Shutdown"})

    def _id_header(self, request: HttpRequest) -> tuple[str, str]:
        given = request.headers.get("apns-id")
        return "apns-id", given or f"{self._id_prefix}{next(self._numbers):012x}"

    def _authenticate(self, header: str | None, session: ConnectionState, now: float) -> str | None:
        if not header:
            return "MissingProviderToken"
        if header not in self._issued_at:
            if len(self._issued_at) >= _MAX_CACHED_TOKENS:
                self._issued_at.clear()
            self._issued_at[header] = self._verify(header)
        issued_at = self._issued_at[header]
        if issued_at is None or issued_at > now + CLOCK_SKEW:
            return "InvalidProviderToken"
        if self._has_expired(header, issued_at, now):
            return "ExpiredProviderToken"
        if header == session.credential:
            return None
        if self._is_too_soon(issued_at, session, now):
            return "TooManyProviderTokenUpdates"
        session.credential, session.credential_issued_at = header, issued_at
        return None

    def _has_expired(self, header: str, issued_at: float, now: float) -> bool:
        return issued_at < now - TOKEN_LIFE or header in self._expired

    def _is_too_soon(self, issued_at: int, session: ConnectionState, now: float) -> bool:
        """Return whether a new provider token was issued too soon after the connection's last."""
        return (
            session.credential is not None
            and not self._has_expired(session.credential, session.credential_issued_at, now)
            and abs(issued_at - session.credential_issued_at) < LEAST_TOKEN_INTERVAL
        )

    def _verify(self, header: str) -> int | None:
        scheme, _, token = header.partition(" ")
        try:
            claims = verified_claims(token, self._public_key, "ES256")
            key_id = jwt.get_unverified_header(token).get("kid")
        except jwt.PyJWTError:
            return None
        if scheme.lower() != "bearer" or key_id != KEY_ID or claims.get("iss") != TEAM_ID:
            return None
        issued_at = claims.get("iat")
        return int(issued_at) if isinstance(issued_at, int | float) else None


def _check_route(request: HttpRequest, token: str | None) -> str | None:
    if request.method != "POST":
        return "MethodNotAllowed"
    if token is None:
        return "BadPath"
    if not token:
        return "MissingDeviceToken"
    return "DuplicateHeaders" if request.repeated else None


def _check_topic(headers: dict[str, str]) -> str | None:
    topic = headers.get("apns-topic")
    push_type = headers.get("apns-push-type")
    if not topic:
        return "MissingTopic"
    if push_type is not None and push_type not in _TOPICS:
        return "InvalidPushType"
    if topic not in _TOPICS.values():
        return "TopicDisallowed"
    return "BadTopic" if push_type is not None and topic != _TOPICS[push_type] else None


def _check_options(headers: dict[str, str]) -> str | None:
    priority = headers.get("apns-priority")
    if priority not in (None, "10", "5", "1"):
        return "BadPriority"
    if priority == "10" and headers.get("apns-push-type") == "background":
        return "BadPriority"
    if not _EXPIRATION.fullmatch(headers.get("apns-expiration", "0")):
        return "BadExpirationDate"
    if len(headers.get("apns-collapse-id", "").encode()) > MAX_COLLAPSE_ID:
        return "BadCollapseId"
    if "apns-id" in headers and not _UUID.fullmatch(headers["apns-id"]):
        return "BadMessageId"
    return None


def _check_payload(request: HttpRequest) -> str | None:
    if not request.body:
        return "PayloadEmpty"
    voip = request.headers.get("apns-push-type") == "voip"
    too_large = len(request.body) > (MAX_VOIP_PAYLOAD if voip else MAX_PAYLOAD)
    return "PayloadTooLarge" if too_large else None
