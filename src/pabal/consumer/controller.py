"""The event loop's side of a running consumer. It alone changes the work state."""

import asyncio
import logging
from collections.abc import Callable
from functools import partial
from time import monotonic
from typing import Any

from pabal.consumer.calls import Calls
from pabal.consumer.lease import Lease
from pabal.consumer.options import Options
from pabal.consumer.outcomes import Outcomes
from pabal.consumer.record import Record, records_of, whereabouts
from pabal.consumer.scheduler import Schedule
from pabal.consumer.throttled_log import Reporter
from pabal.consumer.timers import Alarm
from pabal.consumer.work import PartitionWork
from pabal.consumer.workers import Workers
from pabal.log import Group

_TICK = 0.1
_CROWDED_TICK = 0.01
_PUBLISH_AFTER_RECORDS = 100
_PUBLISH_AFTER_SECONDS = 1.0
_DRAIN_CHECK = 0.005
_CANCEL_GRACE = 1.0
_HELD_REPORT_INTERVAL = 60.0


class Controller:
    """Other threads reach it only through `post`, the mailbox, which keeps their order."""

    def __init__(self, options: Options, group: Group) -> None:
        self.loop = asyncio.get_running_loop()
        self.lease = Lease()
        self.schedule = Schedule(options)
        self.stopping = asyncio.Event()
        self.failure: BaseException | None = None
        self.on_publish: Callable[[], None] = lambda: None
        self._reporter = Reporter(group.name)
        self._calls = Calls(options)
        self.outcomes = Outcomes(options, self.schedule, group.log, self._reporter)
        self.workers = Workers(
            options,
            self.schedule,
            self.lease,
            self._calls.attempt,
            self.outcomes,
            self._reporter,
            self.fail,
        )
        self._ticker = Alarm(self._tick, self.fail)
        self._crowded_ticker = Alarm(partial(self._move_horizons, thrifty=True), self.fail)
        self._published: dict[PartitionWork, tuple[int, int | None]] = {}
        self._published_at = 0.0
        self._done_when_published = 0
        self._quiet_until = 0.0

    def post(self, action: Callable[..., None], *arguments: Any) -> None:
        """From any thread. Raises RuntimeError once the loop has closed."""
        self.loop.call_soon_threadsafe(self._deliver, action, arguments)

    def stop(self) -> None:
        self.stopping.set()
        for work in self.schedule.works.values():
            work.open = False

    def fail(self, error: BaseException) -> None:
        self.failure = self.failure or error
        self.stop()

    def assign(self, works: list[PartitionWork]) -> None:
        strays = [record for record in self.workers.running_records() if record._work.lost]
        for work in works:
            work.inherit(record for record in strays if record._work.partition == work.partition)
            if self.stopping.is_set():
                work.open = False
            self.schedule.add(work)
            self._published[work] = 0, work.position

    def admit(self, work: PartitionWork, records: list[Record[Any]], position: int) -> None:
        if not work.open:
            return
        records = work.without_finished(records)
        self._calls.set_order(records)
        work.admit(records, position)
        if work.published is None:
            self._publish([work])  # a doubted lease needs something to commit
        self._move_horizon(work, thrifty=True)
        self._ticker.set(monotonic() + _TICK)

    def rewind(self, old: PartitionWork, new: PartitionWork, offset: int) -> None:
        """Reading starts again at `offset`. What is unfinished below it will not be read again."""
        kept = [record for record in old.pending.values() if record.offset < offset]
        copies = [copy for r in kept for copy in records_of([r._message], new, r._arrived)]
        self.retire([old])
        self.assign([new])
        new.freed_records -= len(copies)
        new.freed_bytes -= sum(record._size for record in copies)
        self.admit(new, copies, offset)

    def retire(self, works: list[PartitionWork]) -> None:
        """Cancel the handlers of these assignments and forget them."""
        for work in works:
            self.schedule.retire(work)
            self._published.pop(work, None)
        self.workers.interrupt(works)
        self.lease_changed()

    def lease_changed(self) -> None:
        self.lease.changed.set()
        self.lease.changed.clear()
        self.workers.nudge()

    async def drain(self, works: list[PartitionWork], seconds: float) -> None:
        """Start nothing more, wait for running handlers, publish the last state, and retire."""
        deadline = monotonic() + seconds
        for work in works:
            work.open = False
        try:
            while running := sum(work.running for work in works if not work.lost):
                if monotonic() >= deadline:
                    sentence = "Handlers outlasted the drain time; their records will run again"
                    self._reporter.log(logging.WARNING, sentence, {"records": running})
                    break
                await asyncio.sleep(_DRAIN_CHECK)
        finally:
            self._publish(works)
            self.retire(works)

    async def close(self) -> None:
        self._ticker.close()
        self._crowded_ticker.close()
        self._calls.close()
        if tasks := self.workers.close():
            await asyncio.wait(tasks, timeout=_CANCEL_GRACE)

    def _deliver(self, action: Callable[..., None], arguments: tuple[Any, ...]) -> None:
        try:
            action(*arguments)
        except Exception as error:
            self.fail(error)

    def _tick(self) -> None:
        now = monotonic()
        self._move_horizons(thrifty=False)
        changed = [work for work, seen in self._published.items() if seen != _progress(work)]
        if changed and (
            self.schedule.done - self._done_when_published >= _PUBLISH_AFTER_RECORDS
            or now - self._published_at >= _PUBLISH_AFTER_SECONDS
        ):
            self._published_at, self._done_when_published = now, self.schedule.done
            self._publish(changed)
        if changed or any(work.pending for work in self._published):
            self._ticker.set(now + _TICK)

    def _move_horizons(self, *, thrifty: bool) -> None:
        for work in self.schedule.works.values():
            if work.held and work.open:
                work.follow_oldest()
                self._move_horizon(work, thrifty=thrifty)

    def _move_horizon(self, work: PartitionWork, *, thrifty: bool) -> None:
        if work.wants_measuring(thrifty=thrifty):
            has_room = work.measure(set(self.workers.running_records()))
            if not (has_room or work.ready) and monotonic() >= self._quiet_until:
                self._quiet_until = monotonic() + _HELD_REPORT_INTERVAL
                sentence = "The offset map is full; newer records wait for older ones to finish"
                oldest = next(iter(work.pending.values()))
                self._reporter.log(logging.WARNING, sentence, whereabouts(oldest))
        if work.held and work.crowded:
            self._crowded_ticker.set(monotonic() + _CROWDED_TICK)
        self.schedule.enlist(work)
        self.workers.nudge()

    def _publish(self, works: list[PartitionWork]) -> None:
        for work in works:
            if not work.lost:
                self._published[work] = _progress(work)
                if (state := work.offset_map()) != work.published:
                    work.published = state
        self.on_publish()


def _progress(work: PartitionWork) -> tuple[int, int | None]:
    return work.freed_records, work.position
