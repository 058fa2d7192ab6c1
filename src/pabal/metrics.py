"""Every metric of the platform."""

from prometheus_client import Counter

ACCEPTED = Counter("pabal_messages_accepted", "Messages answered with 202.", ["lane", "channel"])
ATTEMPTS = Counter("pabal_attempts", "Calls to vendors.", ["lane", "provider", "outcome"])
REPLAYS = Counter("pabal_replays_absorbed", "Copies of deliveries stopped by a mark.", ["lane"])
UNCHECKED = Counter(
    "pabal_marks_skipped",
    "Realtime deliveries that went on although their mark could not be read or written.",
    ["operation"],
)
