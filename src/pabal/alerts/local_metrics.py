"""Derives a process's health from its metrics and consumers, adding no work to each message."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from prometheus_client.metrics import MetricWrapperBase

from pabal.alerts.reports import REJECTIONS_IN_A_ROW, Count, OpenBreaker, Stall, latest
from pabal.consumer.snapshot import PartitionSnapshot, Snapshot
from pabal.domain.messages import LANES
from pabal.domain.outcomes import Verdict
from pabal.holds.rules import Hold
from pabal.infra import metrics
from pabal.settings.alerts import AlertSettings

_FAULTS = (Verdict.RETRY, Verdict.UNKNOWN, Verdict.THROTTLE, Verdict.ACCOUNT)
_REJECTIONS = (Verdict.PERMANENT, Verdict.DEAD, Verdict.ELSEWHERE)
_BLAMING_RESULTS = ("rejected", "unreachable")
_NEARLY_ALL = 0.9
_REFUSALS_SHOWN_FOR = 60.0
Values = Counter[tuple[str, ...]]
"""A metric's values, keyed by the values of the labels that the reader named."""


def _values(metric: MetricWrapperBase, *labels: str) -> Values:
    """Return this process's own values of a metric, keyed by the named labels and summed."""
    values: Values = Counter()
    for family in metric.collect():
        for sample in family.samples:
            if not sample.name.endswith("_created"):
                values[tuple(sample.labels[name] for name in labels)] += int(sample.value)
    return values


def open_breakers() -> list[OpenBreaker]:
    """Return the circuit breakers that are open in this process."""
    is_open = +_values(metrics.BREAKER_OPEN, "provider", "lane", "channel")
    return [OpenBreaker(provider, lane, channel) for provider, lane, channel in is_open]


class _CounterDelta:
    """Reads how much a Prometheus counter has grown since it was last read."""

    def __init__(self, metric: MetricWrapperBase, *labels: str) -> None:
        self._metric = metric
        self._labels = labels
        self._last = _values(metric, *labels)

    def since_last(self) -> Values:
        before, self._last = self._last, _values(self._metric, *self._labels)
        return self._last - before


class TrafficSampler:
    """Keeps this process's recent vendor calls and receipts, as many as the alert rules need."""

    def __init__(self, settings: AlertSettings) -> None:
        self.calls: list[Count] = []
        self.rejections: list[Count] = []
        self.receipts: list[Count] = []
        self.refusals: list[Count] = []
        self._blaming_receipts: list[Count] = []
        """Receipts in which `bad` counts those that blame the message or the recipient."""
        self._mass_refusals = _CounterDelta(metrics.MASS_REFUSALS, "provider", "audience")
        self._settings = settings
        self._attempts = _CounterDelta(metrics.ATTEMPTS, "lane", "provider", "outcome")
        self._recipient_faults = _CounterDelta(metrics.RECIPIENT_FAULTS, "lane", "provider")
        self._errors = _CounterDelta(metrics.VENDOR_ERRORS, "provider", "outcome", "code")
        self._receipts = _CounterDelta(metrics.RECEIPTS, "provider", "carrier", "result")
        self._unmatched_recipient_faults: Values = Counter()
        """A recipient's fault is counted just before its call, so some carry over to the next
        round.
        """

    def observe(self, now: float) -> None:
        """Add what was counted since the last round, and drop what is no longer needed."""
        sample, new = self._settings.sample, list(self._new_calls(now))
        self.calls = self._trimmed([*self.calls, *(calls for calls, _ in new)], sample, now)
        rejections = [*self.rejections, *(rejections for _, rejections in new)]
        self.rejections = self._trimmed(rejections, REJECTIONS_IN_A_ROW, now)
        results = self._receipts.since_last()
        receipts = [*self.receipts, *_receipt_counts(results, ("undelivered",), now)]
        self.receipts = self._trimmed(receipts, sample, now)
        blaming = [*self._blaming_receipts, *_receipt_counts(results, _BLAMING_RESULTS, now)]
        self._blaming_receipts = self._trimmed(blaming, REJECTIONS_IN_A_ROW, now)
        recent = now - min(_REFUSALS_SHOWN_FOR, self._settings.window)
        refusals = {(c.provider, c.group): c for c in [*self.refusals, *self._new_refusals(now)]}
        self.refusals = [count for count in refusals.values() if count.at > recent]

    def _new_calls(self, now: float) -> Iterable[tuple[Count, Count]]:
        """Yield two counts for each lane and provider: of vendor failures, and of rejections."""
        calls = self._attempts.since_last()
        self._unmatched_recipient_faults += self._recipient_faults.since_last()
        errors = self._errors.since_last().most_common()[::-1]
        any_codes = {provider: code for (provider, _, code), _ in errors}
        codes = {provider: code for (provider, verdict, code), _ in errors if verdict in _FAULTS}
        for lane, provider in {(lane, provider) for lane, provider, _ in calls}:
            faults = sum(calls[lane, provider, verdict] for verdict in _FAULTS)
            recipient_faults = min(faults, self._unmatched_recipient_faults[lane, provider])
            self._unmatched_recipient_faults[lane, provider] -= recipient_faults
            good, refused = (calls[lane, provider, v] for v in (Verdict.SENT, Verdict.ACCOUNT))
            rejected = recipient_faults + sum(
                calls[lane, provider, verdict] for verdict in _REJECTIONS
            )
            yield (
                Count(
                    now,
                    provider,
                    lane,
                    good,
                    faults - recipient_faults,
                    refused,
                    codes.get(provider),
                ),
                Count(now, provider, lane, good, rejected, code=any_codes.get(provider)),
            )

    def _new_refusals(self, now: float) -> Iterable[Count]:
        """Yield a count for each carrier or channel on which a vendor refuses nearly everything."""
        for (provider, audience), calls in self._mass_refusals.since_last().items():
            yield Count(now, provider, audience, 0, calls)
        for path in {(c.provider, c.group) for c in self._blaming_receipts if c.at == now}:
            counts = [c for c in self._blaming_receipts if (c.provider, c.group) == path]
            good, bad = sum(c.good for c in counts), sum(c.bad for c in counts)
            if bad >= max(REJECTIONS_IN_A_ROW, good + bad) * _NEARLY_ALL:
                yield Count(now, *path, good, bad)

    def _trimmed(self, counts: list[Count], enough: int, now: float) -> list[Count]:
        settings = self._settings
        by_path = defaultdict(list)
        for count in counts:
            if (count.good or count.bad) and count.at > now - settings.window:
                by_path[count.provider, count.group].append(count)
        return [c for path in by_path.values() for c in latest(path, enough, settings)]


def _receipt_counts(results: Values, bad_results: Iterable[str], now: float) -> Iterable[Count]:
    for provider, carrier in {(provider, carrier) for provider, carrier, _ in results}:
        bad = sum(results[provider, carrier, result] for result in bad_results)
        yield Count(now, provider, carrier, results[provider, carrier, "delivered"], bad)


def held_partitions(snapshots: dict[str, Snapshot], holds: Iterable[Hold]) -> list[tuple[str, int]]:
    """Return the send partitions in which only an operator's hold seems to keep records waiting.

    A held message with an ordering key stays in its partition, and so looks late from outside. If
    the whole partition has been read and a worker is free, nothing else in it is waiting.
    """
    selected = {hold.selector.lane for hold in holds if hold.state == "holding"}
    stages = (snapshots.get(f"send.{lane}") for lane in LANES if selected & {lane, None})
    return [
        (each.topic, each.partition)
        for stage in stages
        if stage and sum(each.in_flight for each in stage.partitions) < stage.concurrency
        for each in stage.partitions
        if each.retrying
        and each.lag == each.buffered + each.left_behind
        and not (each.held_back or each.parked)
    ]


class _StallStart(NamedTuple):
    offset: int | None
    since: float
    failures: int
    completed: int


class StallDetector:
    """Measures how long each partition that has work has been stuck at one offset."""

    def __init__(self) -> None:
        self._stall_starts: dict[tuple[str, str, int], _StallStart] = {}

    def observe(self, snapshots: dict[str, Snapshot], now: float) -> list[Stall]:
        before, self._stall_starts = self._stall_starts, {}
        stalls = []
        for stage, snapshot in snapshots.items():
            for each in snapshot.partitions:
                if not (each.lag or each.buffered):
                    continue
                key = stage, each.topic, each.partition
                start = before.get(key)
                if start and not _is_progressing(start, snapshot, each):
                    stalls.append(Stall(*key, now - start.since))
                else:
                    start = _StallStart(
                        each.blocking_offset, now, snapshot.failures, snapshot.completed
                    )
                self._stall_starts[key] = start
        return stalls


def _is_progressing(start: _StallStart, stage: Snapshot, partition: PartitionSnapshot) -> bool:
    """Return whether a partition has moved, or is only waiting for a due time or a free worker."""
    if partition.blocking_offset != start.offset:
        return True
    if partition.retrying:  # With no failure, a record is waiting for its time.
        return stage.failures == start.failures
    is_queued = partition.buffered and not (partition.in_flight or partition.parked)
    return bool(is_queued) and stage.completed > start.completed
