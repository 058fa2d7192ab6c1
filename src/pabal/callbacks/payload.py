"""What a receiver is told, and when. No I/O."""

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
    gist: str
    """Stored once the receiver has it."""
    webhook_id: str
    body: bytes

    def headers(self, secrets: Sequence[str], now: float) -> list[bytes]:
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
    # An unanswered call that reaches history late turns a bad ending into `unknown`.
    return step.final or step.status is Status.SENT or step.verdict is Verdict.UNKNOWN


def payload_for(
    message: AcceptedMessage, steps: Sequence[DeliveryEvent], told: str | None
) -> WebhookPayload | None:
    """None if the message is neither sent nor final, or the receiver was `told` as much."""
    folded = timeline(message, steps)
    status, final, reason = folded.status, folded.final, folded.reason
    if not (final or status in (Status.SENT, Status.DELIVERED)):
        return None
    gist = _gist(status, final, reason)
    if told in (gist, _gist(status, True, reason)):  # A replayed sibling makes nothing less final.
        return None
    event = {
        "type": "message.status",
        "timestamp": utc_datetime_ms(max(step.at for step in steps)),
        "data": MessageStatus(message.id, status, final, reason, message.reference),
    }
    suffix = blake2b(gist.encode(), digest_size=4).hexdigest()
    return WebhookPayload(gist, f"msg_{message.id}_{suffix}", json.encode(event))


def _gist(status: Status, final: bool, reason: str | None) -> str:
    return json.encode((status, final, reason)).decode()
