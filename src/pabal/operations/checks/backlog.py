"""Finds queued deliveries that nothing will send, because their provider was renamed or removed."""

from collections import Counter
from collections.abc import Collection

from pabal.consumer.inspection import Inspector, measure
from pabal.domain.messages import LANES
from pabal.framework.topics import Topics
from pabal.log import LogUnavailable
from pabal.operations.findings import Finding, fault, ok, warning
from pabal.settings import Settings

_CHECK = "topics.backlog"


def check_backlog(
    settings: Settings, inspector: Inspector, names: Collection[str]
) -> list[Finding]:
    """Report send topics with a backlog and no provider. `names` are all the topics. It blocks."""
    try:
        return _orphaned(settings, inspector, names) or [ok(_CHECK, "no backlog lacks a provider")]
    except LogUnavailable as error:
        fix = "Run the doctor again. Pabal's user must be allowed to describe its groups."
        return [warning(_CHECK, f"not checked: {error}", fix)]


def _orphaned(settings: Settings, inspector: Inspector, names: Collection[str]) -> list[Finding]:
    topics, findings = Topics(settings.topics.prefix), []
    for lane in LANES:
        start = topics.send(lane, "")
        served = {topics.send(lane, route) for route in settings.routes}
        orphans = [name for name in names if name.startswith(start) and name not in served]
        for topic, count in _waiting(inspector, start.removesuffix("."), orphans).items():
            findings.append(
                fault(
                    _CHECK,
                    f"{topic} holds {count:,} unsent records of one or more messages each, and no"
                    " provider serves it",
                    f"Put back a provider for {topic.removeprefix(start)!r} until the topic has"
                    " drained. Whatever has expired is then recorded as such, and not sent.",
                )
            )
    return findings


def _waiting(inspector: Inspector, group: str, topics: list[str]) -> Counter[str]:
    waiting: Counter[str] = Counter()
    if topics:
        checkpoints = inspector.checkpoints(group)
        for partition, extent in inspector.extents(topics).items():
            lag = measure(partition, checkpoints.get(partition), extent)
            waiting[partition.topic] += lag.true_lag
    return +waiting
