"""The platform's counters, gauges and histograms.

Lag and other readings that are taken at each scrape are in `server.metrics_page`.
"""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import accumulate

from prometheus_client import Counter, Gauge
from prometheus_client.core import HistogramMetricFamily, Metric

from pabal.domain.event_columns import StepColumns
from pabal.domain.events import DeliveryEvent
from pabal.domain.outcomes import Verdict

_MOST_CODES = 200
_LONGEST_CODE = 64
MOST_CALLERS = 200
"""Callers that a process gives a label of their own. Later ones share `(other)`."""
TIME_TO_VENDOR_BOUNDS: list[float] = [
    0.01,
    0.025,
    0.05,
    0.1,
    0.25,
    0.5,
    1,
    2.5,
    5,
    10,
    30,
    60,
    300,
    900,
    3600,
    14_400,
]


class Timings:
    """A histogram of durations for use on one event loop.

    It takes no locks, so it costs a tenth of prometheus_client's.
    """

    def __init__(self, name: str, meaning: str, labels: list[str], bounds: list[float]) -> None:
        self._description = name, meaning
        self._labels = labels
        self._bounds = [*map(str, map(float, bounds)), "+Inf"]
        self._bounds_ms = [round(bound * 1000) for bound in bounds]
        self._rows: dict[tuple[str, ...], list[int]] = {}
        """For each set of labels: a count for each bucket, and then the sum of all durations."""

    def add(self, labels: tuple[str, ...], milliseconds: int) -> None:
        if (row := self._rows.get(labels)) is None:
            row = self._rows[labels] = [0] * (len(self._bounds) + 1)
        row[bisect_left(self._bounds_ms, milliseconds)] += 1
        row[-1] += milliseconds

    def counts(self) -> dict[tuple[str, ...], list[int]]:
        """Return a copy of each label set's counts, one for each bucket."""
        return {labels: row[:-1] for labels, row in self._rows.items()}

    def collect(self) -> Iterator[Metric]:
        family = HistogramMetricFamily(*self._description, labels=self._labels)
        for labels, (*counts, total) in self._rows.items():
            buckets = list(zip(self._bounds, accumulate(counts), strict=True))
            family.add_metric(labels, buckets, total / 1000)
        yield family


ACCEPTED = Counter("pabal_messages_accepted", "Messages answered with 202.", ["lane", "channel"])
REQUEST_RECORDS = Counter(
    "pabal_request_records", "Records handled from callers' topics.", ["caller", "result"]
)
ANSWERS = Counter(
    "pabal_api_answers", "HTTP answers, other than to probes and scrapes.", ["route", "status"]
)
ATTEMPTS = Counter("pabal_attempts", "Calls to vendors.", ["lane", "provider", "outcome"])
RECIPIENT_FAULTS = Counter(
    "pabal_recipient_faults",
    "Retryable failures that concern one address rather than the vendor.",
    ["lane", "provider"],
)
MASS_REFUSALS = Counter(
    "pabal_mass_refusals",
    "Calls refused while a vendor was refusing nearly everything for a carrier or a channel.",
    ["provider", "audience"],
)
VENDOR_ERRORS = Counter(
    "pabal_vendor_errors", "Calls not accepted, by vendor code.", ["provider", "outcome", "code"]
)
FINAL_STATUSES = Counter(
    "pabal_deliveries_ended",
    "Final statuses written to history. A replay counts again.",
    ["lane", "channel", "status", "reason"],
)
REPLAYS = Counter("pabal_replays_absorbed", "Repeats stopped by a dedup marker.", ["lane"])
MARKERS_SKIPPED = Counter(
    "pabal_marks_skipped",
    "Realtime deliveries handled although their dedup marker could not be read or written.",
    ["operation"],
)
LIMITS_COUNTED_IN_MEMORY = Counter(
    "pabal_limits_counted_in_memory",
    "Realtime deliveries whose recipient limit one process counted alone, without the database.",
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
    "pabal_webhooks_refused",
    "Vendors' webhooks that were not authentic or not readable.",
    ["provider"],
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
    "From intake, or send_at, to the call that the vendor accepted.",
    ["lane", "channel"],
    TIME_TO_VENDOR_BOUNDS,
)
CALLER_TIME_TO_VENDOR = Timings(
    "pabal_caller_time_to_vendor_seconds",
    "From intake, or send_at, to the call that the vendor accepted, by caller.",
    ["lane", "caller"],
    TIME_TO_VENDOR_BOUNDS,
)
CALL_TIME = Timings(
    "pabal_vendor_call_seconds",
    "How long calls to vendors took, whatever their outcome.",
    ["lane", "provider"],
    [0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30],
)

_codes: set[tuple[str, str]] = set()
_callers: set[str] = set()


def count_calls(events: Sequence[DeliveryEvent]) -> None:
    """Record the duration and any error of each provider call among these events.

    The sending process calls it, so these metrics continue while the database is unavailable.
    """
    for event in events:
        if event.duration_ms is None or event.provider is None:
            continue
        CALL_TIME.add((event.lane, event.provider), event.duration_ms)
        if event.waited_ms is not None:
            TIME_TO_VENDOR.add((event.lane, event.channel), event.waited_ms)
            caller = event.caller if event.caller in _callers else _caller_label(event.caller)
            CALLER_TIME_TO_VENDOR.add((event.lane, caller), event.waited_ms)
        if event.verdict is not Verdict.SENT:
            code = _code_label(event.provider, event.code)
            VENDOR_ERRORS.labels(event.provider, event.verdict, code).inc()


def count_final_statuses(events: StepColumns) -> None:
    """Count the final events by status and reason. History calls it, as it sees every stage's."""
    counted = events.counts("final", "lane", "channel", "status", "reason")
    for (is_final, *labels, reason), count in counted.items():
        if is_final:
            FINAL_STATUSES.labels(*labels, reason or "").inc(count)


def _caller_label(caller: str | None) -> str:
    """Return the label of a caller that has none yet."""
    if caller is None or len(_callers) >= MOST_CALLERS:
        return "(other)"
    _callers.add(caller)
    return caller


def _code_label(provider: str, code: str | None) -> str:
    """Return a vendor's code as a label, or `other` once too many different codes were seen."""
    code = (code or "none")[:_LONGEST_CODE]
    if len(_codes) < _MOST_CODES:
        _codes.add((provider, code))
    return code if (provider, code) in _codes else "other"
