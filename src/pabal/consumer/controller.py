"""The event loop's side of a running consumer. It alone changes the work state."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from time import monotonic
from typing import Any

from pabal.consumer.calls import HandlerCaller, KeysUnavailable
from pabal.consumer.catch_up import CatchUp
from pabal.consumer.fairness import FairScheduler
from pabal.consumer.lease import Lease
from pabal.consumer.options import ConsumerOptions
from pabal.consumer.outcomes import OutcomeResolver
from pabal.consumer.record import log_fields
from pabal.consumer.scheduler import Scheduler
from pabal.consumer.throttled_log import ThrottledLogger
from pabal.consumer.timers import LoopTimer
from pabal.consumer.tombstones import TombstoneBarriers
from pabal.consumer.tracked_record import TrackedRecord
from pabal.consumer.work import PartitionWork
from pabal.consumer.workers import WorkerPool
from pabal.log import Group

_TICK = 0.1
_TICK_SHARE = 0.2  # of the time at most; a tick visits every tenant and every buffered record
_LONGEST_TICK = 1.0
_WINDOW_TICK = 0.01
_FAST_TICK_RECORDS = 500  # at this pace, the offset window must also move between ticks
_PUBLISH_AFTER_RECORDS = 100
_PUBLISH_AFTER_SECONDS = 1.0
_FRUITLESS_DEFER_SHARE = 0.02  # of the time, for searches that find no key to leave behind
_OUTAGE_WAIT = 1.0
_DRAIN_CHECK = 0.005
_CANCEL_GRACE = 1.0
_HELD_REPORT_INTERVAL = 60.0


class Controller:
    """Owns the work state. Other threads reach it only through `post`, which keeps their order."""

    def __init__(self, options: ConsumerOptions, group: Group) -> None:
        self.loop = asyncio.get_running_loop()
        self.lease = Lease()
        fairness = options.fairness
        self.scheduler = FairScheduler(options, fairness) if fairness else Scheduler(options)
        self.stopping = asyncio.Event()
        self.stopped_at: float | None = None  # seconds since the epoch
        self.failure: BaseException | None = None
        self.removed = 0
        self.on_publish: Callable[[], None] = lambda: None
        self._logger = ThrottledLogger(group.name)
        self._caller = HandlerCaller(options, self.fail)
        self._barriers = TombstoneBarriers(self.scheduler)
        self.outcomes = OutcomeResolver(options, self.scheduler, group.log, self._logger)
        self.workers = WorkerPool(
            options,
            self.scheduler,
            self.lease,
            self._caller.attempt,
            self._barriers,
            self.outcomes,
            self._logger,
            self.fail,
        )
        self._catch_up = CatchUp(
            group,
            self.scheduler.works,
            self._caller.set_ordering_keys,
            self._reloaded,
            self._logger,
            self.fail,
        )
        self._tick_timer = LoopTimer(self._tick, self.fail)
        self._window_timer = LoopTimer(
            partial(self._advance_windows, only_if_worthwhile=True), self.fail
        )
        self._outage_timer = LoopTimer(self._retry_unkeyed, self.fail)
        # Fetches, each with its end position, that wait for the decoder to recover.
        self._unkeyed: dict[PartitionWork, deque[tuple[list[TrackedRecord], int]]] = {}
        self._published: dict[PartitionWork, tuple[int, int | None, int]] = {}
        self._next_defer: dict[PartitionWork, float] = {}
        self._next_tick = 0.0
        self._done_at_tick = 0
        self._is_fast = False
        self._published_at = 0.0
        self._done_when_published = 0
        self._next_full_map_warning = 0.0

    def post(self, action: Callable[..., None], *arguments: Any) -> None:
        """Run `action` on the loop, from any thread. Raises RuntimeError if the loop has closed."""
        self.loop.call_soon_threadsafe(self._deliver, action, arguments)

    def stop(self) -> None:
        """Start no more attempts, and tell `ParallelConsumer.run` to shut down."""
        self.stopped_at = self.stopped_at or time.time()
        self.stopping.set()
        for work in self.scheduler.works.values():
            work.open = False

    def fail(self, error: BaseException) -> None:
        """Stop the consumer, whose `run` then raises the first such error."""
        self.failure = self.failure or error
        self.stop()

    def assign(self, works: list[PartitionWork]) -> None:
        """Begin to schedule newly assigned partitions."""
        still_running = [
            record for record in self.workers.running_records() if record.assignment.lost
        ]
        for work in works:
            work.block_keys_of(
                record for record in still_running if record.assignment.partition == work.partition
            )
            if self.stopping.is_set():
                work.open = False
            self.scheduler.add(work)
            self._published[work] = _progress(work)

    def admit(self, work: PartitionWork, records: list[TrackedRecord], position: int) -> None:
        """Add fetched records to a partition's work. `position` is the next offset to be read."""
        if not work.open:
            return
        fetch = work.without_finished(records), position
        if work in self._unkeyed:
            self._unkeyed[work].append(fetch)
        elif not self._try_admit(work, *fetch):
            self._unkeyed[work] = deque([fetch])

    def _try_admit(self, work: PartitionWork, records: list[TrackedRecord], position: int) -> bool:
        """Admit records, unless their keys are unavailable: no later record may start then."""
        try:
            self._barriers.add(work, self._caller.set_ordering_keys(records))
        except KeysUnavailable as error:
            fields = {"topic": work.topic, "partition": work.partition.number}
            message = "A partition waits: its records cannot be decoded now"
            self._logger.log(logging.WARNING, message, fields, error)
            self._outage_timer.set(monotonic() + _OUTAGE_WAIT)
            return False
        work.admit(records, position)
        if work.published is None:
            self._publish([work])  # a doubted lease needs something to commit
        self._manage_backlogs(work)  # now, before the buffer fills and fetching pauses
        self._advance_window(work, only_if_worthwhile=True)
        self._tick_timer.set(max(monotonic() + _TICK, self._next_tick))
        return True

    def _retry_unkeyed(self) -> None:
        for work, fetches in list(self._unkeyed.items()):
            while fetches and work.open and self._try_admit(work, *fetches[0]):
                fetches.popleft()
            if not fetches:
                del self._unkeyed[work]

    def rewind(self, old: PartitionWork, new: PartitionWork, offset: int) -> None:
        """Replace `old` with `new`, which reads again from `offset`.

        Unfinished records below `offset` will not be read again, so they are carried over. If some
        of them are not in memory, `new` asks to go further back instead.
        """
        left_behind = old.oldest_left_behind()
        replay_from = old.replay_from if old.replay_from is not None else left_behind
        unkeyed = [record for records, _ in self._unkeyed.get(old, ()) for record in records]
        kept = [record for record in (*old.pending.values(), *unkeyed) if record.offset < offset]
        copies = [
            copy
            for r in kept
            for copy in TrackedRecord.from_messages([r.message], new, r.arrived_at)
        ]
        self.retire([old])
        self.assign([new])
        new.may_defer = old.may_defer
        new.reloaded_records += len(copies)
        new.reloaded_bytes += sum(record.size for record in copies)
        if replay_from is not None and replay_from < offset:
            new.request_replay(min([replay_from, *(record.offset for record in kept)]))
        self.admit(new, copies, offset)

    def retire(self, works: list[PartitionWork]) -> None:
        """Cancel the handlers of these assignments and forget them."""
        for work in works:
            self.scheduler.retire(work)
            self._published.pop(work, None)
            self._next_defer.pop(work, None)
            self._barriers.pop(work, None)
            self._unkeyed.pop(work, None)
        self.workers.interrupt(works)
        self.lease_changed()

    def note_removed(self, work: PartitionWork, count: int) -> None:
        """Count and log records that were deleted from the log before they were handled."""
        self.removed += count
        message = "Retention or compaction removed records before they were handled"
        self._log_about(work, logging.WARNING, message, records=count)

    def lease_changed(self) -> None:
        """Wake the handlers and workers that wait for the lease to be renewed or lost."""
        self.lease.changed.set()
        self.lease.changed.clear()
        self.workers.dispatch_soon()

    async def drain(self, works: list[PartitionWork], seconds: float) -> None:
        """Start nothing more, wait for running handlers, publish the last state, and retire."""
        deadline = monotonic() + seconds
        for work in works:
            work.open = False
        try:
            while running := sum(work.running for work in works if not work.lost):
                if monotonic() >= deadline:
                    message = "Handlers outlasted the drain time; their records will run again"
                    self._logger.log(logging.WARNING, message, {"records": running})
                    break
                await asyncio.sleep(_DRAIN_CHECK)
        finally:
            self._publish(works)
            self.retire(works)

    async def close(self) -> None:
        self._tick_timer.close()
        self._window_timer.close()
        self._outage_timer.close()
        tasks = [*self._caller.close(), *self.workers.close()]
        await self._catch_up.close()
        if tasks:
            await asyncio.wait(tasks, timeout=_CANCEL_GRACE)

    def _deliver(self, action: Callable[..., None], arguments: tuple[Any, ...]) -> None:
        try:
            action(*arguments)
        except Exception as error:
            self.fail(error)

    def _tick(self) -> None:
        now = monotonic()
        self._is_fast = self.scheduler.done - self._done_at_tick >= _FAST_TICK_RECORDS
        self._done_at_tick = self.scheduler.done
        for work in self.scheduler.works.values():
            if work.open:
                work.tidy()
                self._barriers.recheck_left_behind(work)
                self._manage_backlogs(work)
                self._schedule(work)
        self._advance_windows(only_if_worthwhile=False)
        changed = [work for work, seen in self._published.items() if seen != _progress(work)]
        if changed and (
            self.scheduler.done - self._done_when_published >= _PUBLISH_AFTER_RECORDS
            or now - self._published_at >= _PUBLISH_AFTER_SECONDS
        ):
            self._published_at, self._done_when_published = now, self.scheduler.done
            self._publish(changed)
        if changed or any(work.pending or work.backlogs for work in self._published):
            self._next_tick = now + min(
                max(_TICK, (monotonic() - now) / _TICK_SHARE), _LONGEST_TICK
            )
            self._tick_timer.set(self._next_tick)

    def _manage_backlogs(self, work: PartitionWork) -> None:
        """Leave records behind if they hold others up, and have the second reader follow."""
        if (now := monotonic()) >= self._next_defer.get(work, 0) and work.should_defer():
            before = len(work.backlogs)
            work.defer(set(self.workers.running_records()))
            self._schedule(work)
            if len(work.backlogs) > before:
                message = "Leaving the waiting records of a key or tenant in the log for later"
                self._log_about(work, logging.INFO, message, backlogs=len(work.backlogs))
            else:
                pause = (monotonic() - now) * len(self.scheduler.works) / _FRUITLESS_DEFER_SHARE
                self._next_defer[work] = now + pause
        if work.backlogs:
            self._catch_up.start()

    def _reloaded(self, work: PartitionWork) -> None:
        self._schedule(work)
        if deleted := work.deleted_from_backlogs:
            work.deleted_from_backlogs = 0
            self.note_removed(work, deleted)
        if work.replay_from is not None:
            message = (
                "Records that were left behind are missing; reading again, in case keys changed"
            )
            self._log_about(work, logging.WARNING, message, offset=work.replay_from)
            self._publish([work])

    def _log_about(self, work: PartitionWork, level: int, message: str, **fields: int) -> None:
        partition = {"topic": work.topic, "partition": work.partition.number}
        self._logger.log(level, message, {**partition, **fields})

    def _schedule(self, work: PartitionWork) -> None:
        self.scheduler.mark_ready(work)
        self.workers.dispatch_soon()

    def _advance_windows(self, *, only_if_worthwhile: bool) -> None:
        for work in self.scheduler.works.values():
            if work.held and work.open:
                work.slide_window()
                self._manage_backlogs(work)
                self._advance_window(work, only_if_worthwhile=only_if_worthwhile)

    def _advance_window(self, work: PartitionWork, *, only_if_worthwhile: bool) -> None:
        if work.should_widen_window(only_if_worthwhile=only_if_worthwhile):
            work.widen_window(set(self.workers.running_records()))
        if work.is_blocked_by_map() and monotonic() >= self._next_full_map_warning:
            self._next_full_map_warning = monotonic() + _HELD_REPORT_INTERVAL
            message = "The offset map is full; newer records wait for older ones to finish"
            self._logger.log(logging.WARNING, message, log_fields(work.pending[min(work.pending)]))
        if work.held and (work.highly_concurrent or (self._is_fast and work.ready)):
            self._window_timer.set(monotonic() + _WINDOW_TICK)
        self._schedule(work)

    def _publish(self, works: list[PartitionWork]) -> None:
        """Snapshot these partitions' offset maps, for the poller to commit."""
        for work in works:
            if not work.lost:
                self._published[work] = _progress(work)
                if (state := work.offset_map()) != work.published:
                    work.published = state
        self.on_publish()


def _progress(work: PartitionWork) -> tuple[int, int | None, int]:
    return work.freed_records, work.position, len(work.backlogs)
