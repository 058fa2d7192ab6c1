"""The Web Push headers (RFC 8030), for a push service reached directly or through FCM."""

from hashlib import blake2b

from pabal.domain.messages import Message


def headers(message: Message, ttl: int) -> dict[str, str]:
    """Return a message's `TTL` and `Urgency`, and its `Topic` if it has a collapse key."""
    built = {"TTL": str(ttl), "Urgency": "high" if message.lane == "realtime" else "normal"}
    if key := message.content.collapse_key:
        # A topic has at most 32 URL-safe characters, and a collapse key may have any.
        built["Topic"] = blake2b(key.encode(), digest_size=16).hexdigest()
    return built
