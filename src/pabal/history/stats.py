"""Traffic statistics: what each event adds to the rollups, and how they are summarised."""

import math
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from datetime import datetime
from functools import lru_cache
from typing import Annotated, Any, Literal, get_args

from msgspec import Meta, Struct

from pabal.domain.event_columns import StepColumns
from pabal.domain.messages import Carrier, Channel, Lane
from pabal.history.retention import PERIOD, RetentionCutoff
from pabal.infra.times import utc_datetime

Dimension = Literal["lane", "channel", "provider", "carrier"]
DIMENSIONS: tuple[Dimension, ...] = get_args(Dimension)

STEPS = (10, 60, 600, 3600, 86_400)
"""The seconds that a point may cover. Each has rollups of its own."""
MOST_POINTS = 1500
_USUAL_POINTS = 200
_BINS_PER_DOUBLING = 3
_GROUP = ("slot", *DIMENSIONS)
_OVER_A_YEAR = 400 * 86_400

OverdueCounter = Callable[
    [range, Sequence[Dimension], Mapping[Dimension, str]], Awaitable[Sequence[Sequence[Any]]]
]
"""Given a span, `by` and `only`, counts overdue receipts as rows of (start, the `by`, count)."""

Fact = tuple[Any, ...]
"""One thing to count: its 10-second slot, four dimensions, a measure and the measure's value."""


class Figures(Struct):
    """Counts and latencies for one group of traffic.

    A dimension is null if it was not asked for, or is not known.
    """

    lane: Lane | None = None
    channel: Channel | None = None
    provider: str | None = None
    carrier: Carrier | None = None
    accepted: Annotated[int, Meta(description="Messages. They have no vendor yet.")] = 0
    attempts: Annotated[dict[str, int], Meta(description="Calls to vendors, by outcome.")] = {}
    endings: Annotated[dict[str, int], Meta(description="Deliveries, by status.")] = {}
    receipts: Annotated[
        dict[str, int], Meta(description="By status; `overdue` is late, and `sent` never came.")
    ] = {}
    p50_ms: Annotated[int, Meta(description="From intake, or `send_at`, to sending.")] | None = None
    p99_ms: int | None = None


class Point(Figures, kw_only=True):
    at: Annotated[datetime, Meta(description="When its step begins.")]


class Stats(Struct):
    """Traffic statistics for a range of time, in total and for each step.

    The range is widened to whole steps. A step in which nothing happened has no point.
    """

    since: datetime
    until: datetime
    step: Annotated[int, Meta(description="Seconds that a point covers.")]
    totals: list[Figures]
    points: list[Point]


def kept_since(step: int, retention: RetentionCutoff) -> float:
    """Return the time from which rollups of this resolution are kept."""
    if step == STEPS[0]:
        return retention.now - PERIOD
    return retention.cutoff if step < 3600 else min(retention.now - _OVER_A_YEAR, retention.cutoff)


def usual_step(since: float, until: float, retention: RetentionCutoff) -> int:
    """Return the finest resolution that is kept for this range and fits a chart's points."""
    kept = [step for step in STEPS if since >= kept_since(step, retention)]
    return next((step for step in kept if until - since <= _USUAL_POINTS * step), STEPS[-1])


def facts_of(steps: StepColumns, concluding: StepColumns) -> Counter[Fact]:
    """Count the vendor calls and latencies in `steps`, and the final results in `concluding`."""
    facts: Counter[Fact] = Counter()
    slotted = _with_slots(steps)
    calls = slotted.with_column("waited", list(map(_latency_bin, steps["waited_ms"])))
    for (*group, verdict, waited), count in calls.counts(*_GROUP, "verdict", "waited").items():
        if verdict:
            facts[*group, "attempts", verdict] += count
        if waited is not None:
            facts[*group, "waited", waited] += count
    ends = slotted if concluding is steps else _with_slots(concluding)
    for (*group, is_receipt, status), count in ends.counts(*_GROUP, "receipt", "status").items():
        facts[*group, "receipts" if is_receipt else "endings", status] += count
    return facts


def _with_slots(steps: StepColumns) -> StepColumns:
    return steps.with_period("slot", STEPS[0])


@lru_cache(maxsize=1 << 14)
def _latency_bin(waited_ms: int | None) -> int | None:
    return None if waited_ms is None else round(math.log2(waited_ms or 1) * _BINS_PER_DOUBLING)


def summary(
    rows: Iterable[Sequence[Any]], by: Sequence[Dimension], since: int, until: int, step: int
) -> Stats:
    """Build statistics from rows of (start, the dimensions `by`, measure, value, count)."""
    totals: defaultdict[tuple[str, ...], Counter[tuple[str, str]]] = defaultdict(Counter)
    points: defaultdict[tuple[Any, ...], dict[tuple[str, str], int]] = defaultdict(dict)
    for start, *group, measure, value, count in rows:
        totals[tuple(group)][measure, value] += count
        points[start, *group][measure, value] = count
    return Stats(
        since=utc_datetime(since),
        until=utc_datetime(until),
        step=step,
        totals=[Figures(**_fields(by, group, totals[group])) for group in sorted(totals)],
        points=[
            Point(at=utc_datetime(key[0]), **_fields(by, key[1:], points[key]))
            for key in sorted(points)
        ],
    )


def _fields(
    by: Sequence[Dimension], group: Sequence[str], counts: dict[tuple[str, str], int]
) -> dict[str, Any]:
    measures: defaultdict[str, dict[str, int]] = defaultdict(dict)
    for (measure, value), count in counts.items():
        measures[measure][value] = count
    waits = sorted((int(number), count) for number, count in measures["waited"].items())
    return {
        **{name: value or None for name, value in zip(by, group, strict=True)},
        **{name: measures[name] for name in ("attempts", "endings", "receipts")},
        "accepted": sum(measures["accepted"].values()),
        "p50_ms": _quantile(waits, 0.5),
        "p99_ms": _quantile(waits, 0.99),
    }


def _quantile(bins: list[tuple[int, int]], share: float) -> int | None:
    """Estimate a quantile as the middle of its histogram bin, which is within 13% of the truth."""
    remaining = share * sum(count for _, count in bins)
    for number, count in bins:
        remaining -= count
        if remaining <= 0:
            return round(math.exp2(number / _BINS_PER_DOUBLING))
    return None
