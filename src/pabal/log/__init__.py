"""What the consumer reads and the stages write: Kafka, or an embedded file."""

from pabal.log.interface import (
    Group,
    Log,
    LogBroken,
    LogUnavailable,
    Produce,
    RecordRefused,
    Topic,
)

__all__ = ["Group", "Log", "LogBroken", "LogUnavailable", "Produce", "RecordRefused", "Topic"]
