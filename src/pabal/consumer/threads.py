"""Runs a handler that is a plain function on threads."""

import asyncio
import inspect
import threading
from collections.abc import Callable
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from queue import SimpleQueue
from typing import Any

from pabal.consumer.record import Record

_Outcome = tuple[Any, BaseException | None]
_Request = tuple[Callable[[], Any], Record[Any], asyncio.Future[_Outcome]]

_NOT_OWNED = object()


class HandlerThreads:
    """Runs functions on daemon threads, made on demand, so that a hung call cannot block an exit.

    A thread cannot be interrupted. A cancelled `call` therefore goes on waiting for it, which
    keeps the record's key and slot taken, and then has the function's own outcome.
    """

    def __init__(self) -> None:
        self._requests: SimpleQueue[_Request | None] = SimpleQueue()
        self._threads = 0
        self._calls: set[_Uncancellable] = set()

    async def call(self, function: Callable[[Any], Any], job: Any) -> Any:
        """Call `function` on a record or a batch, in a copy of the current context."""
        bound = partial(copy_context().run, function, job)
        record = job[0] if isinstance(job, list) else job
        while True:
            result, error = await self._on_thread(bound, record)
            if error is not None:
                raise error
            if result is not _NOT_OWNED:
                # A lambda around an async function looks like a plain one.
                return await result if inspect.isawaitable(result) else result
            await record.wait_owned()

    def close(self) -> None:
        """Abandon the calls under way. Each thread ends when it is next idle."""
        for call in self._calls:
            _deliver(call, (None, asyncio.CancelledError()))
        for _ in range(self._threads):
            self._requests.put(None)

    async def _on_thread(self, bound: Callable[[], Any], record: Record[Any]) -> _Outcome:
        if len(self._calls) == self._threads:
            threading.Thread(target=self._serve, name="pabal-handler", daemon=True).start()
            self._threads += 1
        outcome = _Uncancellable()
        self._calls.add(outcome)
        self._requests.put((bound, record, outcome))
        try:
            return await outcome
        finally:
            self._calls.remove(outcome)

    def _serve(self) -> None:
        while (request := self._requests.get()) is not None:
            bound, record, future = request
            try:
                # The process may have been frozen since the loop looked.
                outcome: _Outcome = (bound() if record.owned else _NOT_OWNED), None
            except BaseException as error:
                outcome = None, error
            with suppress(RuntimeError):  # the loop has closed meanwhile
                future.get_loop().call_soon_threadsafe(_deliver, future, outcome)


class _Uncancellable(asyncio.Future[_Outcome]):
    """Swallows the cancellation of the task that awaits it."""

    def cancel(self, msg: object = None) -> bool:
        return True


def _deliver(future: asyncio.Future[_Outcome], outcome: _Outcome) -> None:
    if not future.done():
        future.set_result(outcome)
