"""The work of one assignment of one partition. No I/O and no clock.

A record is pending from `admit` until it is done, and meanwhile in exactly one place: ready,
running, delayed, parked, behind an earlier record of its key, or held beyond the horizon. Below the
horizon the records of a key form a chain through `Record._next`, and only its first is ever ready.
"""

import math
from bisect import bisect_left
from collections import deque
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from heapq import heappop, heappush
from itertools import chain, pairwise
from operator import attrgetter
from typing import Any

from pabal.consumer.lease import Lease
from pabal.consumer.offset_map import METADATA_BUDGET, OffsetMap
from pabal.consumer.offset_window import headroom, safe_span
from pabal.consumer.record import Record
from pabal.log.interface import Partition

PARK = math.inf  # as a delay: not again in this assignment


class PartitionWork:
    """Changed only on the event loop, but for the fields that are marked as the poller's."""

    def __init__(self, partition: Partition, lease: Lease, restored: OffsetMap | None) -> None:
        self.partition = partition
        self.topic = partition.topic
        self.lease = lease
        self.open = True  # records may start. The poller too may clear it
        self.lost = False  # results no longer count. The poller too may set it
        self.end_offset: int | None = None  # the poller's
        self.budget = METADATA_BUDGET  # the poller's: characters that the log takes for a map
        self.published = restored  # the state that the poller is to commit
        self.position = restored.base if restored else None
        self.pending: dict[int, Record[Any]] = {}  # by rising offset
        self.running = 0
        self.parked = 0
        self.freed_records = 0
        self.freed_bytes = 0
        self.delayed: list[tuple[float, int]] = []  # a heap of due time and offset
        self.held: list[Record[Any]] = []  # beyond the horizon, by rising offset
        self._horizon = restored.end if restored else 0
        self._measured = (0, 0, 0)  # freed records, running records and horizon, at that time
        self._restored = deque(restored.done if restored else ())  # ranges not yet read past
        self._last_of_key: dict[Hashable, Record[Any]] = {}
        self._fresh: deque[Record[Any]] = deque()  # ready since they arrived
        self._released: list[int] = []  # a heap of offsets that became ready later
        self._inherited: set[Record[Any]] = set()

    @property
    def ready(self) -> int:
        return len(self._fresh) + len(self._released)

    @property
    def crowded(self) -> bool:
        """So many run at once that the horizon is in their way, unless it is measured often."""
        return self.running >= safe_span(self.budget) // 8

    @property
    def stock(self) -> int:
        """About how many records can start soon, with nothing more read."""
        return self.ready + (len(self.held) if self.crowded else 0)

    def unread(self) -> int | None:
        """How many offsets are still to be read, less those that an earlier owner finished."""
        position, end = self.position, self.end_offset
        if position is None or end is None:
            return None
        finished = sum(stop - max(start, position) for start, stop in list(self._restored))
        return max(0, end - position - finished)

    def without_finished(self, records: list[Record[Any]]) -> list[Record[Any]]:
        """Drop the records that an earlier owner finished. To be followed by `admit`."""
        restored = self._restored
        if not restored:
            return records
        unfinished = []
        for record in records:
            while restored and restored[0][1] <= record.offset:
                restored.popleft()
            if restored and restored[0][0] <= record.offset:
                self.freed_records += 1
                self.freed_bytes += record._size
            else:
                unfinished.append(record)
        return unfinished

    def admit(self, records: Sequence[Record[Any]], position: int) -> None:
        """Make records pending in the same step that moves the position past them."""
        pending = self.pending
        for record in records:
            pending[record.offset] = record
        self.held += records
        self.position = position
        while self._restored and self._restored[0][1] <= position:
            self._restored.popleft()
        self.follow_oldest()

    def follow_oldest(self) -> None:
        """Let through the held records that are near enough to the oldest to fit in any map."""
        if not self.held:
            return
        # Finding the oldest steps over every finished record that the dict still has a gap for.
        if self.held[-1].offset >= self._horizon:
            self._horizon = max(self._horizon, next(iter(self.pending)) + safe_span(self.budget))
        self._let_through()

    def wants_measuring(self, *, thrifty: bool) -> bool:
        """Whether `measure` could free work. If `thrifty`: is little ready, and much done since?"""
        if not self.held:
            return False
        if thrifty:
            span = safe_span(self.budget)
            due = self.ready < span // 8 <= self.freed_records - self._measured[0]
            return due and (self.crowded or next(iter(self.pending)) + span < self._horizon)
        return not self.ready and self._measured != self._state_to_measure()

    def measure(self, running: Collection[Record[Any]]) -> bool:
        """Let through what the map has room for, if anything. Walks every record not held."""
        self.follow_oldest()
        self._measured = self._state_to_measure()
        if not self.held:
            return True
        edge = self.held[0].offset
        if room := headroom(self.pending.values(), running, edge, self.budget):
            self._horizon = edge + room
            self._let_through()
        return room > 0

    def inherit(self, strays: Iterable[Record[Any]]) -> None:
        """Make keys wait for handlers that still run for an earlier assignment."""
        for record in strays:
            if record._order is not None:
                record._next = None
                self._last_of_key[record._order] = record
        self._inherited = set(self._last_of_key.values())

    def disinherit(self, strays: Iterable[Record[Any]]) -> None:
        for record in self._inherited.intersection(strays):
            self._inherited.remove(record)
            self._pass_key_on(record)

    def take(self) -> Record[Any]:
        """Start the ready record with the lowest offset, which keeps the offset map small."""
        fresh, released = self._fresh, self._released
        if released and (not fresh or released[0] < fresh[0].offset):
            record = self.pending[heappop(released)]
        else:
            record = fresh.popleft()
        record.attempt += 1
        self.running += 1
        return record

    def take_batch(self, size: int) -> list[Record[Any]]:
        """Start up to `size` ready records and those that wait behind them, by rising offset."""
        batch: list[Record[Any]] = []
        while (self._fresh or self._released) and len(batch) < size:
            if len(batch) >= self.first_ready()._batch_limit:
                break
            record = self.take()
            while True:
                batch.append(record)
                if record._batch_limit < size:
                    size = record._batch_limit
                follower = record._next
                if follower is None or len(batch) >= size or len(batch) >= follower._batch_limit:
                    break
                record = follower
                record.attempt += 1
                self.running += 1
        batch.sort(key=attrgetter("offset"))
        return batch

    def first_ready(self) -> Record[Any]:
        fresh, released = self._fresh, self._released
        if released and (not fresh or released[0] < fresh[0].offset):
            return self.pending[released[0]]
        return fresh[0]

    def can_fill(self, size: int) -> bool:
        """Whether `take_batch` would find that many records."""
        missing = size - self.ready
        for record in chain(self._fresh, map(self.pending.__getitem__, self._released)):
            while missing > 0 and record._next:
                missing -= 1
                record = record._next
            if missing <= 0:
                return True
        return False

    def finish(self, record: Record[Any]) -> None:
        """A record that ran alone is done."""
        del self.pending[record.offset]
        self.running -= 1
        self.freed_records += 1
        self.freed_bytes += record._size
        if record._order is not None:
            self._pass_key_on(record)

    def settle(self, batch: Sequence[Record[Any]], again: Mapping[Record[Any], float]) -> None:
        """End an attempt. Records in `again` are due at those times; the others are done.

        Whatever follows an unfinished record in its key must be in `again` too, and goes back to
        waiting behind it.
        """
        together = set(batch)
        held: set[Hashable] = set()
        for record in batch:
            if record in again:
                self.running -= 1
                if record._order is None or record._order not in held:
                    held.add(record._order)
                    self._delay(record, again[record])
                continue
            if record._next in together:
                record._order = record._next = None  # its follower ran too, and takes the key over
            self.finish(record)

    def release_due(self, now: float) -> None:
        while self.delayed and self.delayed[0][0] <= now:
            heappush(self._released, heappop(self.delayed)[1])

    def offset_map(self) -> OffsetMap | None:
        """What is finished, all as of now. Offsets that were read past without a record are."""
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
        """The assignment is over. Let go of its records."""
        self.open, self.lost = False, True
        for record in self.pending.values():
            record._next = None
        for held in (self.pending, self.delayed, self._last_of_key, self._fresh, self._released):
            held.clear()
        self.held.clear()
        self._inherited.clear()

    def _state_to_measure(self) -> tuple[int, int, int]:
        return self.freed_records, self.running, self._horizon

    def _let_through(self) -> None:
        count = bisect_left(self.held, self._horizon, key=attrgetter("offset"))
        last_of_key, make_ready = self._last_of_key, self._fresh.append
        for record in self.held[:count]:
            key = record._order
            if key is None or (last := last_of_key.setdefault(key, record)) is record:
                make_ready(record)
            else:
                last._next = last_of_key[key] = record
        del self.held[:count]

    def _delay(self, record: Record[Any], due: float) -> None:
        if due == PARK:
            self.parked += 1
        else:
            heappush(self.delayed, (due, record.offset))

    def _pass_key_on(self, record: Record[Any]) -> None:
        follower = record._next
        if follower is None:
            del self._last_of_key[record._order]
        else:
            record._next = None
            heappush(self._released, follower.offset)
