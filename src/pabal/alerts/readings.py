"""What the rules conclude. Where they can say neither "bad" nor "well", they give no reading."""

from enum import StrEnum
from typing import Literal, NamedTuple

Severity = Literal["critical", "warning"]


class Condition(StrEnum):
    """Each value is the anchor of its entry in the runbook. The more telling come first."""

    KAFKA_AWAY = "kafka-away"
    REDIS_AWAY = "redis-away"
    DATABASE_AWAY = "database-away"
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
    RECEIVER_REFUSING = "receiver-refusing"


class Well(NamedTuple):
    subject: str
    condition: Condition


class Bad(NamedTuple):
    subject: str
    """What is at fault. A subject has one incident at a time, whatever its conditions."""
    condition: Condition
    title: str
    detail: str
    severity: Severity = "critical"
    causes: tuple[str, ...] = ()
    """Subjects whose trouble would explain this, and then raise the only alert."""


Reading = Well | Bad


def vendor_subject(provider: str) -> str:
    return f"vendor:{provider}"


def receiver_subject(receiver: str) -> str:
    return f"receiver:{receiver}"
