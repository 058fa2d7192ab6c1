"""Logging that a flood of failing records cannot overwhelm."""

import logging
from collections import Counter
from collections.abc import Mapping
from time import monotonic

logger = logging.getLogger("pabal.consumer")

_LINES = 5
_PERIOD = 10.0


class ThrottledLogger:
    """Logs each message at most five times in ten seconds, and counts the lines it suppressed."""

    def __init__(self, group: str) -> None:
        self._group = group
        self._period_ends = 0.0
        self._written: Counter[str] = Counter()
        self._suppressed: Counter[str] = Counter()

    def log(
        self,
        level: int,
        message: str,
        fields: Mapping[str, object],
        error: BaseException | None = None,
    ) -> None:
        if (now := monotonic()) >= self._period_ends:
            self._period_ends = now + _PERIOD
            self._written.clear()
        if self._written[message] >= _LINES:
            self._suppressed[message] += 1
            return
        self._written[message] += 1
        extra = {"group": self._group, **fields}
        if suppressed := self._suppressed.pop(message, 0):
            extra["left_out"] = suppressed
        if "offset" in fields:  # The standard formatter shows no `extra`.
            message += " ({topic}[{partition}]@{offset})".format_map(fields)
        logger.log(level, message, exc_info=error, extra=extra)
