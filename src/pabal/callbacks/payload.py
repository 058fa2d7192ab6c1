"""Builds and signs a webhook's body, and decides whether one is needed. No I/O."""

import secrets
from base64 import b64encode
from collections.abc import Sequence
from hashlib import blake2b
from typing import NamedTuple

from msgspec import json

from pabal.client.callbacks import SECRET_PREFIX, signature
from pabal.client.results import MessageStatus
from pabal.domain.events import AcceptedMessage, DeliveryEvent, Status
from pabal.domain.outcomes import Verdict
from pabal.history.timeline import timeline
from pabal.infra.times import utc_datetime_ms


class WebhookPayload(NamedTuple):
    status_key: str
    """Identifies the status reported. It is stored on success, so that it is not sent again."""
    webhook_id: str
    body: bytes

    def headers(self, secrets: Sequence[str], now: float) -> list[bytes]:
        """Return the request's headers, with one signature for each secret."""
        timestamp = str(int(now))
        signatures = (signature(one, self.webhook_id, timestamp, self.body) for one in secrets)
        return [
            b"content-type: application/json",
            f"webhook-id: {self.webhook_id}".encode(),
            f"webhook-timestamp: {timestamp}".encode(),
            f"webhook-signature: {' '.join(signatures)}".encode(),
        ]


def new_secret() -> str:
    return SECRET_PREFIX + b64encode(secrets.token_bytes(32)).decode()


def may_change_status(step: DeliveryEvent) -> bool:
    """Say whether an event can change the status that a callback reports."""
    # An unanswered call that reaches history late turns a bad ending into `unknown`.
    return step.final or step.status is Status.SENT or step.verdict is Verdict.UNKNOWN


def payload_for(
    message: AcceptedMessage, steps: Sequence[DeliveryEvent], acknowledged: str | None
) -> WebhookPayload | None:
    """Return the webhook for a message's current status, or None if none is needed.

    None is needed while the message is neither sent nor final, or if the receiver has already
    `acknowledged` this status.
    """
    result = timeline(message, steps)
    status, final, reason = result.status, result.final, result.reason
    if not (final or status in (Status.SENT, Status.DELIVERED)):
        return None
    status_key = _status_key(status, final, reason)
    if acknowledged in (
        status_key,
        _status_key(status, True, reason),
    ):  # A replayed sibling makes nothing less final.
        return None
    event = {
        "type": "message.status",
        "timestamp": utc_datetime_ms(max(step.at for step in steps)),
        "data": MessageStatus(message.id, status, final, reason, message.reference),
    }
    suffix = blake2b(status_key.encode(), digest_size=4).hexdigest()
    return WebhookPayload(status_key, f"msg_{message.id}_{suffix}", json.encode(event))


def _status_key(status: Status, final: bool, reason: str | None) -> str:
    return json.encode((status, final, reason)).decode()
