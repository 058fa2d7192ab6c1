"""Simulates a Web Push service (RFC 8030, 8292), and the browsers that subscribe to it.

A simulated browser's keys follow from its name, which ends its endpoint. The simulator can
therefore decrypt a push (RFC 8291), and record what the service worker would receive.
"""

import hmac
import re
import secrets
from base64 import urlsafe_b64encode
from hashlib import sha256
from typing import Any

import jwt
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from msgspec import json

from pabal.simulator.credentials import Credentials
from pabal.simulator.messages import JSON_TYPE, HttpRequest, HttpResponse
from pabal.simulator.vendor import CheckedPush, ConnectionState, PushVendorRules

SUBJECT = "mailto:push@example.com"
MAX_SIZE = 4096

_PATH_PREFIX = "/push/"
_HEADER_SIZE = 86
_LONGEST_TOKEN_LIFE = 86_400
_MAX_CACHED_TOKENS = 1000
_RECORDED_HEADERS = "ttl", "urgency", "topic", "content-encoding"
_AUTHORIZATION = re.compile(r"vapid t=([\w.-]+), ?k=([\w-]+)", re.ASCII)
_TOPIC = re.compile(r"[\w-]{1,32}", re.ASCII)
_TTL = re.compile("[0-9]{1,10}")


class SimulatedBrowser:
    """One browser's subscription, with the private key that a real browser keeps to itself."""

    def __init__(self, name: str | None = None) -> None:
        self.name = name or secrets.token_urlsafe(24)
        seed = sha256(self.name.encode(errors="replace")).digest()
        self.key = ec.derive_private_key(int.from_bytes(seed[:31]), ec.SECP256R1())
        self.auth_secret = sha256(seed).digest()[:16]

    def subscription(self, service_url: str) -> dict[str, Any]:
        """Return what `PushSubscription.toJSON()` would."""
        return {
            "endpoint": service_url + _PATH_PREFIX + self.name,
            "expirationTime": None,
            "keys": {"p256dh": _text(_point(self.key)), "auth": _text(self.auth_secret)},
        }

    def decrypt(self, body: bytes) -> str | None:
        """Return the text of a push, or None if it was not encrypted for this browser."""
        salt, sender, record = body[:16], body[21:_HEADER_SIZE], body[_HEADER_SIZE:]
        try:
            sender_key = ec.EllipticCurvePublicKey.from_encoded_point(ec.SECP256R1(), sender)
            shared = self.key.exchange(ec.ECDH(), sender_key)
            secret = _hkdf(self.auth_secret, shared, b"WebPush: info\0" + _point(self.key) + sender)
            key = _hkdf(salt, secret, b"Content-Encoding: aes128gcm\0")[:16]
            nonce = _hkdf(salt, secret, b"Content-Encoding: nonce\0")[:12]
            padded = AESGCM(key).decrypt(nonce, record, None).rstrip(b"\0")
        except (ValueError, InvalidTag):
            return None
        return padded[:-1].decode(errors="replace") if padded.endswith(b"\2") else None


class WebPushRules(PushVendorRules):
    """A push service on which every subscription was made with the simulators' VAPID key."""

    name = "webpush"
    protocols = ("h2", "http/1.1")
    stream_limit = 100
    throttle_reason = "TooManyRequests"

    def __init__(self, credentials: Credentials) -> None:
        super().__init__()
        self.origin = ""
        """The audience that tokens must name. It is set once the port is known."""
        self._key = credentials.vapid_key
        self._expiries: dict[str, float] = {}
        """Of the authorization headers found valid so far."""

    def read(self, request: HttpRequest, session: ConnectionState, now: float) -> CheckedPush:
        if not request.path.startswith(_PATH_PREFIX):
            return CheckedPush(self.refuse(request, 404, "NotFound", now))
        name = request.path.removeprefix(_PATH_PREFIX)
        headers = {key: request.headers[key] for key in _RECORDED_HEADERS if key in request.headers}
        refusal = self._authenticate(request.headers.get("authorization", ""), now)
        if refusal := refusal or _check_request(request):
            response = self.refuse(request, *refusal, now)
        elif name in self.dead_tokens:
            response = self.refuse(request, 410, "Unsubscribed", now)
        else:
            response = self.refuse(request, 201, None, now)
        body = SimulatedBrowser(name).decrypt(request.body) or _text(request.body)
        return CheckedPush(response, name, headers, body)

    def refuse(
        self, request: HttpRequest, status: int, reason: str | None, now: float
    ) -> HttpResponse:
        location = "location", f"{self.origin}/message/{secrets.token_hex(8)}"
        if status < 300:
            return HttpResponse(status, (location,))
        reason = reason or "Error"
        headers = (JSON_TYPE, location) if status < 400 else (JSON_TYPE,)
        return HttpResponse(status, headers, json.encode({"reason": reason}), reason)

    def expire_credentials(self, now: float) -> None:
        self._expiries = dict.fromkeys(self._expiries, now)

    def _authenticate(self, header: str, now: float) -> tuple[int, str] | None:
        if header not in self._expiries:
            if not (parts := _AUTHORIZATION.fullmatch(header)):
                return 401, "MissingVapidToken"
            if parts[2] != _text(_point(self._key)):
                return 403, "VapidKeyMismatch"
            try:
                claims = jwt.decode(
                    parts[1],
                    self._key.public_key(),
                    ["ES256"],
                    {"require": ["exp", "sub"]},
                    audience=self.origin,
                )
            except jwt.InvalidTokenError:
                return 403, "BadVapidToken"
            if len(self._expiries) >= _MAX_CACHED_TOKENS:
                self._expiries.clear()
            self._expiries[header] = float(claims["exp"])
        is_current = now < self._expiries[header] <= now + _LONGEST_TOKEN_LIFE
        return None if is_current else (403, "BadVapidToken")


def _check_request(request: HttpRequest) -> tuple[int, str] | None:
    headers = request.headers
    if request.method != "POST":
        return 405, "MethodNotAllowed"
    if len(request.body) > MAX_SIZE:
        return 413, "PayloadTooLarge"
    if not _TTL.fullmatch(headers.get("ttl", "")):
        return 400, "BadTtl"
    if headers.get("urgency", "normal") not in ("very-low", "low", "normal", "high"):
        return 400, "BadUrgency"
    if "topic" in headers and not _TOPIC.fullmatch(headers["topic"]):
        return 400, "BadTopic"
    if request.body and headers.get("content-encoding") != "aes128gcm":
        return 400, "BadContentEncoding"
    return None


def _hkdf(salt: bytes, secret: bytes, info: bytes) -> bytes:
    return hmac.digest(hmac.digest(salt, secret, "sha256"), info + b"\1", "sha256")


def _point(key: ec.EllipticCurvePrivateKey) -> bytes:
    return key.public_key().public_bytes(Encoding.X962, PublicFormat.UncompressedPoint)


def _text(raw: bytes) -> str:
    return urlsafe_b64encode(raw).rstrip(b"=").decode()
