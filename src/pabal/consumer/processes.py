"""Runs plain-function handlers in worker processes. `worker_process` is the other end."""

import asyncio
import atexit
import multiprocessing
import os
import pickle
import signal
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from pabal.consumer import worker_process
from pabal.consumer.errors import RetryUncounted, TimeLimitExceeded, WorkerDied
from pabal.consumer.subscription import ByTopic
from pabal.consumer.tracked_record import TrackedRecord
from pabal.consumer.worker_process import LENGTH, Reply, SharedAttemptState, frame

Job = TrackedRecord | list[TrackedRecord]

# A fork would copy the locks of the Kafka client's threads in whatever state they are.
_SPAWN = multiprocessing.get_context("spawn")
_REFRESH_INTERVAL = 0.05  # how stale `owned` and `draining` can be in a worker
_EXIT_TIME = 0.5
_EXIT_CHECK = 0.002
_STARTS = 3  # workers in a row that may die while starting


def require_picklable(handler: Callable[[Any], Any]) -> None:
    """Raise TypeError unless `handler` can be sent to another process."""
    try:
        pickle.dumps(handler)
    except Exception as error:
        raise TypeError(
            f"with processes=, a handler must be picklable, as a top-level function is: {error}"
        ) from None


class _Child:
    """One worker process, which runs one attempt at a time."""

    def __init__(self) -> None:
        self.shared = _SPAWN.RawValue(SharedAttemptState)
        self.record: TrackedRecord | None = None  # the running record, or its batch's first
        self.reply: asyncio.Future[bytes | None] | None = None  # None if the process has ended
        self.is_ready = False
        self.was_started = False
        self.is_killed = False
        self.cause_of_death: BaseException | None = None  # if it was stopped on purpose
        self._socket, theirs = socket.socketpair()
        self._writer: asyncio.StreamWriter | None = None
        with theirs:
            arguments = theirs, self.shared
            self._process = _SPAWN.Process(
                target=worker_process.main, args=arguments, name="pabal-handler"
            )
            self._process.start()
        atexit.register(self.kill)  # or else `multiprocessing` would wait for it for ever

    @property
    def how_it_ended(self) -> str:
        """How the process ended."""
        code = self._process.exitcode or 0
        if code >= 0:
            return f"exited with status {code}"
        return f"was killed by signal {-code} ({signal.strsignal(-code)})"

    async def serve(self, handlers: bytes, on_idle: Callable[["_Child"], None]) -> None:
        """Receive replies until the process ends. Cancelling this ends the process."""
        try:
            reader, self._writer = await asyncio.open_connection(sock=self._socket)
            self._writer.write(frame(handlers))
            while True:
                (length,) = LENGTH.unpack(await reader.readexactly(LENGTH.size))
                reply = await reader.readexactly(length)
                self.is_ready = self.was_started = True
                self._answer(reply)
                on_idle(self)
        except (asyncio.IncompleteReadError, ConnectionError):
            pass
        finally:
            await self._end()

    def send(self, record: TrackedRecord, request: bytes) -> asyncio.Future[bytes | None]:
        assert self._writer is not None
        self.record, self.shared.shielded = record, False
        self.reply = asyncio.get_running_loop().create_future()
        self.refresh()
        self._writer.write(frame(request))
        return self.reply

    def refresh(self) -> None:
        """Tell the running handler whether its partition is still ours."""
        if self.record is not None:
            assignment = self.record.assignment
            self.shared.valid_until = assignment.lease.valid_until
            self.shared.open, self.shared.lost = assignment.open, assignment.lost

    def expire(self, reply: asyncio.Future[bytes | None], limit: float) -> None:
        """Stop an attempt at its time limit."""
        if not reply.done():
            self.cause_of_death = TimeLimitExceeded(f"the attempt passed its limit of {limit:g} s")
            self.kill()

    def cancel(self, reply: asyncio.Future[bytes | None], cause: asyncio.CancelledError) -> None:
        """Stop an attempt, unless it has called `see_through`."""
        if not reply.done():
            self.cause_of_death = cause
            self.refresh()
            if not self.shared.shielded:
                self.kill()

    def check_alive(self) -> None:
        """Notice a death that the socket hides, since a process that it forked keeps that open."""
        if self._process.exitcode is not None:
            self.kill()

    def kill(self) -> None:
        """End the process at once, and any that its handler has started."""
        if not self.is_killed and self._process.pid is not None:
            self.is_killed = True
            self._process.kill()
            with suppress(ProcessLookupError, PermissionError):  # it has no group yet, or no more
                os.killpg(self._process.pid, signal.SIGKILL)

    async def _end(self) -> None:
        was_idle = self.is_ready and self.record is None
        self.is_ready = False
        (self._writer or self._socket).close()
        try:
            if was_idle:  # it runs its exit hooks when it finds the socket closed
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._exited(), _EXIT_TIME)
        finally:
            self.kill()
            atexit.unregister(self.kill)
        await self._exited()
        self._answer(None)

    async def _exited(self) -> None:
        while self._process.exitcode is None:
            await asyncio.sleep(_EXIT_CHECK)

    def _answer(self, reply: bytes | None) -> None:
        if self.reply is not None:
            self.reply.set_result(reply)
        self.record = self.reply = None


class HandlerProcesses:
    """Keeps `count` worker processes alive, and gives each attempt to an idle one.

    An attempt that is cancelled or passes `time_limit` has its process killed and replaced, and
    does not end before that process has. Waiting for a process is not part of the time limit.
    """

    def __init__(
        self,
        handlers: ByTopic[Callable[[Any], Any]],
        count: int,
        time_limit: float | None,
        fail: Callable[[BaseException], None],
    ) -> None:
        self._handlers = pickle.dumps(handlers)
        self._time_limit = time_limit
        self._fail = fail
        self._children: set[_Child] = set()
        self._idle: asyncio.Queue[_Child] = asyncio.Queue()
        self._tasks = [asyncio.create_task(self._supervise()) for _ in range(count)]
        self._tasks.append(asyncio.create_task(self._watch()))

    async def call(self, job: Job) -> Any:
        """Run the handler of the job's topic. Raises what it raised, or `WorkerDied`."""
        records = job if isinstance(job, list) else [job]
        request = pickle.dumps(job)
        child = await self._take_idle(records[0])
        reply = child.send(records[0], request)
        limit, loop = self._time_limit, asyncio.get_running_loop()
        timer = None if limit is None else loop.call_later(limit, child.expire, reply, limit)
        while not reply.done():
            try:
                await asyncio.shield(reply)
            except asyncio.CancelledError as cancellation:
                child.cancel(reply, cancellation)
        if timer is not None:
            timer.cancel()
        if (content := reply.result()) is not None:
            return Reply.load(content).apply_to(records)
        raise child.cause_of_death or WorkerDied(f"the handler's process {child.how_it_ended}")

    def close(self) -> list[asyncio.Task[None]]:
        """End every process, and return the tasks to wait for."""
        for task in self._tasks:
            task.cancel()
        return self._tasks

    async def _take_idle(self, record: TrackedRecord) -> _Child:
        while True:
            await record.wait_owned()
            child = await self._idle.get()
            if not child.is_ready or child.is_killed:
                continue
            if record.owned and not record.draining:
                return child
            self._idle.put_nowait(child)
            if record.draining:
                raise RetryUncounted

    async def _supervise(self) -> None:
        """Keep one process running."""
        failed_starts = 0
        try:
            while failed_starts < _STARTS:
                child = _Child()
                self._children.add(child)
                await child.serve(self._handlers, self._idle.put_nowait)
                self._children.remove(child)
                failed_starts = 0 if child.was_started else failed_starts + 1
            raise WorkerDied(
                f"a worker process {child.how_it_ended} while starting; its error is on stderr."
                " It must be able to import the handler, and a script must start the consumer"
                ' under `if __name__ == "__main__":`'
            )
        except Exception as error:
            self._fail(error)

    async def _watch(self) -> None:
        while True:
            await asyncio.sleep(_REFRESH_INTERVAL)
            for child in self._children:
                child.refresh()
                child.check_alive()
