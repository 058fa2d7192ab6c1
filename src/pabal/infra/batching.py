"""Lets handlers that are in flight together share one round trip."""

import asyncio
from asyncio import sleep
from collections import Counter, deque
from collections.abc import Awaitable, Callable, Hashable, Iterable, Sequence
from itertools import compress, repeat
from math import sqrt
from time import monotonic
from typing import Any, Generic, TypeVar

from pabal.infra.tasks import cancel_and_wait

Item = TypeVar("Item")
Result = TypeVar("Result")

_SPACING_UNIT = 0.002
_WAKE_AT_ONCE = 32
_FEW = 2  # items in a batch, up to which a tenant is woken first


class Batcher(Generic[Item, Result]):
    """Collects submitted items, and passes them to `flush` in batches, one batch at a time.

    A round trip costs about the same whatever it carries. So the larger a batch, the longer the
    next is left to gather, up to `spacing` seconds from start to start. When it is quiet, an item
    waits for nothing.

    `flush` returns one result for each item, or None. An item is flushed even if its submitter is
    cancelled. With `then`, each result is submitted to that batcher and waited for too. With
    `tenant`, which says whose an item is, one tenant's many items do not delay another's few.
    """

    def __init__(
        self,
        flush: Callable[[list[Item]], Awaitable[Sequence[Any] | None]],
        spacing: float = 0.0,
        then: "Batcher[Any, Result] | None" = None,
        tenant: Callable[[Item], Hashable] | None = None,
    ) -> None:
        self._flush = flush
        self._spacing = spacing
        self._then = then
        self._tenant = tenant
        self._items: list[Item] = []
        self._waiters: list[asyncio.Future[Result]] = []
        self._to_wake: deque[tuple[asyncio.Future[Result], Result]] = deque()
        self._loop = asyncio.get_running_loop()
        self._flusher: asyncio.Task[None] | None = None
        self._next_start = 0.0

    def submit(self, item: Item) -> asyncio.Future[Result]:
        """Add an item to the next batch. The future gets its result, or the batch's exception."""
        waiter = self._loop.create_future()
        self._items.append(item)
        self._waiters.append(waiter)
        if self._flusher is None:
            self._start()
        return waiter

    async def close(self) -> None:
        if self._flusher is not None:
            await cancel_and_wait([self._flusher])

    def _take_over(self, items: Sequence[Item], waiters: list[asyncio.Future[Result]]) -> None:
        self._items += items
        self._waiters += waiters
        self._start()

    def _start(self) -> None:
        self._flusher = self._flusher or self._loop.create_task(self._flush_until_empty())

    async def _flush_until_empty(self) -> None:
        while self._items:
            if (early := self._next_start - monotonic()) > 0:
                await sleep(early)
            items, waiters = self._items, self._waiters
            self._items, self._waiters = [], []
            self._next_start = monotonic() + min(sqrt(len(items)) * _SPACING_UNIT, self._spacing)
            try:
                results = await self._flush(items)
            except Exception as error:
                for waiter in waiters:
                    if not waiter.done():
                        waiter.set_exception(error)
            else:
                self._pass_on(items, results, waiters)
        self._flusher = None

    def _pass_on(
        self,
        items: list[Item],
        results: Sequence[Any] | None,
        waiters: list[asyncio.Future[Result]],
    ) -> None:
        if self._then and results:
            self._then._take_over(results, waiters)
            return
        answers: Iterable[Any] = results or repeat(None)
        is_waking = bool(self._to_wake)
        answered = list(zip(waiters, answers, strict=False))
        if self._tenant and len(self._to_wake) + len(answered) > _WAKE_AT_ONCE:
            tenants = list(map(self._tenant, items))
            if few := {tenant for tenant, count in Counter(tenants).items() if count <= _FEW}:
                # They stay in the queue too, where they are passed over once woken.
                self._to_wake.extendleft(compress(answered, map(few.__contains__, tenants)))
        self._to_wake += answered
        if not is_waking:
            self._wake_some()

    def _wake_some(self) -> None:
        """Wake a few submitters each time round the event loop, so that other lanes get a turn."""
        to_wake = self._to_wake
        for _ in range(min(len(to_wake), _WAKE_AT_ONCE)):
            waiter, result = to_wake.popleft()
            if not waiter.done():
                waiter.set_result(result)
        if to_wake:
            self._loop.call_soon(self._wake_some)
