"""Counts records that retention or compaction removed before a consumer could handle them.

A gap in the offsets proves nothing, since transaction markers leave gaps too. Two kinds of gap do:
one below the start of the log, and one where the restored offset map lists unfinished records.
Records that were compacted before any member read them cannot be told from markers.
"""

from bisect import bisect_left
from collections import deque
from collections.abc import Callable

from pabal.consumer.offset_map import OffsetMap
from pabal.log.interface import Fetched, LogMessage, Partition


class RemovalDetector:
    """Looks at one assignment's fetches, in order. It does no I/O of its own."""

    def __init__(self, restored: OffsetMap | None) -> None:
        state = restored or OffsetMap(0)
        starts = [state.base, *(end for _, end in state.done)]
        self._expected = deque(map(range, starts, (start for start, _ in state.done)))
        self._described_to = state.end

    def count(
        self, position: int, fetched: Fetched, start_offset: Callable[[Partition], int | None]
    ) -> int:
        """Return how many unfinished records are missing from a fetch that began at `position`."""
        messages, removed = fetched.messages, 0
        while self._expected and self._expected[0].start < fetched.position:
            expected = self._expected[0]
            passed = range(max(expected.start, position), min(expected.stop, fetched.position))
            if passed:
                low, high = (
                    bisect_left(messages, n, key=_offset) for n in (passed.start, passed.stop)
                )
                removed += len(passed) - (high - low)
            if expected.stop > fetched.position:
                break
            self._expected.popleft()
        first = messages[0].offset() if messages else fetched.position
        if first > (unread := max(position, self._described_to)):
            removed += max(0, min(first, start_offset(fetched.partition) or 0) - unread)
        return removed


def _offset(message: LogMessage) -> int:
    return message.offset()
