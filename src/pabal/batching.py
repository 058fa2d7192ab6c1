"""Lets handlers that are in flight together share one round trip."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from itertools import repeat
from typing import Generic, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


class Batcher(Generic[Item, Result]):
    """Runs one `flush` at a time, on all that was submitted while the last one ran.

    So a lone item waits for nothing, and batches grow with load. `flush` returns a result an
    item, or None. An item is flushed even if its submitter is cancelled.
    """

    def __init__(self, flush: Callable[[list[Item]], Awaitable[Sequence[Result] | None]]) -> None:
        self._flush = flush
        self._items: list[Item] = []
        self._waiters: list[asyncio.Future[Result]] = []
        self._loop = asyncio.get_running_loop()
        self._flusher: asyncio.Task[None] | None = None

    def submit(self, item: Item) -> asyncio.Future[Result]:
        waiter = self._loop.create_future()
        self._items.append(item)
        self._waiters.append(waiter)
        if self._flusher is None:
            self._flusher = self._loop.create_task(self._flush_until_empty())
        return waiter

    async def close(self) -> None:
        if self._flusher is not None:
            self._flusher.cancel()
            await asyncio.wait([self._flusher])

    async def _flush_until_empty(self) -> None:
        while self._items:
            items, waiters = self._items, self._waiters
            self._items, self._waiters = [], []
            try:
                results = await self._flush(items)
            except Exception as error:
                for waiter in waiters:
                    if not waiter.done():
                        waiter.set_exception(error)
            else:
                for waiter, result in zip(waiters, results or repeat(None), strict=False):
                    if not waiter.done():
                        waiter.set_result(result)  # type: ignore[arg-type]
        self._flusher = None
