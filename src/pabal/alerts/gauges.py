"""Prometheus gauges for the whole installation, which only the alert leader exports."""

from collections.abc import Iterator, Mapping, Sequence

from prometheus_client.core import GaugeMetricFamily, Metric

from pabal.alerts.caller_load import merge_loads
from pabal.alerts.incidents import Incident, pending_for
from pabal.alerts.lane_backlog import waiting_messages
from pabal.alerts.rules import Facts
from pabal.framework.backlog import by_lane
from pabal.settings import Settings


def leader_gauges(
    settings: Settings, facts: Facts, incidents: Sequence[Incident], evaluated_at: float
) -> Iterator[Metric]:
    """Yield gauges of the lanes' and callers' backlogs, recent dead letters and open alerts."""
    lanes = by_lane(facts.lags) if facts.lags else {}
    yield _gauge(
        "pabal_lane_backlog",
        "Messages that wait to be resolved or sent.",
        ["lane"],
        {(lane,): waiting_messages(lag.partitions, facts.reports) for lane, lag in lanes.items()},
    )
    yield _gauge(
        "pabal_lane_oldest_age_seconds",
        "How long the oldest of them has waited.",
        ["lane"],
        {(lane,): lag.oldest_age or 0 for lane, lag in lanes.items()},
    )
    loads = [load for load in merge_loads(facts.reports) if load.backlog]
    yield _gauge(
        "pabal_caller_backlog",
        "A caller's messages that wait to be resolved or sent.",
        ["lane", "caller"],
        {(load.lane, load.caller): load.backlog for load in loads},
    )
    yield _gauge(
        "pabal_caller_oldest_age_seconds",
        "How long the oldest of a caller's messages has waited.",
        ["lane", "caller"],
        {(load.lane, load.caller): load.oldest_age for load in loads},
    )
    yield _gauge(
        "pabal_dead_letters_recent",
        "Dead letters that came within alerts.window.",
        [],
        {} if facts.dead_letters is None else {(): facts.dead_letters},
    )
    yield _gauge(
        "pabal_alerts_open",
        "1 for each open alert.",
        ["subject", "severity"],
        {(each.subject, each.severity): 1 for each in incidents if each.closed_at is None},
    )
    yield _gauge(
        "pabal_alert_notices_waiting",
        "Openings and closings that a receiver has not accepted yet.",
        ["receiver"],
        {(name,): len(pending_for(name, incidents)) for name in settings.alerts.receivers},
    )
    yield _gauge(
        "pabal_alerts_judged_timestamp_seconds",
        "When the conditions were last checked.",
        [],
        {(): evaluated_at},
    )


def _gauge(
    name: str, documentation: str, labels: list[str], values: Mapping[tuple[str, ...], float]
) -> Metric:
    family = GaugeMetricFamily(name, documentation, labels=labels)
    for label_values, value in values.items():
        family.add_metric(label_values, value)
    return family
