"""The logger for librdkafka's log lines, and for Pabal's own about Kafka."""

import logging
from time import monotonic

from confluent_kafka import KafkaError

_PERIOD = 10.0


class _RepeatFilter(logging.Filter):
    """Lets each distinct warning through once in ten seconds.

    A client that cannot reach its broker logs twenty a second.
    """

    def __init__(self) -> None:
        super().__init__()
        self._seen: set[tuple[str, object]] = set()
        self._period_ends = 0.0

    def filter(self, record: logging.LogRecord) -> bool:
        if record.levelno < logging.WARNING:
            return True
        if (now := monotonic()) >= self._period_ends:
            self._period_ends, self._seen = now + _PERIOD, set()
        line = record.getMessage().partition(" (after ")[0], getattr(record, "error", None)
        is_new = line not in self._seen
        self._seen.add(line)
        return is_new


logger = logging.getLogger("pabal.log.kafka")
logger.addFilter(_RepeatFilter())


def warn(message: str, error: KafkaError) -> None:
    """Log a warning with Kafka's reason in its text, since the standard formatter hides fields."""
    logger.warning("%s: %s", message, error.str(), extra={"error": error.str()})
