"""The platform's metrics, less those that are read off a running part at each scrape."""

from bisect import bisect_left
from collections import Counter as Tally
from collections.abc import Iterator, Sequence
from itertools import accumulate

from prometheus_client import Counter, Gauge
from prometheus_client.core import HistogramMetricFamily, Metric

from pabal.domain.events import DeliveryEvent
from pabal.domain.outcomes import Verdict

_MOST_CODES = 200
_LONGEST_CODE = 64


class Timings:
    """A histogram for one event loop. With no locks, it costs a tenth of the library's."""

    def __init__(self, name: str, meaning: str, labels: list[str], bounds: list[float]) -> None:
        self._description = name, meaning
        self._labels = labels
        self._bounds = [*map(str, map(float, bounds)), "+Inf"]
        self._bounds_ms = [round(bound * 1000) for bound in bounds]
        self._rows: dict[tuple[str, ...], list[int]] = {}
        """A count for each bound, and then the sum."""

    def add(self, labels: tuple[str, ...], milliseconds: int) -> None:
        if (row := self._rows.get(labels)) is None:
            row = self._rows[labels] = [0] * (len(self._bounds) + 1)
        row[bisect_left(self._bounds_ms, milliseconds)] += 1
        row[-1] += milliseconds

    def collect(self) -> Iterator[Metric]:
        family = HistogramMetricFamily(*self._description, labels=self._labels)
        for labels, (*counts, total) in self._rows.items():
            buckets = list(zip(self._bounds, accumulate(counts), strict=True))
            family.add_metric(labels, buckets, total / 1000)
        yield family


ACCEPTED = Counter("pabal_messages_accepted", "Messages answered with 202.", ["lane", "channel"])
ANSWERS = Counter("pabal_api_answers", "HTTP answers, less the probes'.", ["route", "status"])
ATTEMPTS = Counter("pabal_attempts", "Calls to vendors.", ["lane", "provider", "outcome"])
RECIPIENT_FAULTS = Counter(
    "pabal_recipient_faults",
    "Calls to be tried again that concern one address, and say nothing of the vendor.",
    ["lane", "provider"],
)
MASS_REFUSALS = Counter(
    "pabal_mass_refusals",
    "Calls refused while a vendor was refusing nearly everything for a carrier or a channel.",
    ["provider", "audience"],
)
VENDOR_ERRORS = Counter(
    "pabal_vendor_errors", "Calls not taken, by the vendor's code.", ["provider", "outcome", "code"]
)
FINAL_STATUSES = Counter(
    "pabal_deliveries_ended",
    "Final statuses written to history. A replay counts again.",
    ["lane", "channel", "status", "reason"],
)
REPLAYS = Counter("pabal_replays_absorbed", "Copies of deliveries stopped by a mark.", ["lane"])
MARKERS_SKIPPED = Counter(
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
CALLBACKS = Counter(
    "pabal_callbacks", "Callbacks to callers, by how they ended.", ["caller", "result"]
)
CONSOLE_REQUESTS = Counter("pabal_console_requests", "Calls to the API from a signed-in console.")
TIME_TO_VENDOR = Timings(
    "pabal_time_to_vendor_seconds",
    "From intake, or send_at, to the call that the vendor took.",
    ["lane", "channel"],
    [0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 900, 3600, 14_400],
)
CALL_TIME = Timings(
    "pabal_vendor_call_seconds",
    "How long calls to vendors took, whatever their outcome.",
    ["lane", "provider"],
    [0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30],
)

_codes: set[tuple[str, str]] = set()


def count_calls(steps: Sequence[DeliveryEvent]) -> None:
    """For the process that made the calls, so that the counts go on without the database."""
    for step in steps:
        if step.duration_ms is None or step.provider is None:
            continue
        CALL_TIME.add((step.lane, step.provider), step.duration_ms)
        if step.waited_ms is not None:
            TIME_TO_VENDOR.add((step.lane, step.channel), step.waited_ms)
        if step.verdict is not Verdict.SENT:
            code = _code_label(step.provider, step.code)
            VENDOR_ERRORS.labels(step.provider, step.verdict, code).inc()


def count_final_statuses(steps: Sequence[DeliveryEvent]) -> None:
    """For history, which alone sees the endings of every stage."""
    ended = Tally([(s.lane, s.channel, s.status, s.reason or "") for s in steps if s.final])
    for labels, count in ended.items():
        FINAL_STATUSES.labels(*labels).inc(count)


def _code_label(provider: str, code: str | None) -> str:
    """A vendor that makes up codes must not make up series without end."""
    code = (code or "none")[:_LONGEST_CODE]
    if len(_codes) < _MOST_CODES:
        _codes.add((provider, code))
    return code if (provider, code) in _codes else "other"
