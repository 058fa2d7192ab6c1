"""The work state: the unfinished records of one partition, and which of them may start.

The idea
--------
Kafka remembers one offset for each partition, so an ordinary consumer must finish records in the
order that it reads them. This consumer finishes them in any order that respects their keys, and
therefore tracks each record that it has read and not finished. Such a record is *pending*. Nothing
is kept about a finished one: every offset below the read `position` that is not pending is done,
and that is all that `offset_map` needs to describe a commit.

A pending record is in exactly one of these states:

    held      beyond the offset window (see `offset_window`), so a commit could not describe it
    waiting   behind an earlier record of its ordering key
    ready     may start as soon as there is a free slot
    running   in a handler
    delayed   failed, and waits for its next attempt
    parked    given up with no dead-letter topic; stays until the assignment ends

    admit -> held -> waiting -> ready -> running -> finished
                                  ^       |   |
                                  +- delayed  parked

Inside the window, the records of one key form a linked list through `next_in_key`. Only the head
of a list can be ready, and finishing it makes the next record ready. No step scans the buffer.

Invariants
----------
1. A record becomes pending in the same step that moves `position` past it, and stays pending until
   it is finished. So a commit never claims an unfinished record.
2. `pending` is ordered by offset. Its first entry is the offset to commit.
3. The records of a key start in offset order, and at most one attempt holds a key. That includes
   an attempt that still runs for an earlier assignment of the partition (`block_keys_of`).
4. The window never moves back, so the records whose completion shrinks the map can always run.

This module does no I/O and reads no clock. tests/consumer/test_state_machine.py checks it against
a simple model.
"""

import math
from bisect import bisect_left
from collections import deque
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from heapq import heappop, heappush
from itertools import chain, pairwise
from operator import attrgetter

from pabal.consumer.assignment import Assignment
from pabal.consumer.lease import Lease
from pabal.consumer.offset_map import METADATA_BUDGET, OffsetMap
from pabal.consumer.offset_window import headroom, safe_span
from pabal.consumer.tracked_record import TrackedRecord
from pabal.log.interface import Partition

PARK = math.inf  # a due time that never comes: the record waits for the next assignment


class PartitionWork(Assignment):
    """The pending records of one assignment. Changed only on the event loop, except as marked."""

    def __init__(self, partition: Partition, lease: Lease, restored: OffsetMap | None) -> None:
        super().__init__(partition, lease)
        self.end_offset: int | None = None  # set by the poller
        self.budget = METADATA_BUDGET  # set by the poller: the longest map that the log accepts
        self.published = restored  # the state that the poller is to commit
        self.position = restored.base if restored else None
        self.pending: dict[int, TrackedRecord] = {}  # by rising offset
        self.running = 0
        self.parked = 0
        self.freed_records = 0
        self.freed_bytes = 0
        self.delayed: list[tuple[float, int]] = []  # a heap of due time and offset
        self.held: list[TrackedRecord] = []  # beyond the offset window, by rising offset
        self._window_end = restored.end if restored else 0
        self._measured = (
            0,
            0,
            0,
        )  # freed records, running records and window end, when last widened
        self._restored = deque(restored.done if restored else ())  # ranges not yet read past
        self._last_of_key: dict[Hashable, TrackedRecord] = {}
        self.arrivals: deque[TrackedRecord] = deque()  # ready since they arrived
        self.unblocked: list[int] = []  # a heap of offsets that became ready later
        self._blockers: set[TrackedRecord] = set()

    @property
    def ready(self) -> int:
        """How many records could start now."""
        return len(self.arrivals) + len(self.unblocked)

    @property
    def highly_concurrent(self) -> bool:
        """Whether so many records are running that the window must be widened often to keep up."""
        return self.running >= safe_span(self.budget) // 8

    @property
    def startable_soon(self) -> int:
        """Roughly how many records can start soon without another fetch."""
        return self.ready + (len(self.held) if self.highly_concurrent else 0)

    def unread(self) -> int | None:
        """Count the offsets still to be read, less those that an earlier owner finished."""
        position, end = self.position, self.end_offset
        if position is None or end is None:
            return None
        finished = sum(stop - max(start, position) for start, stop in list(self._restored))
        return max(0, end - position - finished)

    def without_finished(self, records: list[TrackedRecord]) -> list[TrackedRecord]:
        """Return `records` without those that an earlier owner finished. Call `admit` next."""
        restored = self._restored
        if not restored:
            return records
        unfinished = []
        for record in records:
            while restored and restored[0][1] <= record.offset:
                restored.popleft()
            if restored and restored[0][0] <= record.offset:
                self.freed_records += 1
                self.freed_bytes += record.size
            else:
                unfinished.append(record)
        return unfinished

    def admit(self, records: Sequence[TrackedRecord], position: int) -> None:
        """Make records pending, and move the read position to `position` in the same step."""
        pending = self.pending
        for record in records:
            pending[record.offset] = record
        self.held += records
        self.position = position
        while self._restored and self._restored[0][1] <= position:
            self._restored.popleft()
        self.slide_window()

    def slide_window(self) -> None:
        """Move the window up with the oldest pending record, as far as any map would fit."""
        if not self.held:
            return
        # Finding the oldest steps over every finished record that the dict still has a gap for.
        if self.held[-1].offset >= self._window_end:
            self._window_end = max(
                self._window_end, next(iter(self.pending)) + safe_span(self.budget)
            )
        self._release_held()

    def should_widen_window(self, *, only_if_worthwhile: bool) -> bool:
        """Whether `widen_window` could release records and is worth its cost.

        With `only_if_worthwhile`, that is when few records are ready and many have finished since
        the last try. Without, it is when none is ready and anything has changed.
        """
        if not self.held:
            return False
        if only_if_worthwhile:
            span = safe_span(self.budget)
            due = self.ready < span // 8 <= self.freed_records - self._measured[0]
            return due and (
                self.highly_concurrent or next(iter(self.pending)) + span < self._window_end
            )
        return not self.ready and self._measured != self._state_to_measure()

    def widen_window(self, running: Collection[TrackedRecord]) -> bool:
        """Widen the window by the room that the actual map leaves. Returns False if it is full.

        Takes time in proportion to the records inside the window.
        """
        self.slide_window()
        self._measured = self._state_to_measure()
        if not self.held:
            return True
        edge = self.held[0].offset
        if room := headroom(self.pending.values(), running, edge, self.budget):
            self._window_end = edge + room
            self._release_held()
        return room > 0

    def block_keys_of(self, still_running: Iterable[TrackedRecord]) -> None:
        """Make new records wait for same-key attempts that still run for an earlier assignment."""
        for record in still_running:
            if record.ordering_key is not None:
                record.next_in_key = None
                self._last_of_key[record.ordering_key] = record
        self._blockers = set(self._last_of_key.values())

    def unblock_keys_of(self, still_running: Iterable[TrackedRecord]) -> None:
        """Undo `block_keys_of` for these records, whose attempt has ended."""
        for record in self._blockers.intersection(still_running):
            self._blockers.remove(record)
            self._advance_key(record)

    def take(self) -> TrackedRecord:
        """Start and return the ready record with the lowest offset, which keeps the map small."""
        fresh, released = self.arrivals, self.unblocked
        if released and (not fresh or released[0] < fresh[0].offset):
            record = self.pending[heappop(released)]
        else:
            record = fresh.popleft()
        record.attempt += 1
        self.running += 1
        return record

    def take_batch(self, size: int) -> list[TrackedRecord]:
        """Start up to `size` records, ready or waiting behind a ready one, in offset order."""
        batch: list[TrackedRecord] = []
        while (self.arrivals or self.unblocked) and len(batch) < size:
            if len(batch) >= self.first_ready().batch_limit:
                break
            record = self.take()
            while True:
                batch.append(record)
                if record.batch_limit < size:
                    size = record.batch_limit
                follower = record.next_in_key
                if follower is None or len(batch) >= size or len(batch) >= follower.batch_limit:
                    break
                record = follower
                record.attempt += 1
                self.running += 1
        batch.sort(key=attrgetter("offset"))
        return batch

    def first_ready(self) -> TrackedRecord:
        """Return the record that `take` would start."""
        fresh, released = self.arrivals, self.unblocked
        if released and (not fresh or released[0] < fresh[0].offset):
            return self.pending[released[0]]
        return fresh[0]

    def can_fill(self, size: int) -> bool:
        """Whether `take_batch` would find `size` records."""
        missing = size - self.ready
        for record in chain(self.arrivals, map(self.pending.__getitem__, self.unblocked)):
            while missing > 0 and record.next_in_key:
                missing -= 1
                record = record.next_in_key
            if missing <= 0:
                return True
        return False

    def finish(self, record: TrackedRecord) -> None:
        """Mark a running record as finished, and make the next record of its key ready."""
        del self.pending[record.offset]
        self.running -= 1
        self.freed_records += 1
        self.freed_bytes += record.size
        if record.ordering_key is not None:
            self._advance_key(record)

    def settle(self, batch: Sequence[TrackedRecord], again: Mapping[TrackedRecord, float]) -> None:
        """End an attempt. Records in `again` run again at the given times; the rest are finished.

        A record that follows an unfinished one in its key must be in `again` too, and goes back to
        waiting behind it.
        """
        together = set(batch)
        held: set[Hashable] = set()
        for record in batch:
            if record in again:
                self.running -= 1
                if record.ordering_key is None or record.ordering_key not in held:
                    held.add(record.ordering_key)
                    self._delay(record, again[record])
                continue
            if record.next_in_key in together:
                record.ordering_key = record.next_in_key = (
                    None  # its follower ran too, and takes the key over
                )
            self.finish(record)

    def release_due(self, now: float) -> None:
        """Make the delayed records that are due by `now` ready."""
        while self.delayed and self.delayed[0][0] <= now:
            heappush(self.unblocked, heappop(self.delayed)[1])

    def offset_map(self) -> OffsetMap | None:
        """Return what is finished as of now, or None if no position is known yet."""
        position = self.position
        if position is None:
            return None
        offsets = [*self.pending, position]
        # A backlog ends in a long unbroken run of pending offsets, which need not be walked.
        unbroken = bisect_left(
            range(len(offsets)), position - len(offsets) + 1, key=lambda i: offsets[i] - i
        )
        neighbours = pairwise(offsets[: unbroken + 1])
        done = [(low + 1, high) for low, high in neighbours if high - low > 1]
        for start, end in self._restored:
            if start <= position:
                start = done.pop()[0] if done and done[-1][1] == position else position
            done.append((start, end))
        return OffsetMap(offsets[0], tuple(done))

    def retire(self) -> None:
        """End the assignment and release its records."""
        self.open, self.lost = False, True
        for record in self.pending.values():
            record.next_in_key = None
        for held in (self.pending, self.delayed, self._last_of_key, self.arrivals, self.unblocked):
            held.clear()
        self.held.clear()
        self._blockers.clear()

    def _state_to_measure(self) -> tuple[int, int, int]:
        return self.freed_records, self.running, self._window_end

    def _release_held(self) -> None:
        count = bisect_left(self.held, self._window_end, key=attrgetter("offset"))
        last_of_key, make_ready = self._last_of_key, self.arrivals.append
        for record in self.held[:count]:
            key = record.ordering_key
            if key is None or (last := last_of_key.setdefault(key, record)) is record:
                make_ready(record)
            else:
                last.next_in_key = last_of_key[key] = record
        del self.held[:count]

    def _delay(self, record: TrackedRecord, due: float) -> None:
        if due == PARK:
            self.parked += 1
        else:
            heappush(self.delayed, (due, record.offset))

    def _advance_key(self, record: TrackedRecord) -> None:
        follower = record.next_in_key
        if follower is None:
            del self._last_of_key[record.ordering_key]
        else:
            record.next_in_key = None
            heappush(self.unblocked, follower.offset)
