"""Frees small records a whole fetch at a time, which is faster than one by one as they finish.

Python's allocator hands memory out again in the order that it was freed. Records that finish out of
order, or are left behind, would therefore scatter all later ones over the heap, and each step in a
record's life would miss the CPU's cache. Nothing but speed depends on this module.
"""

from collections import deque
from collections.abc import Sequence

from pabal.consumer.tracked_record import TrackedRecord


class RecentFetches:
    """Keeps a reference to the records of a partition's latest fetches, finished or not."""

    def __init__(self) -> None:
        self._fetches: deque[tuple[Sequence[TrackedRecord], int]] = deque()  # with their bytes
        self._records = 0
        self._bytes = 0

    def add(self, records: Sequence[TrackedRecord]) -> None:
        if records:
            size = sum([record.size for record in records])
            self._fetches.append((records, size))
            self._records += len(records)
            self._bytes += size

    def trim(self, max_records: int, max_bytes: int) -> None:
        """Let go of the oldest fetches, until the rest are within both limits."""
        while self._records > max_records or self._bytes > max_bytes:
            records, size = self._fetches.popleft()
            self._records -= len(records)
            self._bytes -= size

    def clear(self) -> None:
        self.trim(0, 0)
