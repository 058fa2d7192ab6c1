"""The signature of a status callback, as Standard Webhooks defines it."""

import hmac
import json
import time
from base64 import b64decode, b64encode
from collections.abc import Mapping

from pabal.client.errors import BadCallback
from pabal.client.results import MessageStatus, read

SECRET_PREFIX = "whsec_"
_TOLERANCE = 300


def signature(secret: str, webhook_id: str, timestamp: str, body: bytes) -> str:
    """Return the `webhook-signature` header for a callback."""
    key = b64decode(secret.removeprefix(SECRET_PREFIX))
    if not key:
        raise ValueError("the callback secret is empty")
    signed = f"{webhook_id}.{timestamp}.".encode(errors="replace") + body
    return f"v1,{b64encode(hmac.digest(key, signed, 'sha256')).decode()}"


def verify_callback(secret: str, headers: Mapping[str, str], body: bytes) -> MessageStatus:
    """Verify a status callback and return its status. `body` must be the bytes as they came.

    Raises `BadCallback` unless it was signed with `secret` within five minutes of now.
    """
    given = {name.lower(): value for name, value in headers.items()}
    timestamp = given.get("webhook-timestamp", "")
    expected = signature(secret, given.get("webhook-id", ""), timestamp, body)
    offered = filter(str.isascii, given.get("webhook-signature", "").split())
    if not any(hmac.compare_digest(expected, one) for one in offered):
        raise BadCallback("the callback is not signed with this secret")
    if not timestamp.isdecimal() or abs(time.time() - float(timestamp)) > _TOLERANCE:
        raise BadCallback("the callback is too old, or a clock is wrong")
    return read(MessageStatus, json.loads(body)["data"])
