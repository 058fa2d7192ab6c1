"""Builds the JSON that a service worker receives, and encrypts it (RFC 8291). No I/O."""

from typing import Any

import http_ece  # type: ignore[import-untyped]
from cryptography.hazmat.primitives.asymmetric import ec

from pabal.domain.messages import Content, InvalidField
from pabal.domain.subscriptions import Subscription
from pabal.providers.push import content as push

MAX_BYTES = push.MAX_PAYLOAD_BYTES - 103
"""Encryption adds a header of 86 bytes, a delimiter and a tag of 16."""

_FIELDS = "title", "body", "image", "link", "data", "collapse_key"


def build(content: Content, message_id: str) -> bytes:
    """Return the payload. Raises `InvalidField` for content that cannot be sent."""
    if not (content.title or content.body or content.data):
        raise push.empty_push()
    if content.collapse_key is not None:
        push.collapse_key("collapse_key", content.collapse_key)
    fields: dict[str, Any] = {name: value for name in _FIELDS if (value := getattr(content, name))}
    payload = push.encode({"pabal_id": message_id, **fields})
    if len(payload) > MAX_BYTES:
        largest = max(fields, key=lambda name: len(push.encode(fields[name])))
        reason = f"the webpush payload would be {len(payload):,} bytes; the limit is {MAX_BYTES:,}"
        raise InvalidField(largest, reason, "payload_too_large")
    return payload


def encrypt(
    payload: bytes,
    subscription: Subscription,
    sender_key: ec.EllipticCurvePrivateKey | None = None,
    salt: bytes | None = None,
) -> bytes:
    """Return an `aes128gcm` body. The sender's key and the salt are new unless given."""
    body: bytes = http_ece.encrypt(
        payload,
        salt=salt,
        private_key=sender_key or ec.generate_private_key(ec.SECP256R1()),
        dh=subscription.public_key,
        auth_secret=subscription.auth_secret,
    )
    return body
