"""Each caller's backlog and latency: measured by every process, and added up from their reports."""

from bisect import bisect_left
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from itertools import accumulate, zip_longest

from msgspec.structs import replace

from pabal.alerts.reports import CallerLoad, ProcessReport
from pabal.consumer.snapshot import Snapshot
from pabal.domain.messages import LANES, Lane
from pabal.domain.tenants import caller_of
from pabal.infra import metrics

_LATENCY_WINDOW = 60.0
_MOST_LOADS = len(LANES) * metrics.MOST_CALLERS


class CallerSampler:
    """Measures the callers' load on this process, from its consumers and its latency histogram."""

    def __init__(self) -> None:
        self._history = deque([(0.0, metrics.CALLER_TIME_TO_VENDOR.counts())])

    def observe(self, snapshots: Mapping[str, Snapshot], now: float) -> list[CallerLoad]:
        backlogs = _added_up(_backlogs(snapshots, now))
        return [*backlogs, *self._latencies(now)]

    def _latencies(self, now: float) -> Iterator[CallerLoad]:
        history, totals = self._history, metrics.CALLER_TIME_TO_VENDOR.counts()
        history.append((now, totals))
        while history[1][0] <= now - _LATENCY_WINDOW:
            history.popleft()
        for lane in LANES:
            for caller in [caller for its_lane, caller in totals if its_lane == lane]:
                before = history[0][1].get((lane, caller), ())
                recent = [a - b for a, b in zip_longest(totals[lane, caller], before, fillvalue=0)]
                if any(recent):
                    yield CallerLoad(caller, lane, latencies=recent)


def merge_loads(reports: Iterable[ProcessReport]) -> list[CallerLoad]:
    """Return each caller's load in each lane over all processes, largest backlog first."""
    newest = {
        (load.caller, load.lane, load.partition or report.process): load
        for report in sorted(reports, key=lambda report: report.at)
        for load in report.callers
    }
    return _added_up(replace(load, partition=None) for load in newest.values())


def percentile(latencies: list[int], percent: int) -> float | None:
    """Return the upper bound of the bucket that holds a percentile, or the highest finite one."""
    if not any(latencies):
        return None
    bounds = metrics.TIME_TO_VENDOR_BOUNDS
    bucket = bisect_left(list(accumulate(latencies)), sum(latencies) * percent / 100)
    return bounds[min(bucket, len(bounds) - 1)]


def _backlogs(snapshots: Mapping[str, Snapshot], now: float) -> Iterator[CallerLoad]:
    for lane in LANES:
        stages = filter(None, (snapshots.get(f"{stage}.{lane}") for stage in ("resolve", "send")))
        for partition in (each for stage in stages for each in stage.partitions):
            for tenant, (records, oldest) in partition.tenants.items():
                if isinstance(tenant, str):  # An unreadable record has no caller.
                    age = 0.0 if oldest is None else max(0.0, round(now - oldest / 1000, 1))
                    where = f"{partition.topic}[{partition.partition}]"
                    yield CallerLoad(caller_of(tenant), lane, records, age, partition=where)


def _added_up(loads: Iterable[CallerLoad]) -> list[CallerLoad]:
    totals: dict[tuple[str, Lane, str | None], CallerLoad] = {}
    for load in loads:
        key = load.caller, load.lane, load.partition
        other = totals.get(key) or CallerLoad(load.caller, load.lane)
        totals[key] = CallerLoad(
            load.caller,
            load.lane,
            load.backlog + other.backlog,
            max(load.oldest_age, other.oldest_age),
            list(map(sum, zip_longest(load.latencies, other.latencies, fillvalue=0))),
            load.partition,
        )
    return sorted(totals.values(), key=lambda load: -load.backlog)[:_MOST_LOADS]
