"""Every metric of the platform."""

from prometheus_client import Counter, Gauge

ACCEPTED = Counter("pabal_messages_accepted", "Messages answered with 202.", ["lane", "channel"])
ATTEMPTS = Counter("pabal_attempts", "Calls to vendors.", ["lane", "provider", "outcome"])
REPLAYS = Counter("pabal_replays_absorbed", "Copies of deliveries stopped by a mark.", ["lane"])
UNCHECKED = Counter(
    "pabal_marks_skipped",
    "Realtime deliveries that went on although their mark could not be read or written.",
    ["operation"],
)
RECEIPTS = Counter(
    "pabal_receipts", "Deliveries closed by a receipt.", ["provider", "carrier", "result"]
)
BREAKER_OPEN = Gauge(
    "pabal_breaker_open",
    "1 while errors keep a lane's traffic off a vendor.",
    ["lane", "channel", "provider"],
    multiprocess_mode="livemax",
)
WEBHOOKS_REFUSED = Counter(
    "pabal_webhooks_refused", "Not authentic, or not readable.", ["provider"]
)
WEIGHT = Gauge(
    "pabal_route_weight",
    "The weight that senders are following.",
    ["channel", "provider"],
    multiprocess_mode="livemostrecent",
)
