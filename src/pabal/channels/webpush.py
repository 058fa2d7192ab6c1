"""Validates a Web Push subscription as a browser gives it."""

import re
from typing import Annotated

import msgspec
from cryptography.hazmat.primitives.asymmetric import ec
from msgspec import Meta, Struct

from pabal.domain.subscriptions import Subscription, from_base64url, split_endpoint

MAX_ENDPOINT = 2048
_MAX_TEXT = 2 * MAX_ENDPOINT
_AUTH_SECRET_BYTES, _PUBLIC_KEY_BYTES = 16, 65

_is_base64 = re.compile(r"[\w+/-]{1,100}={0,2}", re.ASCII).fullmatch


class SubscriptionKeys(Struct, frozen=True):
    p256dh: str
    auth: str


class BrowserSubscription(Struct, frozen=True):
    """What `PushSubscription.toJSON()` returns. Fields such as `expirationTime` are ignored."""

    endpoint: Annotated[str, Meta(description="Up to 2,048 characters.")]
    keys: SubscriptionKeys


def subscription_text(given: BrowserSubscription | str) -> str:
    """Return a subscription as text, as other kinds of address are given."""
    return given if isinstance(given, str) else msgspec.json.encode(given).decode()


def subscription_token(text: str, _region: str) -> str:
    """Return the stored form of a subscription, given as JSON or already in that form.

    Raises `ValueError` with a reason that quotes none of it.
    """
    if len(text) > _MAX_TEXT:
        raise ValueError(f"a subscription is at most {_MAX_TEXT:,} characters")
    given = _read(text.strip())
    parts = split_endpoint(given.endpoint)
    if not parts or len(given.endpoint) > MAX_ENDPOINT:
        raise ValueError(f"endpoint must be an https URL of at most {MAX_ENDPOINT:,} characters")
    public_key = _key("p256dh", given.keys.p256dh, _PUBLIC_KEY_BYTES)
    try:
        ec.EllipticCurvePublicKey.from_encoded_point(ec.SECP256R1(), public_key)
    except ValueError:
        raise ValueError("keys.p256dh is not a P-256 public key") from None
    endpoint = parts[1].lower().removesuffix(":443") + parts[2]
    auth_secret = _key("auth", given.keys.auth, _AUTH_SECRET_BYTES)
    return Subscription(public_key, auth_secret, endpoint).token()


def _read(text: str) -> BrowserSubscription:
    try:
        if text.startswith("{"):
            return msgspec.json.decode(text, type=BrowserSubscription)
        p256dh, auth, endpoint = text.split(" ")
    except (ValueError, RecursionError):
        raise ValueError("a subscription has endpoint, keys.p256dh and keys.auth") from None
    return BrowserSubscription(endpoint, SubscriptionKeys(p256dh, auth))


def _key(name: str, text: str, size: int) -> bytes:
    if _is_base64(text) and len(text.rstrip("=")) == (size * 4 + 2) // 3:
        return from_base64url(text)
    raise ValueError(f"keys.{name} must be {size} bytes in base64url")
