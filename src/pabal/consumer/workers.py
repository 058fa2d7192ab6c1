"""Long-lived tasks that run attempts, and the one sweep that enforces their time limit."""

import asyncio
import logging
import math
from collections.abc import Callable
from time import monotonic
from typing import Any

from pabal.consumer.calls import Call
from pabal.consumer.errors import TimeLimitExceeded
from pabal.consumer.lease import Lease
from pabal.consumer.options import Options
from pabal.consumer.outcomes import Outcomes
from pabal.consumer.record import Record, whereabouts
from pabal.consumer.scheduler import Schedule
from pabal.consumer.throttled_log import Reporter
from pabal.consumer.timers import Alarm, Pacer
from pabal.consumer.work import PartitionWork

_SLICE = 0.01  # handlers that never wait may keep the loop for this long
_GROWTH = 8  # workers woken at once for each handler that is seen waiting


class _Worker:
    __slots__ = ("batch", "interrupted", "overdue", "record", "started", "task")

    task: asyncio.Task[None]

    def __init__(self) -> None:
        self.record: Record[Any] | None = None  # the first, of a batch
        self.batch: list[Record[Any]] | None = None
        self.started = math.inf  # of the handler, or when the sweep last found it overdue
        self.overdue = False
        self.interrupted = False

    @property
    def records(self) -> list[Record[Any]]:
        return self.batch or ([self.record] if self.record else [])

    def interrupt(self) -> None:
        self.interrupted = True
        self.task.cancel()

    def recover(self) -> None:
        self.started = math.inf
        self.interrupted = self.overdue = False
        for record in self.records:
            record._sheltered = False
        while self.task.uncancel():
            pass


class Workers:
    """Workers are made on demand. One goes from record to record, and rests when none may start."""

    def __init__(
        self,
        options: Options,
        schedule: Schedule,
        lease: Lease,
        attempt: Call,
        outcomes: Outcomes,
        reporter: Reporter,
        fail: Callable[[BaseException], None],
    ) -> None:
        self._options = options
        self._schedule = schedule
        self._lease = lease
        self._attempt = attempt
        self._outcomes = outcomes
        self._reporter = reporter
        self._fail = fail
        self._loop = asyncio.get_running_loop()
        self._pacer = None if options.rate is None else Pacer(options.rate)
        self._all: set[_Worker] = set()
        self._resting: list[asyncio.Future[None]] = []
        self._waking = 0
        self._closed = False
        self._green_until = 0.0  # until when attempts may start without a second thought
        self._last_late: _Worker | None = None
        self._dispatcher = Alarm(self._dispatch, fail)
        self._sweeper = Alarm(self._sweep, fail)
        self._patience = options.time_limit or options.stuck_after
        self._sweeper.set(monotonic() + self._patience)

    def nudge(self) -> None:
        """Look, on the loop's next turn, for attempts that can start."""
        self._dispatcher.soon()

    def running_records(self) -> list[Record[Any]]:
        return [record for worker in self._all for record in worker.records]

    def interrupt(self, works: list[PartitionWork]) -> None:
        for worker in self._all:
            affected = worker.record and worker.record._work in works and not worker.interrupted
            if affected and not any(record._sheltered for record in worker.records):
                worker.interrupt()

    def close(self) -> list[asyncio.Task[None]]:
        self._closed = True
        self._dispatcher.close()
        self._sweeper.close()
        for worker in self._all:
            if not worker.interrupted:  # let the others finish their clean-up
                worker.interrupt()
        return [worker.task for worker in self._all]

    def _dispatch(self) -> None:
        now = monotonic()
        self._last_late = None
        self._green_until = min(now + _SLICE, self._lease.valid_until)
        self._dispatcher.set(self._schedule.release_due(now))
        if self._options.paused or self._options.stopped or now >= self._green_until:
            return
        wanted = self._schedule.startable(now)
        if self._pacer is not None and wanted > (allowed := self._pacer.allowance(now)):
            wanted = allowed
            self._dispatcher.set(self._pacer.next_start)
        # One worker is enough for handlers that never wait, and waking more would be waste.
        enough = min(wanted, 1 + _GROWTH * self._schedule.running)
        while self._waking < enough:
            self._wake_one()
        if wanted > enough:
            self.nudge()

    def _wake_one(self) -> None:
        if not self._resting:
            worker = _Worker()
            worker.task = self._loop.create_task(self._serve(worker), name="pabal-worker")
            self._all.add(worker)
        elif (rest := self._resting.pop()).done():
            return
        else:
            rest.set_result(None)
        self._waking += 1

    def _may_start_late(self, worker: _Worker, now: float) -> bool:
        """Once the slice is over, no worker starts twice running before the loop has had a turn."""
        if worker is self._last_late or now >= self._lease.valid_until:
            return False
        self._last_late = worker
        self.nudge()
        return True

    async def _serve(self, worker: _Worker) -> None:
        try:
            while True:
                self._waking -= 1
                await self._work(worker)
                if self._closed:
                    return
                rest = self._loop.create_future()
                self._resting.append(rest)
                try:
                    await rest
                except asyncio.CancelledError:
                    self._waking -= not rest.cancelled()
                    self.nudge()
                    raise
        except Exception as error:
            self._fail(error)
        finally:
            self._all.remove(worker)

    async def _work(self, worker: _Worker) -> None:
        """The hot path: run attempts until none may start."""
        options, pacer, attempt = self._options, self._pacer, self._attempt
        claim, finish = self._schedule.claim, self._schedule.finish
        size = options.batch.size if options.batch else 0
        while not (options.paused or options.stopped):
            now = monotonic()
            if now >= self._green_until and not self._may_start_late(worker, now):
                return
            if pacer is not None and now < pacer.next_start:
                self._dispatcher.set(pacer.next_start)
                return
            if (work := claim(now)) is None:
                return
            if size:
                worker.batch = batch = work.take_batch(size)
                worker.record = record = batch[0]
            else:
                worker.record = record = work.take()
            if pacer is not None:
                pacer.spend(len(worker.records), now)
            worker.started = now
            try:
                result = await attempt(batch.copy() if size else record)
            except BaseException as error:
                if self._closed or isinstance(error, KeyboardInterrupt):
                    raise
                await self._conclude(worker, None, error)
                continue
            if result is None and not (size or worker.interrupted or work.lost):
                worker.record = None
                finish(record)
            else:
                await self._conclude(worker, result, None)

    async def _conclude(self, worker: _Worker, result: object, error: BaseException | None) -> None:
        batch = worker.records
        if worker.overdue and isinstance(error, asyncio.CancelledError):
            cancellation = error
            error = TimeLimitExceeded(f"the attempt passed its limit of {self._patience:g} s")
            error.__cause__ = cancellation  # whose traceback shows where the handler hung
        worker.recover()
        again = None
        try:
            if not batch[0]._work.lost:
                again = await self._outcomes.resolve(batch, result, error)
        except asyncio.CancelledError:
            worker.recover()
        except Exception as fatal:
            self._fail(fatal)
        if again is None:
            again = dict.fromkeys(batch, 0.0)
        worker.record = worker.batch = None
        if again or self._options.batch or batch[0]._work.lost:
            self._schedule.settle(batch, again)
            self.nudge()
        else:
            self._schedule.finish(batch[0])

    def _sweep(self) -> None:
        now = monotonic()
        oldest = now
        for worker in self._all:
            if worker.record is not None:
                if worker.started + self._patience <= now:
                    self._overrun(worker, worker.record)
                    worker.started = now
                oldest = min(oldest, worker.started)
        self._sweeper.set(max(oldest + self._patience, now + min(self._patience / 20, 0.1)))

    def _overrun(self, worker: _Worker, record: Record[Any]) -> None:
        if self._options.time_limit is None or worker.overdue:
            self._reporter.log(logging.WARNING, "A record is stuck", whereabouts(record))
        if self._options.time_limit is not None:
            worker.overdue = True
            worker.interrupt()
