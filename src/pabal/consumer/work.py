"""The work state: the unfinished records of one partition, and which of them may start.

The idea
--------
Kafka remembers one offset for each partition, so an ordinary consumer must finish records in the
order that it reads them. This consumer finishes them in any order that respects their keys, and
therefore tracks each record that it has read and not finished. Nothing is kept about a finished
one: every offset below the read `position` that is not tracked is done, and that is all that
`offset_map` needs to describe a commit.

An unfinished record is either *left behind* in the log, as part of its key's backlog (see
`backlog`), or *pending* in memory. A pending record is in exactly one of these states:

    held      beyond the offset window (see `offset_window`), so a commit could not describe it
    waiting   behind an earlier record of its ordering key
    ready     may start as soon as there is a free slot
    running   in a handler
    delayed   failed, and waits for its next attempt
    parked    given up with no dead-letter topic; stays until the assignment ends

    admit -> held -> waiting -> ready -> running -> finished
               |      |   ^       ^       |   |
               v      v   |       +- delayed  parked
              left behind +

This module moves records through the window and in and out of backlogs. From "waiting" on, they
are in a `WorkQueue`.

Invariants
----------
1. A record becomes pending in the same step that moves `position` past it, and stays pending or
   left behind until it is finished. So a commit never claims an unfinished record.
2. The records of a key start in offset order, and at most one attempt holds a key. That includes
   an attempt that still runs for an earlier assignment of the partition (`block_keys_of`).
3. The window never moves back, so the records whose completion shrinks the map can always run.
4. `pending` is in offset order, except while there are backlogs.
5. Every pending record is below `position`: the second reader never passes the main one.

This module does no I/O and reads no clock. tests/consumer/test_state_machine.py checks it against
a simple model.
"""

from bisect import bisect_left
from collections import deque
from collections.abc import Collection, Hashable, Iterable, Sequence
from itertools import filterfalse, pairwise, takewhile
from operator import attrgetter

from pabal.consumer.backlog import MAX_BACKLOGS, Backlog, Backlogs
from pabal.consumer.lease import Lease
from pabal.consumer.offset_map import METADATA_BUDGET, BacklogKind, OffsetMap
from pabal.consumer.offset_window import headroom, safe_span
from pabal.consumer.options import ConsumerOptions
from pabal.consumer.partition_buffer import PartitionBuffer
from pabal.consumer.recent_fetches import RecentFetches
from pabal.consumer.tracked_record import TrackedRecord
from pabal.consumer.work_queue import WorkQueue
from pabal.log.interface import Partition

RESUME_AT = 0.5  # of the buffer. Far below full, because a pause discards prefetched records
_DEEP_KEY = 256  # records of one key that are worth a backlog even before the map is full
_SHALLOW_KEY = 16  # records of one key that no longer need a backlog
_RECENT_SHARE = 1 / 16  # of the buffer's bytes, for the fetches that are freed as a whole


def backlog_kinds(options: ConsumerOptions) -> tuple[BacklogKind, ...]:
    """Return the kinds of backlog that a consumer can use, starting with that of its keys."""
    if options.fairness is not None:
        return BacklogKind.KEY_OF_TENANT, BacklogKind.TENANT
    if options.ordering != "key":
        return ()
    return (BacklogKind.KAFKA_KEY if options.key is None else BacklogKind.CUSTOM_KEY,)


class PartitionWork(PartitionBuffer):
    """The unfinished records of one assignment. Only the event loop changes it, unless marked."""

    def __init__(
        self,
        partition: Partition,
        lease: Lease,
        restored: OffsetMap | None,
        options: ConsumerOptions,
    ) -> None:
        super().__init__(partition, lease)
        self.end_offset: int | None = None  # set by the poller
        self.budget = METADATA_BUDGET  # set by the poller: the longest map that the log accepts
        self.published = restored  # the state that the poller is to commit
        self.position = restored.base if restored else None
        self.held: list[TrackedRecord] = []  # beyond the offset window, by rising offset
        self.backlogs = Backlogs(restored.backlogs if restored else ())
        self.may_defer = bool(backlog_kinds(options))
        self.replay_from: int | None = None  # asks the poller to read again from this offset
        self.deleted_from_backlogs = 0  # records that retention or compaction took from them
        self.queues: dict[Hashable, WorkQueue] = {}  # by tenant
        self.parts = options.fairness.parts if options.fairness else None
        self._options = options
        self._recent = RecentFetches()
        self._is_decoded = options.decode.get(self.topic) is not None
        self._restored = deque(restored.done if restored else ())  # ranges not yet read past
        self._restored_end = self._window_end = restored.end if restored else 0
        self._widened_at = self._deferred_at = self._progress()
        self._received = 0  # of the fetched records, those that have reached the event loop
        self._was_map_full = False
        self._out_of_order = False
        self._resize_backlogs()
        self._create_queues()

    @property
    def ready(self) -> int:
        """How many records could start now."""
        return self.queues[None].ready

    @property
    def highly_concurrent(self) -> bool:
        """Whether so many records are running that the window must be widened often to keep up."""
        return self.running >= self._safe_span() // 8

    @property
    def startable_soon(self) -> int:
        """Roughly how many records can start soon without another fetch."""
        in_transit = self.fetched_records - self._received
        return self.ready + in_transit + (len(self.held) if self.highly_concurrent else 0)

    def queue_of(self, record: TrackedRecord) -> WorkQueue:
        return self.queues[None]

    def take_changed_queues(self) -> Iterable[WorkQueue]:
        """Return the queues that may have gained ready records since the last call."""
        return self.queues.values()

    def unread(self) -> int | None:
        """Count the offsets still to be read, less those that the restored map accounts for."""
        position, end = self.position, self.end_offset
        if position is None or end is None:
            return None
        finished = sum(stop - max(start, position) for start, stop in list(self._restored))
        return max(0, end - position - finished)

    def without_finished(self, records: list[TrackedRecord]) -> list[TrackedRecord]:
        """Return `records` without those that the restored map accounts for, for `admit`."""
        self._received += len(records)
        if not self._restored:
            return records
        restored = self._restored.copy()  # the map needs them until `admit` moves past them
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
        may_scatter = self.running > 1 or self.retrying or self.backlogs
        # A decoded value may be far larger than its record's size.
        if may_scatter and not self._is_decoded:
            self._recent.add(records)
            self._trim_recent()

    def block_keys_of(self, still_running: Iterable[TrackedRecord]) -> None:
        """Make new records wait for same-key attempts that still run for an earlier assignment."""
        for record in still_running:
            self.queue_of(record).block_key_of(record)

    def offset_map(self) -> OffsetMap | None:
        """Return what is finished as of now, or None if no position is known yet."""
        position = self.position
        if self.replay_from is not None:
            return OffsetMap(self.replay_from)
        if position is None:
            return None
        offsets = [*self._listed(), position]
        # The newest records are often a long unbroken run, which need not be walked.
        unbroken = bisect_left(
            range(len(offsets)), position - len(offsets) + 1, key=lambda i: offsets[i] - i
        )
        neighbours = pairwise(offsets[: unbroken + 1])
        done = [(low + 1, high) for low, high in neighbours if high - low > 1]
        for start, end in self._restored:
            if start <= position:
                start = done.pop()[0] if done and done[-1][1] == position else position
            done.append((start, end))
        loaded = self._loaded_offsets()
        stored = (backlog.to_stored(loaded.get(backlog, ())) for backlog in self.backlogs)
        return OffsetMap(offsets[0], tuple(done)).with_backlogs(filter(None, stored))

    def retire(self) -> None:
        """End the assignment and release its records."""
        self.open, self.lost = False, True
        for record in self.pending.values():
            record.next_in_key = None
        for queue in self.queues.values():
            queue.clear()
        for part in (self.pending, self.held, self.backlogs, self.backlogs.unmatched):
            part.clear()
        self._recent.clear()

    # The offset window

    def slide_window(self) -> None:
        """Move the window up with the oldest record in the map, as far as any map would fit."""
        if not self.held:
            return
        # Finding the oldest steps over what backlogs have loaded, and over gaps in the dict.
        can_wait = bool(self.backlogs) and self.ready >= self._safe_span() // 4
        if self.held[-1].offset >= self._window_end and not can_wait:
            self._window_end = max(self._window_end, self._oldest_listed() + self._safe_span())
        self._release_held()

    def is_blocked_by_map(self) -> bool:
        """Whether nothing can start because the offset map has no room for more."""
        is_current = self._was_map_full and self._widened_at == self._progress()
        return is_current and bool(self.held) and not self.ready

    def should_widen_window(self, *, only_if_worthwhile: bool) -> bool:
        """Whether `widen_window` could release records and is worth its cost.

        With `only_if_worthwhile`, that is when few records are ready and many have finished since
        the last try. Without, it is when none is ready and anything has changed.
        """
        if not self.held:
            return False
        if not only_if_worthwhile:
            return not self.ready and self._widened_at != self._progress()
        span = self._safe_span()
        if not self.ready < span // 8 <= self.freed_records - self._widened_at[0]:
            return False
        return self.highly_concurrent or self._oldest_listed() + span < self._window_end

    def widen_window(self, running: Collection[TrackedRecord]) -> bool:
        """Widen the window by the room that the actual map leaves. Returns False if it is full.

        Takes time in proportion to the records inside the window.
        """
        self.slide_window()
        self._widened_at = self._progress()
        if not self.held:
            return True
        edge = self.held[0].offset
        listed = [*map(self.pending.__getitem__, takewhile(edge.__gt__, self._listed()))]
        budget = self._budget_for_offsets()
        if room := headroom(listed, running, edge, budget) if listed else safe_span(budget):
            self._window_end = max(self._window_end, edge + room)
            self._release_held()
        self._was_map_full = not room
        return room > 0

    # Backlogs

    def should_defer(self) -> bool:
        """Whether reading is held up by records that cannot start, and `defer` may help."""
        blocked = not self.ready and (bool(self.held) or self.load >= RESUME_AT)
        return self.may_defer and blocked and self._deferred_at != self._progress()

    def defer(self, running: Collection[TrackedRecord]) -> None:
        """Give backlogs to the keys that fill the buffer or the map, and evict their excess.

        If the records are spread over more keys than there can be backlogs, none gets one, and
        ordinary back-pressure applies. Takes time in proportion to the buffer.
        """
        self._resize_backlogs()
        before = len(self.backlogs)
        self._create_backlogs(_DEEP_KEY)
        found_none = len(self.backlogs) == before
        if found_none and (self.load >= RESUME_AT or not self.widen_window(running)):
            self._create_backlogs(2)
        self._resize_backlogs()
        for queue in self.queues.values():
            queue.evict(running)
        self.slide_window()
        self._deferred_at = self._progress()

    def tidy(self) -> None:
        """End the backlogs that have caught up, and adapt the rest to the buffer's limits."""
        self._trim_recent()
        if self.backlogs:
            for queue in self.queues.values():
                queue.end_backlogs(0 if self.held else _SHALLOW_KEY)
            for backlog in list(self.backlogs.unmatched.values()):
                if not backlog.in_log:
                    self.backlogs.discard(backlog)
            self._resize_backlogs()
        if self._out_of_order and not self.backlogs:
            self.pending, self._out_of_order = dict(sorted(self.pending.items())), False

    def next_catch_up(self, above: int) -> int | None:
        """Return the lowest offset over `above` from which a backlog needs reading, if any."""
        cursors = (each.cursor for each in self._catching_up() if each.needs_refill())
        return min((cursor for cursor in cursors if cursor > above), default=None)

    def wants_catch_up_at(self, offset: int) -> bool:
        """Whether a backlog that has been searched up to `offset` has room for more."""
        return any(backlog.cursor == offset for backlog in self._catching_up())

    def wanted_kafka_keys(self) -> Collection[Hashable] | None:
        """Return the Kafka keys that `reload` can use, or None if it must see every record."""
        by_kafka_key = backlog_kinds(self._options) == (BacklogKind.KAFKA_KEY,)
        return (
            self.queues[None].key_backlogs if by_kafka_key and not self.backlogs.unmatched else None
        )

    def reload(self, records: Sequence[TrackedRecord], searched: range, gaps: int) -> None:
        """Load the records that belong to backlogs, out of those that the second reader read.

        They are from the offsets `searched`, of which `gaps` held no record. One pass serves every
        backlog that has room and whose cursor is among those offsets.
        """
        searched = range(searched.start, min(searched.stop, self.position or 0))
        served = {backlog for backlog in self._catching_up() if backlog.cursor in searched}
        for backlog in served:
            if backlog.origin >= self._restored_end:
                backlog.gaps += gaps
            elif backlog.gaps == backlog.cursor - backlog.origin:
                # An earlier owner may have had another key function, which other gaps must not
                # hide. Only an empty start of the range, as retention leaves, counts as deleted.
                offsets = (each.offset for each in records if each.offset >= backlog.cursor)
                backlog.gaps += next(offsets, searched.stop) - backlog.cursor
        for record in takewhile(lambda record: record.offset < searched.stop, records):
            queue = self.queue_of(record)
            owner = queue.backlog_of(record)
            if owner not in served or not owner.cursor <= record.offset < owner.end:
                continue
            if not owner.found(record):
                served.remove(owner)
            elif record.offset not in self.pending:
                self._out_of_order = True
                self.add_reloaded(record)
                queue.reload(owner, record)
        for backlog in served:
            backlog.cursor = min(searched.stop, backlog.end)
            if not backlog.in_log:
                self._check_all_found(backlog)

    def oldest_left_behind(self) -> int | None:
        """Return the offset from which backlogs have records in the log, if they have any."""
        return min((each.start for each in self.backlogs.copy() if each.in_log), default=None)

    def request_replay(self, offset: int) -> None:
        """Stop, and have the partition read again from `offset` or any unfinished record below."""
        starts = [backlog.start for backlog in self.backlogs]
        position = offset if self.position is None else self.position
        earlier = offset if self.replay_from is None else self.replay_from
        self.open = False
        self.replay_from = min(offset, position, earlier, *self.pending, *starts)

    def _trim_recent(self) -> None:
        # Twice those that will finish soon, since they lie among finished ones.
        self._recent.trim(2 * (self.running + self.ready), int(self.max_bytes * _RECENT_SHARE))

    def _check_all_found(self, backlog: Backlog) -> None:
        # If the key was never seen, only the loss of the whole range explains that.
        is_unseen = backlog.digest in self.backlogs.unmatched and backlog.count > 0
        missing = backlog.end - backlog.origin if is_unseen else backlog.count
        if missing > backlog.gaps and backlog.kind is not BacklogKind.KAFKA_KEY:
            # Keys that change within one assignment would only go missing again.
            self.may_defer &= backlog.origin < self._restored_end
            self.request_replay(backlog.origin)
        else:
            self.deleted_from_backlogs += backlog.count
        backlog.start, backlog.count = backlog.end, 0

    def _catching_up(self) -> list[Backlog]:
        position = self.position or 0
        return [b for b in self.backlogs if b.in_log and b.cursor < position and b.load() < 1]

    def _create_queues(self) -> None:
        kind = next(iter(backlog_kinds(self._options)), BacklogKind.KAFKA_KEY)
        self.queues[None] = WorkQueue(self, self.backlogs, kind, self._options.key_rate)

    def _create_backlogs(self, min_depth: int) -> None:
        edge = self.held[0].offset if self.held else self._window_end
        in_window = (record for record in self.pending.values() if record.offset < edge)
        room = self.backlogs.limit - len(self.backlogs)
        self.queues[None].defer_deep_keys(in_window, 1 / MAX_BACKLOGS, min_depth, room)

    def _resize_backlogs(self) -> None:
        self.backlogs.resize(self.max_records, self.max_bytes, self.budget)

    def _loaded_offsets(self) -> dict[Backlog, Collection[int]]:
        queues = self.queues.values() if self.backlogs else ()
        return {backlog: offsets for queue in queues for backlog, offsets in queue.loaded_offsets()}

    def _listed(self) -> Iterable[int]:
        """Return, in order, the pending offsets that no backlog covers, which the map must list."""
        if not self.backlogs:
            return self.pending
        return sorted(set(self.pending).difference(*self._loaded_offsets().values()))

    def _oldest_listed(self) -> int:
        covered = set[int]().union(*self._loaded_offsets().values())
        listed = filterfalse(covered.__contains__, self.pending)
        return min(listed) if self._out_of_order else next(listed)

    def _budget_for_offsets(self) -> int:
        return self.budget - self.backlogs.map_size

    def _safe_span(self) -> int:
        return safe_span(self._budget_for_offsets())

    def _progress(self) -> tuple[int, int, int, int | None]:
        return self.freed_records, self.running, self._window_end, self.position

    def _release_held(self) -> None:
        count = bisect_left(self.held, self._window_end, key=attrgetter("offset"))
        records = self.held[:count]
        del self.held[:count]
        self._enqueue(records)

    def _enqueue(self, records: list[TrackedRecord]) -> None:
        self.queues[None].add(records)
