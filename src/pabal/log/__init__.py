"""The log of topics that the consumer reads and the platform writes: Kafka, or a local file."""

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
