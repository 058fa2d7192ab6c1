import logging
from collections import Counter
from collections.abc import Mapping
from time import monotonic

logger = logging.getLogger("pabal.consumer")

_LINES = 5
_PERIOD = 10.0


class Reporter:
    """Logs each sentence a few times a period at most, and says how many it left out."""

    def __init__(self, group: str) -> None:
        self._group = group
        self._period_ends = 0.0
        self._written: Counter[str] = Counter()
        self._left_out: Counter[str] = Counter()

    def log(
        self,
        level: int,
        sentence: str,
        facts: Mapping[str, object],
        error: BaseException | None = None,
    ) -> None:
        if (now := monotonic()) >= self._period_ends:
            self._period_ends = now + _PERIOD
            self._written.clear()
        if self._written[sentence] >= _LINES:
            self._left_out[sentence] += 1
            return
        self._written[sentence] += 1
        extra = {"group": self._group, **facts}
        if left_out := self._left_out.pop(sentence, 0):
            extra["left_out"] = left_out
        if "offset" in facts:  # The standard formatter shows no `extra`.
            sentence += " ({topic}[{partition}]@{offset})".format_map(facts)
        logger.log(level, sentence, exc_info=error, extra=extra)
