"""Keeps records in key order, and says which one starts next. No I/O and no clock.

The records of one key form a linked list through `next_in_key`. Only the head of a list can be
ready, and finishing it makes the next record ready, so no step on the hot path scans the buffer.
A partition has one queue, or with `Fairness` one for each tenant.
"""

import math
from collections import defaultdict, deque
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from heapq import heappop, heappush
from itertools import chain
from operator import attrgetter

from pabal.consumer.backlog import Backlog, Backlogs
from pabal.consumer.key_rate import KeyRateLimiter
from pabal.consumer.offset_map import BacklogKind
from pabal.consumer.partition_buffer import PartitionBuffer
from pabal.consumer.tracked_record import TrackedRecord

PARK = math.inf  # a due time that never comes: the record waits for the next assignment
UNTIL_WOKEN = -math.inf  # in place of a due time: the record waits for `Scheduler.wake`


class WorkQueue:
    """The records that are ready, running, delayed, parked, or waiting behind their key."""

    def __init__(
        self, buffer: PartitionBuffer, backlogs: Backlogs, kind: BacklogKind, key_rate: float | None
    ) -> None:
        self.buffer = buffer
        self.topic = buffer.topic
        self.arrivals: deque[TrackedRecord] = deque()  # ready since they arrived
        self.unblocked: list[int] = []  # a heap of offsets that became ready later
        self.key_limiter = None if key_rate is None else KeyRateLimiter(key_rate)
        self.key_backlogs: dict[Hashable, Backlog] = {}
        self.in_rotation = False  # the scheduler's
        self.timer = math.inf  # the scheduler's: when it will next call `release_due`
        self._backlogs = backlogs
        self._kind = kind
        self._last_of_key: dict[Hashable, TrackedRecord] = {}
        self._delayed: list[tuple[float, int]] = []  # a heap of due time and offset
        self._blockers: set[TrackedRecord] = set()

    @property
    def ready(self) -> int:
        """How many records could start now."""
        return len(self.arrivals) + len(self.unblocked)

    @property
    def startable(self) -> int:
        """Roughly how many records could start one after another, if any is ready."""
        return self.ready

    @property
    def next_due(self) -> float:
        """When `release_due` next has something to do."""
        due = self._delayed[0][0] if self._delayed else math.inf
        return due if self.key_limiter is None else min(due, self.key_limiter.next_due)

    def add(self, records: Iterable[TrackedRecord]) -> None:
        """Put pending records behind their keys, or leave them behind if the key has a backlog."""
        if self.key_backlogs or self._backlogs.unmatched:
            records = self._offer_to_backlogs(records)
        self._link(records)

    def block_key_of(self, record: TrackedRecord) -> None:
        """Make a key wait for an attempt that still runs for an earlier assignment."""
        if record.ordering_key is not None:
            record.next_in_key = None
            self._blockers.discard(self._last_of_key.get(record.ordering_key, record))
            self._last_of_key[record.ordering_key] = record
            self._blockers.add(record)

    def unblock_keys_of(self, batch: Iterable[TrackedRecord]) -> None:
        """Undo `block_key_of` for these records, whose attempt has ended."""
        for record in self._blockers.intersection(batch):
            self._blockers.remove(record)
            self._advance_key(record)

    def first_ready(self) -> TrackedRecord:
        """Return the ready record with the lowest offset. Starting it keeps the map small."""
        arrivals, unblocked = self.arrivals, self.unblocked
        if unblocked and (not arrivals or unblocked[0] < arrivals[0].offset):
            return self.buffer.pending[unblocked[0]]
        return arrivals[0]

    def take(self, now: float) -> TrackedRecord:
        """Start and return the record that `first_ready` gives."""
        arrivals, unblocked = self.arrivals, self.unblocked
        if unblocked and (not arrivals or unblocked[0] < arrivals[0].offset):
            record = self.buffer.pending[heappop(unblocked)]
        else:
            record = arrivals.popleft()
        record.attempt += 1
        self.buffer.running += 1
        if self.key_limiter is not None:
            self.key_limiter.spend(record.ordering_key, 1, now)
        return record

    def take_batch(self, size: int, now: float) -> list[TrackedRecord]:
        """Start up to `size` records, ready or waiting behind a ready one, in offset order."""
        batch: list[TrackedRecord] = []
        limiter = self.key_limiter
        most_of_a_key = size if limiter is None else limiter.batch_limit
        while (self.arrivals or self.unblocked) and len(batch) < size:
            if len(batch) >= self.first_ready().batch_limit:
                break
            record = WorkQueue.take(self, now)
            key_ends_at = len(batch) + most_of_a_key
            while True:
                batch.append(record)
                if record.batch_limit < size:
                    size = record.batch_limit
                follower = record.next_in_key
                if follower is None or len(batch) >= size:
                    break
                if len(batch) >= key_ends_at or len(batch) >= follower.batch_limit:
                    break
                record = follower
                record.attempt += 1
                self.buffer.running += 1
                if limiter is not None:
                    limiter.spend(record.ordering_key, 1, now)
        batch.sort(key=attrgetter("offset"))
        return batch

    def can_fill(self, size: int) -> bool:
        """Whether there are `size` records that are ready or wait behind a ready one."""
        missing = size - self.ready
        for record in chain(self.arrivals, map(self.buffer.pending.__getitem__, self.unblocked)):
            while missing > 0 and record.next_in_key:
                missing -= 1
                record = record.next_in_key
            if missing <= 0:
                return True
        return False

    def finish(self, record: TrackedRecord, follower_ran: bool) -> None:
        """Mark a running record as finished, and let the next record of its key go ahead.

        `follower_ran` says that the next record was in the same batch, and so holds the key.
        """
        buffer = self.buffer
        del buffer.pending[record.offset]  # `buffer.free`, inlined for speed
        buffer.freed_records += 1
        buffer.freed_bytes += record.size
        buffer.running -= 1
        if (key := record.ordering_key) is None:
            return
        if self.key_backlogs and key in self.key_backlogs:
            self.key_backlogs[key].loaded.remove(record)
        if record.next_in_key is None and self.key_limiter is None:
            del self._last_of_key[key]  # the usual case of `_advance_key`, inlined for speed
        elif follower_ran:
            record.next_in_key = None
        elif self.key_limiter is not None and (placeholder := self.key_limiter.block(record)):
            if placeholder.next_in_key is None:
                self._last_of_key[key] = placeholder
        else:
            self._advance_key(record)

    def settle(self, batch: Sequence[TrackedRecord], again: Mapping[TrackedRecord, float]) -> None:
        """End an attempt. Records in `again` run again at the given times; the rest are finished.

        A record that follows an unfinished one in its key must be in `again` too, and goes back to
        waiting behind it.
        """
        together = set(batch)
        delayed_keys: set[Hashable] = set()
        for record in batch:
            if record not in again:
                self.finish(record, record.next_in_key in together)
                continue
            self.buffer.running -= 1
            if record.ordering_key is None or record.ordering_key not in delayed_keys:
                delayed_keys.add(record.ordering_key)
                self._delay(record, again[record])

    def put_back(
        self, records: Sequence[TrackedRecord], due: Mapping[TrackedRecord, float]
    ) -> None:
        """Undo the start of records. Those not in `due` go back to waiting behind their key."""
        self.buffer.running -= len(records)
        for record in records:
            record.attempt -= 1
            if due.get(record, UNTIL_WOKEN) != UNTIL_WOKEN:
                self._delay(record, due[record])

    def release_due(self, now: float) -> None:
        """Make ready the records whose retry delay or `key_rate` wait is over."""
        while self._delayed and self._delayed[0][0] <= now:
            heappush(self.unblocked, heappop(self._delayed)[1])
            self.buffer.retrying -= 1
        if self.key_limiter is not None:
            for placeholder in self.key_limiter.pop_due(now):
                self._advance_key(placeholder)

    def clear(self) -> None:
        """Let go of every record, at the end of the assignment."""
        self.key_limiter = None
        for part in (self.arrivals, self.unblocked, self._delayed, self._last_of_key):
            part.clear()
        self.key_backlogs.clear()
        self._blockers.clear()

    # Backlogs

    def backlog_of(self, record: TrackedRecord) -> Backlog | None:
        """Return the backlog that a record read again from the log would belong to."""
        return self._key_backlog(record.ordering_key)

    def reload(self, backlog: Backlog, record: TrackedRecord) -> None:
        """Add a pending record that the second reader found for `backlog`."""
        backlog.loaded.add(record)
        self._link((record,))

    def loaded_offsets(self) -> Iterator[tuple[Backlog, Collection[int]]]:
        """Yield each backlog with the pending offsets that its entry in the offset map covers."""
        for backlog in self.key_backlogs.values():
            yield backlog, backlog.loaded

    def defer_deep_keys(
        self, records: Iterable[TrackedRecord], share: float, min_depth: int, room: int
    ) -> None:
        """Give a backlog to each key that has `share` of these records, in number or in bytes.

        `records` are all those of the queue, in order within each key. The deepest keys come
        first, and at most `room` get one.
        """
        by_key: dict[Hashable, list[TrackedRecord]] = defaultdict(list)
        count = size = 0
        for record in records:
            if record.ordering_key not in self.key_backlogs:
                by_key[record.ordering_key].append(record)
                count += 1
                size += record.size
        by_key.pop(None, None)
        shares = {
            key: max(len(own) / count, sum(record.size for record in own) / max(size, 1))
            for key, own in by_key.items()
            if len(own) >= min_depth
        }
        for key in sorted(shares, key=shares.__getitem__, reverse=True)[: max(0, room)]:
            if shares[key] >= share:
                own = sorted(by_key[key], key=attrgetter("offset"))
                backlog = self._backlogs.create(self._kind, self._identity(key), own[-1].offset + 1)
                self.key_backlogs[key] = backlog
                for record in own:
                    self._move_to_backlog(record, backlog)

    def evict(self, running: Collection[TrackedRecord]) -> None:
        """Drop from memory what each backlog has loaded beyond its share, newest first."""
        for key, backlog in self.key_backlogs.items():
            loaded = backlog.loaded
            while len(loaded) > 1 and backlog.load() > 1:
                offset, record = loaded.popitem()
                if record.attempt or record in running:
                    loaded[offset] = record
                    break
                loaded.bytes -= record.size
                backlog.evicted(record)
                self.buffer.free(record)
                self._last_of_key[key] = last = loaded[next(reversed(loaded))]
                last.next_in_key = None

    def end_backlogs(self, max_loaded: int) -> None:
        """Make keys ordinary again that have nothing in the log and few records in memory."""
        for key, backlog in list(self.key_backlogs.items()):
            if not backlog.in_log and len(backlog.loaded) <= max_loaded:
                self._end_key_backlog(key)

    def _end_key_backlog(self, key: Hashable) -> None:
        self._backlogs.discard(self.key_backlogs.pop(key))

    def _identity(self, key: Hashable) -> Hashable:
        """Return what tells a key of this queue from every other key of the partition."""
        return key

    def _key_backlog(self, key: Hashable) -> Backlog | None:
        backlog = self.key_backlogs.get(key)
        is_candidate = backlog is None and self._backlogs.unmatched and key is not None
        if is_candidate and (backlog := self._backlogs.match(self._kind, self._identity(key))):
            self.key_backlogs[key] = backlog
        return backlog

    def _offer_to_backlogs(self, records: Iterable[TrackedRecord]) -> list[TrackedRecord]:
        find = self._key_backlog if self._backlogs.unmatched else self.key_backlogs.get
        kept = []
        left: dict[Backlog, list[TrackedRecord]] = {}  # dropped together, for speed
        for record in records:
            if (backlog := find(record.ordering_key)) is None:
                kept.append(record)
            elif backlog in left:
                left[backlog].append(record)
            elif backlog.offer(record):
                self._move_to_backlog(record, backlog)
                kept.append(record)
            else:
                self._leave_behind(record)
                left[backlog] = []
        for backlog, rest in left.items():
            if rest:
                backlog.extend(rest)
                self._leave_behind(*rest)
        return kept

    def _move_to_backlog(self, record: TrackedRecord, backlog: Backlog) -> None:
        backlog.loaded.add(record)

    def _leave_behind(self, *records: TrackedRecord) -> None:
        self.buffer.free(*records)

    def _link(self, records: Iterable[TrackedRecord]) -> None:
        last_of_key, make_ready = self._last_of_key, self.arrivals.append
        for record in records:
            key = record.ordering_key
            if key is None or (last := last_of_key.setdefault(key, record)) is record:
                make_ready(record)
            else:
                last.next_in_key = last_of_key[key] = record

    def _delay(self, record: TrackedRecord, due: float) -> None:
        if due == PARK:
            self.buffer.parked += 1
            return
        if self.key_limiter is not None:
            due = max(due, self.key_limiter.next_start.get(record.ordering_key, due))
        heappush(self._delayed, (due, record.offset))
        self.buffer.retrying += 1

    def _advance_key(self, record: TrackedRecord) -> None:
        follower = record.next_in_key
        if follower is not None:
            record.next_in_key = None
            heappush(self.unblocked, follower.offset)
            return
        del self._last_of_key[record.ordering_key]
        if self.key_limiter is not None:
            self.key_limiter.next_start.pop(record.ordering_key, None)
