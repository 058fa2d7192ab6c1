"""Reads a process's own counters and consumers, so that watching costs a message nothing."""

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
"""By the values of a metric's labels, in the order declared."""


def _values(metric: MetricWrapperBase) -> Values:
    """This process's own, with several workers too."""
    samples = (sample for family in metric.collect() for sample in family.samples)
    return Counter(
        {tuple(s.labels.values()): int(s.value) for s in samples if not s.name.endswith("_created")}
    )


def open_breakers() -> list[OpenBreaker]:
    is_open = +_values(metrics.BREAKER_OPEN)
    return [OpenBreaker(provider, lane, channel) for lane, channel, provider in is_open]


class _Growth:
    def __init__(self, metric: MetricWrapperBase) -> None:
        self._metric = metric
        self._last = _values(metric)

    def since_last(self) -> Values:
        before, self._last = self._last, _values(self._metric)
        return self._last - before


class Traffic:
    """The latest calls and receipts: for each path, no more than the rules need."""

    def __init__(self, settings: AlertSettings) -> None:
        self.calls: list[Count] = []
        self.rejections: list[Count] = []
        self.receipts: list[Count] = []
        self.refusals: list[Count] = []
        self._blaming_receipts: list[Count] = []
        """The bad are those that blame the message or the recipient."""
        self._mass_refusals = _Growth(metrics.MASS_REFUSALS)
        self._settings = settings
        self._attempts = _Growth(metrics.ATTEMPTS)
        self._excuses = _Growth(metrics.RECIPIENT_FAULTS)
        self._errors = _Growth(metrics.VENDOR_ERRORS)
        self._receipts = _Growth(metrics.RECEIPTS)
        self._excused: Values = Counter()
        """An excuse is counted a moment before its call, so some may be left for the next round."""

    def observe(self, now: float) -> None:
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
        """For each path, its calls and its rejections."""
        calls = self._attempts.since_last()
        self._excused += self._excuses.since_last()
        errors = self._errors.since_last().most_common()[::-1]
        any_codes = {provider: code for (provider, _, code), _ in errors}
        codes = {provider: code for (provider, verdict, code), _ in errors if verdict in _FAULTS}
        for lane, provider in {labels[:2] for labels in calls}:
            faults = sum(calls[lane, provider, verdict] for verdict in _FAULTS)
            excused = min(faults, self._excused[lane, provider])
            self._excused[lane, provider] -= excused
            good, refused = (calls[lane, provider, v] for v in (Verdict.SENT, Verdict.ACCOUNT))
            rejected = excused + sum(calls[lane, provider, verdict] for verdict in _REJECTIONS)
            yield (
                Count(now, provider, lane, good, faults - excused, refused, codes.get(provider)),
                Count(now, provider, lane, good, rejected, code=any_codes.get(provider)),
            )

    def _new_refusals(self, now: float) -> Iterable[Count]:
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
    for provider, carrier in {labels[:2] for labels in results}:
        bad = sum(results[provider, carrier, result] for result in bad_results)
        yield Count(now, provider, carrier, results[provider, carrier, "delivered"], bad)


def held_partitions(snapshots: dict[str, Snapshot], holds: Iterable[Hold]) -> list[tuple[str, int]]:
    """A held message with an ordering key waits in place, and looks like a late one from outside.

    With all of a partition read and a worker free, no other key in it waits for its turn.
    """
    selected = {hold.selector.lane for hold in holds if hold.state == "holding"}
    stages = (snapshots.get(f"send.{lane}") for lane in LANES if selected & {lane, None})
    return [
        (each.topic, each.partition)
        for stage in stages
        if stage and sum(each.in_flight for each in stage.partitions) < stage.concurrency
        for each in stage.partitions
        if each.retrying and each.lag == each.buffered and not (each.held_back or each.parked)
    ]


class _Standstill(NamedTuple):
    offset: int | None
    since: float
    failures: int
    completed: int


class Stalls:
    """Times how long each partition with work has stood at one offset."""

    def __init__(self) -> None:
        self._standing: dict[tuple[str, str, int], _Standstill] = {}

    def observe(self, snapshots: dict[str, Snapshot], now: float) -> list[Stall]:
        before, self._standing = self._standing, {}
        stalls = []
        for stage, snapshot in snapshots.items():
            for each in snapshot.partitions:
                if not (each.lag or each.buffered):
                    continue
                key = stage, each.topic, each.partition
                stand = before.get(key)
                if stand and not _has_excuse(stand, snapshot, each):
                    stalls.append(Stall(*key, now - stand.since))
                else:
                    stand = _Standstill(
                        each.blocking_offset, now, snapshot.failures, snapshot.completed
                    )
                self._standing[key] = stand
        return stalls


def _has_excuse(stand: _Standstill, stage: Snapshot, partition: PartitionSnapshot) -> bool:
    if partition.blocking_offset != stand.offset:
        return True
    if partition.retrying:  # With no failure, a record is waiting for its time.
        return stage.failures == stand.failures
    is_queued = partition.buffered and not (partition.in_flight or partition.parked)
    return bool(is_queued) and stage.completed > stand.completed
