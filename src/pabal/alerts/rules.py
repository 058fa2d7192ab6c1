"""Evaluates measurements against the alert thresholds. No I/O, and the time is passed in."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from pabal.alerts.budget_rules import budget_readings
from pabal.alerts.caller_load import merge_loads
from pabal.alerts.lane_backlog import waiting_messages
from pabal.alerts.readings import (
    Condition,
    Healthy,
    Reading,
    Severity,
    Unhealthy,
    receiver_subject,
    vendor_subject,
)
from pabal.alerts.reports import CallerLoad, ProcessReport
from pabal.alerts.vendor_rules import OF_VENDORS, VendorRules
from pabal.consumer.inspection import GroupLag
from pabal.delivery.routing.receipt_breaker import CarrierPath, ReceiptBreakerState
from pabal.domain.messages import LANES, Channel, Lane
from pabal.domain.weights import Weights
from pabal.settings import Settings
from pabal.usage.pricing import PriceList
from pabal.usage.rules import BudgetBalance

BACK_ENDS = {
    "kafka": (Condition.KAFKA_UNAVAILABLE, "Kafka is unavailable"),
    "redis": (Condition.REDIS_UNAVAILABLE, "Redis is unavailable"),
    "database": (Condition.DATABASE_UNAVAILABLE, "The database is unavailable"),
    "disk": (Condition.DISK_FAILING, "The embedded files cannot be used"),
}
_STAGES = "stages"
_MOST_NAMED = 5
_HISTORY_LIMIT = 300


@dataclass
class Facts:
    """The measurements that the rules evaluate. None means that one cannot be taken just now."""

    reports: Sequence[ProcessReport] = ()
    """The latest report of each live process."""
    is_cut_off: bool = False
    """The shared alert state is unreachable, so other processes' reports may be missing."""
    lags: Mapping[str, GroupLag] | None = None
    """The lag of the lanes' stages, of history, and of any stage that no process runs."""
    overdue: Mapping[Lane, float] | None = None
    """Seconds that a scheduled or released message has waited past its time."""
    weights: Mapping[Channel, Weights] | None = None
    """Routing weights that an operator has set in place of those in the settings."""
    receipt_breakers: Mapping[CarrierPath, ReceiptBreakerState] | None = None
    dead_letters: int | None = None
    """Dead letters within the alert window."""
    evictions: int | None = None
    """Keys that Redis evicted within the alert window."""
    budgets: Mapping[str, BudgetBalance | None] | None = None
    of_receivers: Sequence[Reading] = ()
    open_subjects: Collection[str] = field(default_factory=tuple)

    @property
    def running(self) -> set[str]:
        return {stage for report in self.reports for stage in report.stages}


class AlertRules:
    """Turns facts into a healthy or unhealthy reading for each subject and condition.

    `stage_lanes` names every stage, with the lane that its lag delays, if any. `send_topic` returns
    the topic of a lane and route.
    """

    def __init__(
        self,
        settings: Settings,
        stage_lanes: Mapping[str, Lane | None],
        send_topic: Callable[[Lane, str], str],
    ) -> None:
        self._settings = settings
        self._limits = settings.alerts
        self._stage_lanes = stage_lanes
        self._lowest_prices = PriceList(settings).lowest_price.values()
        self._vendors_of = {
            send_topic(lane, route): tuple(map(vendor_subject, providers))
            for route, providers in (
                {entry.name: [entry.name] for entry in settings.push_providers} | settings.channels
            ).items()
            for lane in LANES
        }

    def read(self, facts: Facts, now: float) -> list[Reading]:
        """Return this round's readings. A condition that is read both ways counts as unhealthy.

        While the facts may be incomplete (`is_cut_off`), no healthy reading is given.
        """
        readings = [
            *self._back_ends(facts),
            *self._evictions(facts),
            *self._vendors(facts, now),
            *self._silent_stages(facts),
            *self._stalls(facts),
            *self._late_lanes(facts),
            *self._overdue(facts),
            *self._history(facts),
            *self._dead_letters(facts),
            *budget_readings(facts.budgets or {}, self._lowest_prices),
            *self._receivers(facts),
            self._reloading(facts),
        ]
        return [each for each in readings if isinstance(each, Unhealthy) or not facts.is_cut_off]

    def _back_ends(self, facts: Facts) -> Iterator[Reading]:
        for name, (condition, title) in BACK_ENDS.items():
            if causes := [
                report.outages[name] for report in facts.reports if name in report.outages
            ]:
                detail = f"It fails {len(causes)} of {len(facts.reports)} processes: {causes[0]}"
                yield Unhealthy(name, condition, title, detail)
            else:
                yield Healthy(name, condition)

    def _evictions(self, facts: Facts) -> Iterator[Reading]:
        if facts.evictions:
            detail = f"It evicted {facts.evictions:,} keys in {_span(self._limits.window)}."
            yield Unhealthy("redis", Condition.REDIS_EVICTING, "Redis is evicting keys", detail)
        elif facts.evictions is not None:
            yield Healthy("redis", Condition.REDIS_EVICTING)

    def _vendors(self, facts: Facts, now: float) -> Iterator[Reading]:
        providers = {name for report in facts.reports for name in report.providers}
        providers -= self._without_weight(facts)
        for provider in sorted(providers):
            rules = VendorRules(provider, facts.reports, self._limits)
            yield from rules.of_calls()
            yield from rules.of_rejections()
            yield from rules.of_receipts(
                facts.receipt_breakers, self._settings.receipts.window, now
            )
        for subject in set(facts.open_subjects) - set(map(vendor_subject, providers)):
            if subject.startswith(vendor_subject("")):  # It is out of use, so no call can clear it.
                yield from (Healthy(subject, each) for each in OF_VENDORS)

    def _without_weight(self, facts: Facts) -> set[str]:
        """Return the providers that get no traffic, because their weight is 0 on every channel."""
        if facts.weights is None:
            return set()
        channels = self._settings.channels
        in_force = {name: Weights(each) for name, each in channels.items()} | dict(facts.weights)
        routed = {provider for weights in channels.values() for provider in weights}
        return {name for name in routed if not any(w.of(name, None) for w in in_force.values())}

    def _silent_stages(self, facts: Facts) -> Iterator[Reading]:
        if facts.lags is None or facts.is_cut_off:
            return
        idle = sorted(self._stage_lanes.keys() - facts.running)
        lags = {name: facts.lags[name].true_lag for name in idle if name in facts.lags}
        if silent := [f"{name} (lag {lag:,})" for name, lag in lags.items() if lag]:
            title, detail = "A stage has work and no process", f"Nothing runs {_some(silent)}."
            yield Unhealthy(
                _STAGES, Condition.STAGE_SILENT, title, detail, causes=("kafka", "disk")
            )
        elif len(lags) == len(idle):
            yield Healthy(_STAGES, Condition.STAGE_SILENT)

    def _stalls(self, facts: Facts) -> Iterator[Reading]:
        possibly_stalled = set()
        for stall in sorted((s for r in facts.reports for s in r.stalls), key=lambda s: -s.seconds):
            lane = self._stage_lanes.get(stall.stage)
            subject = _lane_subject(lane) if lane else _STAGES
            # A new owner counts from zero, so even a short stall is no sign of health.
            possibly_stalled.add(subject)
            if stall.seconds >= self._limits.stall:
                yield Unhealthy(
                    subject,
                    Condition.PARTITION_STALLED,
                    f"A partition of {stall.stage} has stalled",
                    f"{stall.topic}[{stall.partition}] has not moved for {_span(stall.seconds)}.",
                    _severity(lane or "realtime"),
                    (*BACK_ENDS, *self._vendors_of.get(stall.topic, ())),
                )
        for subject in {_STAGES, *map(_lane_subject, LANES)} - possibly_stalled:
            yield Healthy(subject, Condition.PARTITION_STALLED)

    def _late_lanes(self, facts: Facts) -> Iterator[Reading]:
        if facts.lags is None:
            return
        running, loads = facts.running, merge_loads(facts.reports)
        held = {partition for report in facts.reports for partition in report.held}
        for lane in LANES:
            subject, limit = _lane_subject(lane), getattr(self._limits.oldest_message, lane)
            stages = [name for name, its_lane in self._stage_lanes.items() if its_lane == lane]
            waiting = [(n, p) for n in stages for p in facts.lags[n].partitions if p.true_lag]
            waiting = [(n, p) for n, p in waiting if (p.topic, p.partition) not in held]
            for stage, each in sorted(waiting, key=lambda pair: -(pair[1].blocking_age or 0)):
                if each.blocking_age is None or each.blocking_age < limit:
                    continue
                causes = (*BACK_ENDS, *self._vendors_of.get(each.topic, ()))
                messages = waiting_messages([each], facts.reports)
                yield Unhealthy(
                    subject,
                    Condition.LANE_LATE,
                    f"The {lane} lane is late",
                    f"The oldest of {messages:,} in {each.topic}[{each.partition}]"
                    f" has waited {_span(each.blocking_age)}.{_largest_backlogs(loads, lane)}",
                    _severity(lane),
                    causes if stage in running else (*causes, _STAGES),
                )
            if all(p.blocking_age is not None and p.blocking_age < limit / 2 for _, p in waiting):
                yield Healthy(subject, Condition.LANE_LATE)

    def _overdue(self, facts: Facts) -> Iterator[Reading]:
        for lane, seconds in (facts.overdue or {}).items():
            subject, limit = _lane_subject(lane), getattr(self._limits.oldest_message, lane)
            if seconds >= limit:
                yield Unhealthy(
                    subject,
                    Condition.MESSAGES_OVERDUE,
                    f"Messages of the {lane} lane are overdue",
                    f"One that was scheduled or released should have left {_span(seconds)} ago.",
                    _severity(lane),
                    (*BACK_ENDS, _STAGES),
                )
            elif seconds < limit / 2:
                yield Healthy(subject, Condition.MESSAGES_OVERDUE)

    def _history(self, facts: Facts) -> Iterator[Reading]:
        if facts.lags is None:
            return
        lag, condition = facts.lags["history"], Condition.HISTORY_BEHIND
        age = lag.oldest_age if lag.true_lag else 0
        if age is not None and age >= _HISTORY_LIMIT:
            detail = f"The oldest of {lag.true_lag:,} records of events has waited {_span(age)}."
            causes = (*BACK_ENDS, _STAGES)
            yield Unhealthy("history", condition, "History is behind", detail, "warning", causes)
        elif age is not None and age < _HISTORY_LIMIT / 2:
            yield Healthy("history", condition)

    def _receivers(self, facts: Facts) -> Iterator[Reading]:
        yield from facts.of_receivers
        in_use = set(map(receiver_subject, self._limits.receivers))
        for subject in set(facts.open_subjects) - in_use:
            if subject.startswith(receiver_subject("")):  # It has been taken out of the settings.
                yield Healthy(subject, Condition.RECEIVER_REFUSING)

    def _reloading(self, facts: Facts) -> Reading:
        subject, condition = "credentials", Condition.RELOAD_FAILING
        causes = sorted({cause for report in facts.reports for cause in report.reload_failures})
        if not causes:
            return Healthy(subject, condition)
        detail = f"The old ones stay in use. {'; '.join(causes)}."
        return Unhealthy(subject, condition, "New credentials cannot be loaded", detail, "warning")

    def _dead_letters(self, facts: Facts) -> Iterator[Reading]:
        subject, condition = "dead-letters", Condition.DEAD_LETTERS_GROWING
        if facts.dead_letters is None:
            return
        if facts.dead_letters >= self._limits.dead_letters:
            detail = f"{facts.dead_letters:,} came in the last {_span(self._limits.window)}."
            vendors = tuple(map(vendor_subject, self._settings.providers))
            yield Unhealthy(
                subject, condition, "Dead letters are growing", detail, "warning", vendors
            )
        elif facts.dead_letters < self._limits.dead_letters / 2:
            yield Healthy(subject, condition)


def _largest_backlogs(loads: Sequence[CallerLoad], lane: Lane) -> str:
    """Return a sentence that names the callers who have a tenth or more of a lane's backlog."""
    waiting = [load for load in loads if load.lane == lane and load.backlog]
    least = sum(load.backlog for load in waiting) / 10
    named = [f"{load.caller} ({load.backlog:,})" for load in waiting if load.backlog >= least]
    return f" Largest backlog in the lane: {_some(named)}." if named else ""


def _lane_subject(lane: Lane) -> str:
    return f"lane:{lane}"


def _severity(lane: Lane) -> Severity:
    return "critical" if lane == "realtime" else "warning"


def _span(seconds: float) -> str:
    return f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:.0f} min"


def _some(names: list[str]) -> str:
    more = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {more} more" if more > 0 else "")
