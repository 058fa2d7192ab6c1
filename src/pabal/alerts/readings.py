"""The results of the alert rules. A rule that lacks evidence either way gives no reading."""

from enum import StrEnum
from typing import Literal, NamedTuple

Severity = Literal["critical", "warning"]


class Condition(StrEnum):
    """What can be wrong, most informative first. Each value is an anchor in the runbook."""

    KAFKA_UNAVAILABLE = "kafka-away"
    REDIS_UNAVAILABLE = "redis-away"
    DATABASE_UNAVAILABLE = "database-away"
    DISK_FAILING = "disk-failing"
    REDIS_EVICTING = "redis-evicting"
    CREDENTIALS_REFUSED = "credentials-refused"
    BREAKER_OPEN = "breaker-open"
    CALLS_FAILING = "calls-failing"
    EVERYTHING_REJECTED = "everything-rejected"
    RECEIPTS_FAILING = "receipts-failing"
    STAGE_SILENT = "stage-silent"
    PARTITION_STALLED = "partition-stalled"
    LANE_LATE = "lane-late"
    MESSAGES_OVERDUE = "messages-overdue"
    HISTORY_BEHIND = "history-behind"
    DEAD_LETTERS_GROWING = "dead-letters-growing"
    BUDGET_SPENT = "budget-spent"
    BUDGET_NEARLY_SPENT = "budget-nearly-spent"
    RECEIVER_REFUSING = "receiver-refusing"
    RELOAD_FAILING = "reload-failing"


class Healthy(NamedTuple):
    """Evidence that a subject does not have this condition."""

    subject: str
    condition: Condition


class Unhealthy(NamedTuple):
    """Evidence that a subject has this condition, with the text for its alert."""

    subject: str
    """What is at fault. A subject has one incident at a time, whatever its conditions."""
    condition: Condition
    title: str
    detail: str
    severity: Severity = "critical"
    causes: tuple[str, ...] = ()
    """Subjects whose own trouble would explain this. If one has any, only it raises an alert."""


Reading = Healthy | Unhealthy


def vendor_subject(provider: str) -> str:
    return f"vendor:{provider}"


def receiver_subject(receiver: str) -> str:
    return f"receiver:{receiver}"
