"""The logger for librdkafka's lines and our own about it."""

import logging
from time import monotonic

_PERIOD = 10.0


class _WithoutRepeats(logging.Filter):
    """Passes each warning once a period. A client with no broker has twenty a second."""

    def __init__(self) -> None:
        super().__init__()
        self._seen: set[tuple[str, object]] = set()
        self._period_ends = 0.0

    def filter(self, record: logging.LogRecord) -> bool:
        if record.levelno < logging.WARNING:
            return True
        if (now := monotonic()) >= self._period_ends:
            self._period_ends, self._seen = now + _PERIOD, set()
        gist = record.getMessage().partition(" (after ")[0], getattr(record, "error", None)
        is_new = gist not in self._seen
        self._seen.add(gist)
        return is_new


logger = logging.getLogger("pabal.log.kafka")
logger.addFilter(_WithoutRepeats())
