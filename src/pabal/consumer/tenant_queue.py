"""One tenant's records in one partition, under `Fairness`. No I/O and no clock.

A tenant's records first stand in `line`, in offset order, and join their keys only as the tenant
gets to them. Nothing in the line has started, so its end can be left behind in the log at any
time, and a key's backlog always lies before the line and before the tenant's own backlog.
"""

import math
from collections import deque
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence

from pabal.consumer.backlog import Backlog, Backlogs, RecordSet
from pabal.consumer.offset_map import BacklogKind
from pabal.consumer.options import ConsumerOptions
from pabal.consumer.partition_buffer import PartitionBuffer
from pabal.consumer.timers import StartRateLimiter
from pabal.consumer.tracked_record import TrackedRecord
from pabal.consumer.work_queue import WorkQueue

_MIN_READY = 16
_MAX_STALLED = 1000  # scattered records that retry or wait behind a key, before the line stops
_STALLED_SHARE = 0.14  # of the buffer, for such records of all tenants
_COMPACT_SPAN = 8000  # offsets that take a third of the map at most, whichever are finished
_MAX_LISTED = 500  # running records that the offset map lists one by one
_DEEP_KEY_SHARE = 1 / 32


class TenantQueue(WorkQueue):
    """A `WorkQueue` that is fed from the tenant's line."""

    def __init__(
        self,
        tenant: Hashable,
        buffer: PartitionBuffer,
        backlogs: Backlogs,
        options: ConsumerOptions,
        restored_end: int,
    ) -> None:
        super().__init__(buffer, backlogs, BacklogKind.KEY_OF_TENANT, options.key_rate)
        self.tenant = tenant
        self.line: deque[TrackedRecord] = deque()
        self.running = 0
        self.tenant_limiter: StartRateLimiter | None = None  # set by the scheduler
        self.backlog = backlogs.match(BacklogKind.TENANT, tenant)
        # The tenant's pending records, except those loaded by the backlogs of its keys.
        self.records = RecordSet() if self.backlog is None else self.backlog.loaded
        # An earlier owner may have finished any record below this.
        self._floor = restored_end if self.backlog is None else self.backlog.start
        self._highest_finished = -1
        self._min_ready = max(_MIN_READY, options.batch.size if options.batch else 0)

    @property
    def startable(self) -> int:
        return self.ready + len(self.line)

    @property
    def is_idle(self) -> bool:
        """Whether the queue holds nothing, and can be thrown away."""
        return not (self.records or self._last_of_key or self.key_backlogs or self.backlog)

    @property
    def is_blocked(self) -> bool:
        """Whether the tenant's newer records wait because its older ones cannot start."""
        backlog = self.backlog
        is_full = backlog is not None and backlog.in_log and not backlog.needs_refill()
        # Records that have only just been fetched are in the line too, until the next `top_up`.
        return not self.ready and (is_full or (bool(self.line) and self._is_stalled()))

    def join_line(self, record: TrackedRecord) -> None:
        """Add a pending record from the main reader, or leave it behind in the tenant's backlog."""
        if record.offset < self._floor:
            # Later records may be finished already, so this one must never be left behind.
            self.records.add(record)
            self.add((record,))
        elif self.backlog is None or self.backlog.offer(record):
            self.records.add(record)
            self.line.append(record)
        else:
            self.buffer.free(record)

    def top_up(self) -> None:
        """Move records from the line to their keys, until enough are ready."""
        line = self.line
        while line and self.ready < self._min_ready and not self._is_stalled():
            self.add([line.popleft() for _ in range(min(len(line), self._min_ready))])

    def take(self, now: float) -> TrackedRecord:
        record = super().take(now)
        self._started(1, now)
        return record

    def take_batch(self, size: int, now: float) -> list[TrackedRecord]:
        if self.tenant_limiter is not None:  # a batch holds at most a second's worth
            size = min(size, math.ceil(self.tenant_limiter.rate))
        batch = super().take_batch(size, now)
        self._started(len(batch), now)
        return batch

    def finish(self, record: TrackedRecord, follower_ran: bool) -> None:
        super().finish(record, follower_ran)
        self.running -= 1
        self._highest_finished = max(self._highest_finished, record.offset)
        if record.offset in self.records:
            self.records.remove(record)

    def settle(self, batch: Sequence[TrackedRecord], again: Mapping[TrackedRecord, float]) -> None:
        super().settle(batch, again)
        self.running -= len(again)

    def put_back(
        self, records: Sequence[TrackedRecord], due: Mapping[TrackedRecord, float]
    ) -> None:
        super().put_back(records, due)
        self.running -= len(records)

    def clear(self) -> None:
        super().clear()
        self.line.clear()
        self.records.clear()

    def _is_stalled(self) -> bool:
        """Whether more records that cannot start would take other tenants' buffer or map."""
        buffer = self.buffer
        stalled = len(self.records) - len(self.line) - self.running
        if stalled < max(self._min_ready, buffer.max_records // 800):
            return False
        unused = int(buffer.max_records * _STALLED_SHARE) - buffer.retrying - buffer.parked
        if stalled < min(_MAX_STALLED, unused // 4):
            return False
        # Many retries are cheap to describe while they lie close together.
        is_compact = self.line[0].offset - next(iter(self.records)) < _COMPACT_SPAN
        return not (
            is_compact and stalled <= min(buffer.retrying + 2 * self._min_ready, 4 * unused)
        )

    def _started(self, records: int, now: float) -> None:
        self.running += records
        if self.tenant_limiter is not None:
            self.tenant_limiter.spend(records, now)
        self.top_up()

    # Backlogs

    def defer(self) -> None:
        """Give the tenant a backlog."""
        self.backlog = self._backlogs.create(BacklogKind.TENANT, self.tenant, max(self.records) + 1)
        self.backlog.loaded = self.records

    def defer_own_keys(self, room: int) -> None:
        """Give backlogs to the keys that keep the tenant's line from moving."""
        edge = self.line[0].offset if self.line else math.inf
        started = (record for record in self.records.values() if record.offset < edge)
        self.defer_deep_keys(started, _DEEP_KEY_SHARE, 2, room)

    def backlog_of(self, record: TrackedRecord) -> Backlog | None:
        if self.backlog is not None and self.backlog.start <= record.offset < self.backlog.end:
            return self.backlog
        return super().backlog_of(record)

    def reload(self, backlog: Backlog, record: TrackedRecord) -> None:
        if backlog is self.backlog:
            self.records.add(record)
            self.line.append(record)
        else:
            super().reload(backlog, record)

    def loaded_offsets(self) -> Iterator[tuple[Backlog, Collection[int]]]:
        yield from super().loaded_offsets()
        if self.backlog is None:
            return
        start = self._highest_finished + 1
        if self.running > _MAX_LISTED and len(self.records) > _MAX_LISTED:
            # A crash then repeats what finished among these, but the map is sure to fit.
            start = min(start, sorted(self.records)[_MAX_LISTED])
        start = max(start, self._floor, *(backlog.end for backlog in self.key_backlogs.values()))
        end = self.backlog.end
        yield self.backlog, [offset for offset in self.records if start <= offset < end]

    def evict(self, running: Collection[TrackedRecord]) -> None:
        super().evict(running)
        while self.line and self.backlog is not None and self.backlog.load() > 1:
            record = self.line.pop()
            self.backlog.evicted(record)
            self._leave_behind(record)

    def end_backlogs(self, max_loaded: int) -> None:
        super().end_backlogs(max_loaded)
        backlog = self.backlog
        if backlog and not backlog.in_log and len(self.records) - self.running <= max_loaded:
            self._backlogs.discard(backlog)
            self.backlog = None

    def _end_key_backlog(self, key: Hashable) -> None:
        for record in self.key_backlogs[key].loaded.values():
            self.records.add(record)
        super()._end_key_backlog(key)

    def _identity(self, key: Hashable) -> Hashable:
        return self.tenant, key

    def _move_to_backlog(self, record: TrackedRecord, backlog: Backlog) -> None:
        self.records.remove(record)
        super()._move_to_backlog(record, backlog)

    def _leave_behind(self, *records: TrackedRecord) -> None:
        for record in records:
            self.records.remove(record)
        super()._leave_behind(*records)
