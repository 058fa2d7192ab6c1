"""The asyncio tasks that run attempts, and the timer that enforces their time limit."""

import asyncio
import logging
import math
from collections.abc import Callable
from contextvars import Context, copy_context
from time import monotonic

from pabal.consumer.calls import Call
from pabal.consumer.errors import TimeLimitExceeded
from pabal.consumer.lease import Lease
from pabal.consumer.options import ConsumerOptions
from pabal.consumer.outcomes import OutcomeResolver
from pabal.consumer.record import log_fields
from pabal.consumer.scheduler import Scheduler
from pabal.consumer.throttled_log import ThrottledLogger
from pabal.consumer.timers import LoopTimer, StartRateLimiter
from pabal.consumer.tombstones import TombstoneBarriers
from pabal.consumer.tracked_record import TrackedRecord
from pabal.consumer.work import PartitionWork
from pabal.consumer.work_queue import WorkQueue

_SLICE = 0.01  # handlers that never wait may keep the loop for this long
_GROWTH = 8  # workers woken at once for each handler that is seen waiting


class _Worker:
    """One asyncio task, and the attempt that it is running."""

    __slots__ = ("batch", "context", "interrupted", "overdue", "record", "started", "task")

    task: asyncio.Task[None]

    def __init__(self, context: Context) -> None:
        self.context = context  # the task's
        self.record: TrackedRecord | None = None  # the running record, or its batch's first
        self.batch: list[TrackedRecord] | None = None
        self.started = math.inf  # of the handler, or when it was last found overdue
        self.overdue = False
        self.interrupted = False

    @property
    def records(self) -> list[TrackedRecord]:
        return self.batch or ([self.record] if self.record else [])

    def interrupt(self) -> None:
        """Cancel the running attempt."""
        self.interrupted = True
        self.task.cancel()

    def reset(self) -> None:
        self.started = math.inf
        self.interrupted = self.overdue = False
        for record in self.records:
            record.unshield()
        while self.task.uncancel():
            pass


class WorkerPool:
    """Creates workers on demand. Each runs attempt after attempt, and idles if none can start.

    Every attempt starts with the context variables that the consumer was run with. A task's context
    cannot be reset, so a worker whose handler has changed it is replaced. A task for every attempt
    would make all handlers pay for that.
    """

    def __init__(
        self,
        options: ConsumerOptions,
        scheduler: Scheduler,
        lease: Lease,
        attempt: Call,
        barriers: TombstoneBarriers,
        outcomes: OutcomeResolver,
        throttled: ThrottledLogger,
        fail: Callable[[BaseException], None],
    ) -> None:
        self._options = options
        self._scheduler = scheduler
        self._lease = lease
        self._attempt = attempt
        self._barriers = barriers
        self._context = copy_context()
        self._outcomes = outcomes
        self._logger = throttled
        self._fail = fail
        self._loop = asyncio.get_running_loop()
        self._rate_limiter = None if options.rate is None else StartRateLimiter(options.rate)
        self._all: set[_Worker] = set()
        self._idle: list[asyncio.Future[None]] = []
        self._waking = 0
        self._closed = False
        self._slice_ends = 0.0  # until then, attempts start without yielding or a lease check
        self._last_late: _Worker | None = None
        self._dispatch_timer = LoopTimer(self._dispatch, fail)
        scheduler.wake_at = self._dispatch_timer.set
        self._overdue_timer = LoopTimer(self._check_overdue, fail)
        # Worker processes enforce the time limit themselves, from when they get the attempt.
        self._time_limit = None if options.processes else options.time_limit
        self._overdue_after = self._time_limit or options.stuck_after + (options.time_limit or 0)
        self._overdue_timer.set(monotonic() + self._overdue_after)

    def dispatch_soon(self) -> None:
        """Look for attempts that can start, on the event loop's next iteration."""
        self._dispatch_timer.soon()

    def running_records(self) -> list[TrackedRecord]:
        if self._options.batch is None:
            return [worker.record for worker in self._all if worker.record is not None]
        return [record for worker in self._all for record in worker.records]

    def interrupt(self, works: list[PartitionWork]) -> None:
        for worker in self._all:
            affected = (
                worker.record and worker.record.assignment in works and not worker.interrupted
            )
            if affected and not any(record.shielded for record in worker.records):
                worker.interrupt()

    def close(self) -> list[asyncio.Task[None]]:
        """Cancel every worker, and return their tasks to wait for."""
        self._closed = True
        self._dispatch_timer.close()
        self._overdue_timer.close()
        for worker in self._all:
            if not worker.interrupted:  # let the others finish their clean-up
                worker.interrupt()
        return [worker.task for worker in self._all]

    def _dispatch(self) -> None:
        now = monotonic()
        self._last_late = None
        self._slice_ends = min(now + _SLICE, self._lease.valid_until)
        self._dispatch_timer.set(self._scheduler.release_due(now))
        if self._options.paused or self._options.stopped or now >= self._slice_ends:
            return
        wanted = self._scheduler.startable(now)
        if self._rate_limiter is not None and wanted > (
            allowed := self._rate_limiter.allowance(now)
        ):
            wanted = allowed
            self._dispatch_timer.set(self._rate_limiter.next_start)
        # One worker is enough for handlers that never wait, and waking more would be waste.
        enough = min(wanted, 1 + _GROWTH * self._scheduler.running)
        while self._waking < enough:
            self._wake_one()
        if wanted > enough:
            self.dispatch_soon()

    def _wake_one(self) -> None:
        if not self._idle:
            self._add_worker()
        elif not (wake_up := self._idle.pop()).done():
            wake_up.set_result(None)
            self._waking += 1

    def _add_worker(self) -> None:
        worker = _Worker(self._context.copy())
        serve = self._serve(worker)
        worker.task = self._loop.create_task(serve, name="pabal-worker", context=worker.context)
        self._all.add(worker)
        self._waking += 1

    async def _serve(self, worker: _Worker) -> None:
        """Run attempts, and idle while none can start. This is the hot path.

        With thousands of workers, whatever belongs to one has left the CPU's cache by the time its
        handler returns. So this is a single coroutine, and it keeps no bound methods of its own.
        """
        scheduler, barriers, limiter = self._scheduler, self._barriers, self._rate_limiter
        options, attempt = self._options, self._attempt
        size = options.batch.size if options.batch else 0
        record: TrackedRecord | None
        batch: list[TrackedRecord]
        self._waking -= 1
        try:
            while True:
                now = monotonic()
                if (
                    options.paused
                    or options.stopped
                    or (now >= self._slice_ends and not self._may_start_late(worker, now))
                    or (limiter is not None and self._must_wait_for_rate(limiter, now))
                    or (queue := scheduler.claim(now)) is None
                ):
                    if self._closed:
                        return
                    queue, record, batch, result = None, None, [], None  # free them while idle
                    await self._idle_until_woken()
                    continue
                if size or barriers:
                    batch = queue.take_batch(size, now) if size else [queue.take(now)]
                    if not (batch := barriers.filter(queue, batch, now)):
                        scheduler.settle(queue, (), {})
                        continue
                    worker.batch = batch
                    worker.record = record = batch[0]
                else:
                    worker.record = record = queue.take(now)
                if limiter is not None:
                    limiter.spend(len(worker.records), now)
                worker.started = now
                try:
                    result = await attempt(batch.copy() if size else record)
                except BaseException as error:
                    if self._closed or isinstance(error, KeyboardInterrupt):
                        raise
                    await self._end_attempt(worker, queue, now, None, error)
                else:
                    if result is None and not (
                        size or barriers or worker.interrupted or queue.buffer.lost
                    ):
                        worker.record = worker.batch = None
                        scheduler.finish(queue, record)
                    else:
                        await self._end_attempt(worker, queue, now, result, None)
                try:
                    if worker.context != self._context:  # at once, while they share their variables
                        break
                except Exception:  # a variable's new value cannot be compared
                    break
            if not self._closed:
                self._add_worker()  # in place of this one, whose context a handler has changed
        except Exception as error:
            self._fail(error)
        finally:
            self._all.remove(worker)

    def _may_start_late(self, worker: _Worker, now: float) -> bool:
        """Whether a worker may start an attempt after the time slice has ended.

        None does so twice in a row, so that handlers that never await still let the loop run.
        """
        if worker is self._last_late or now >= self._lease.valid_until:
            return False
        if self._last_late is None:
            self.dispatch_soon()
        self._last_late = worker
        return True

    def _must_wait_for_rate(self, limiter: StartRateLimiter, now: float) -> bool:
        if too_soon := now < limiter.next_start:
            self._dispatch_timer.set(limiter.next_start)
        return too_soon

    async def _idle_until_woken(self) -> None:
        wake_up = self._loop.create_future()
        self._idle.append(wake_up)
        try:
            await wake_up
        except asyncio.CancelledError:
            self._waking -= not wake_up.cancelled()
            self.dispatch_soon()
            raise
        self._waking -= 1

    async def _end_attempt(
        self,
        worker: _Worker,
        queue: WorkQueue,
        started: float,
        result: object,
        error: BaseException | None,
    ) -> None:
        batch = worker.records
        if worker.overdue and isinstance(error, asyncio.CancelledError):
            cancellation = error
            error = TimeLimitExceeded(f"the attempt passed its limit of {self._overdue_after:g} s")
            error.__cause__ = cancellation  # whose traceback shows where the handler hung
        worker.reset()
        again = None
        try:
            if not queue.buffer.lost:
                again = await self._outcomes.resolve(batch, started, result, error)
        except asyncio.CancelledError:
            worker.reset()
        except (Exception, SystemExit) as fatal:
            self._fail(fatal)
        if again is None:
            again = dict.fromkeys(batch, 0.0)
        worker.record = worker.batch = None
        if again or self._options.batch or queue.buffer.lost:
            self._scheduler.settle(queue, batch, again)
            self.dispatch_soon()
        else:
            self._scheduler.finish(queue, batch[0])
        if self._barriers and not queue.buffer.lost:
            self._barriers.release(queue, [record for record in batch if record not in again])
            self.dispatch_soon()

    def _check_overdue(self) -> None:
        now = monotonic()
        oldest = now
        for worker in self._all:
            if worker.record is not None:
                if worker.started + self._overdue_after <= now:
                    self._handle_overdue(worker, worker.record)
                    worker.started = now
                oldest = min(oldest, worker.started)
        self._overdue_timer.set(
            max(oldest + self._overdue_after, now + min(self._overdue_after / 20, 0.1))
        )

    def _handle_overdue(self, worker: _Worker, record: TrackedRecord) -> None:
        if self._time_limit is None or worker.overdue:
            self._logger.log(logging.WARNING, "A record is stuck", log_fields(record))
        if self._time_limit is not None:
            worker.overdue = True
            worker.interrupt()
