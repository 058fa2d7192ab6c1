"""The `key_rate` option: spaces out the starts of each ordering key. No I/O and no clock."""

import math
from collections.abc import Hashable, Iterator
from heapq import heappop, heappush

from pabal.consumer.tracked_record import TrackedRecord

_TIMER_SLACK = 0.002  # a start that was up to this late does not delay the next one


class KeyRateLimiter:
    """Keeps a key blocked after its record has finished, until its next record may start."""

    def __init__(self, rate: float) -> None:
        self.batch_limit = math.ceil(rate)  # a batch holds at most a second's worth of one key
        self.next_start: dict[Hashable, float] = {}
        self._rate = rate
        self._now = -math.inf
        self._blocked: list[tuple[float, int, TrackedRecord]] = []  # a heap

    @property
    def next_due(self) -> float:
        return self._blocked[0][0] if self._blocked else math.inf

    def spend(self, key: Hashable, starts: int, now: float) -> None:
        """Count `starts` records of a key as started now."""
        self._now = now
        if key is not None:
            began = max(self.next_start.get(key, now), now - _TIMER_SLACK)
            self.next_start[key] = began + starts / self._rate

    def block(self, finished: TrackedRecord) -> TrackedRecord | None:
        """Return an empty record to hold a finished one's key, or None if no wait is needed."""
        due = self.next_start[finished.ordering_key]
        if due <= self._now:
            return None
        placeholder = TrackedRecord()
        placeholder.ordering_key = finished.ordering_key
        placeholder.next_in_key, finished.next_in_key = finished.next_in_key, None
        heappush(self._blocked, (due, finished.offset, placeholder))
        return placeholder

    def pop_due(self, now: float) -> Iterator[TrackedRecord]:
        """Yield the placeholders whose wait is over."""
        while self.next_due <= now:
            yield heappop(self._blocked)[2]
