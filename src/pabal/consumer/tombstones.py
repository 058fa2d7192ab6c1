"""Orders a tombstone by its Kafka key, where `key=` or `Fairness` cannot. No I/O and no clock.

A function that reads a record's value has no answer for a tombstone. The records that it deletes
may have any ordering keys, and which ones cannot be told from the tombstone. So it gets none, and
acts as a barrier instead: it starts after every earlier record with its Kafka key has finished, and
later records with that key start after it.

A record that is about to start and finds itself blocked goes back to wait, which uses no attempt
and no slot. It always waits for a lower offset, so there can be no cycle. A partition with no
unfinished tombstone of this kind pays for none of this.
"""

from bisect import bisect_left, insort
from collections.abc import Hashable, Iterable, Sequence

from pabal.consumer.assignment import Assignment
from pabal.consumer.scheduler import Scheduler
from pabal.consumer.tracked_record import TrackedRecord
from pabal.consumer.work import PartitionWork
from pabal.consumer.work_queue import UNTIL_WOKEN, WorkQueue

_IN_LOG = -1  # in place of an offset: the record may be among those that a backlog left in the log
_BACKLOG_RECHECK = 0.1


class _PartitionBarriers:
    """The unfinished tombstones of one assignment, and the records that wait."""

    def __init__(self, work: PartitionWork) -> None:
        self.work = work
        self.tombstones: dict[bytes, list[int]] = {}  # rising offsets, by Kafka key
        self.waiting: dict[int, list[TrackedRecord]] = {}  # by the offset that they wait for
        self._offsets: dict[bytes | None, list[int]] = {}  # of pending records, by Kafka key
        self._indexed_to = self._reloads_indexed = -1

    def blocker_of(self, record: TrackedRecord) -> int | None:
        """Return the offset that a record must wait for, or `_IN_LOG`, or None if it may start."""
        key, offset = record.key, record.offset
        if key is None or (tombstones := self.tombstones.get(key)) is None:
            return None
        if offset > tombstones[0]:
            return tombstones[bisect_left(tombstones, offset) - 1]
        if offset < tombstones[0]:
            return None
        if (earlier := self._last_pending_before(record)) is not None:
            return earlier
        is_in_log = any(backlog.may_have_left(key, offset) for backlog in self.work.backlogs)
        return _IN_LOG if is_in_log else None

    def wait(self, record: TrackedRecord, blocker: int, now: float) -> float:
        """Note what a record waits for, and return its due time."""
        if blocker == _IN_LOG:
            return now + _BACKLOG_RECHECK
        self.waiting.setdefault(blocker, []).append(record)
        return UNTIL_WOKEN

    def finished(self, record: TrackedRecord) -> list[TrackedRecord]:
        """Forget a finished record, and return those that waited for it."""
        if record.key in self.tombstones and self.tombstones[record.key][0] == record.offset:
            del self.tombstones[record.key][0]
            if not self.tombstones[record.key]:
                del self.tombstones[record.key]
        return self.waiting.pop(record.offset, [])

    def _last_pending_before(self, tombstone: TrackedRecord) -> int | None:
        work = self.work
        if tombstone.offset > self._indexed_to or work.reloaded_records != self._reloads_indexed:
            self._indexed_to, self._reloads_indexed = max(work.pending), work.reloaded_records
            self._offsets = {}
            for offset in sorted(work.pending):
                self._offsets.setdefault(work.pending[offset].key, []).append(offset)
        offsets = self._offsets[tombstone.key]
        place = bisect_left(offsets, tombstone.offset)
        while place and offsets[place - 1] not in work.pending:
            place -= 1
            del offsets[place]
        return offsets[place - 1] if place else None


class TombstoneBarriers(dict[Assignment, _PartitionBarriers]):
    """The barriers of every assignment that has any. While it is empty, it need not be asked."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler

    def add(self, work: PartitionWork, tombstones: Iterable[TrackedRecord]) -> None:
        """Make barriers of tombstones that are about to be admitted."""
        for record in tombstones:
            if record.key is not None:
                if work not in self:
                    self[work] = _PartitionBarriers(work)
                insort(self[work].tombstones.setdefault(record.key, []), record.offset)

    def filter(
        self, queue: WorkQueue, taken: list[TrackedRecord], now: float
    ) -> list[TrackedRecord]:
        """Return those of the records just taken that may start, and put the others back."""
        if (barriers := self.get(queue.buffer)) is None:
            return taken
        free: list[TrackedRecord] = []
        blocked: list[TrackedRecord] = []
        due: dict[TrackedRecord, float] = {}
        is_key_free: dict[Hashable, bool] = {}  # as of its latest record in the batch
        for record in taken:
            is_ahead_free = is_key_free.get(record.ordering_key)
            if is_ahead_free is False or (blocker := barriers.blocker_of(record)) is None:
                is_free = is_ahead_free is not False
            else:
                is_free = False
                # One that follows another in its key is made ready by that, and is checked again.
                if is_ahead_free is None:
                    due[record] = barriers.wait(record, blocker, now)
            (free if is_free else blocked).append(record)
            if record.ordering_key is not None:
                is_key_free[record.ordering_key] = is_free
        queue.put_back(blocked, due)
        return free

    def recheck_left_behind(self, work: PartitionWork) -> None:
        """Wake what waits for a record that has since been left in the log, and may be deleted."""
        if (barriers := self.get(work)) is not None:
            for offset in [each for each in barriers.waiting if each not in work.pending]:
                for waiting in barriers.waiting.pop(offset):
                    self._scheduler.wake(work.queue_of(waiting), waiting)

    def release(self, queue: WorkQueue, finished: Sequence[TrackedRecord]) -> None:
        """Wake the records that waited for these."""
        if (barriers := self.get(queue.buffer)) is None:
            return
        for record in finished:
            for waiting in barriers.finished(record):
                self._scheduler.wake(barriers.work.queue_of(waiting), waiting)
        if not barriers.tombstones:
            del self[queue.buffer]
