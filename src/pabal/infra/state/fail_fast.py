"""Calls to the shared state that an outage must not hold up."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from pabal.infra.state.interface import StateUnavailable
from pabal.infra.tasks import cancel_and_wait

T = TypeVar("T")

TIME_LIMIT = 0.5


class FailFast:
    """A circuit breaker for callers that have a local answer to fall back on.

    After one call fails or is slow, later ones return None at once. One at a time still runs in
    the background, and the first to succeed closes the breaker.
    """

    def __init__(self) -> None:
        self._is_open = False
        self._calls: set[asyncio.Task[Any]] = set()

    async def call(self, request: Callable[[], Awaitable[T]]) -> T | None:
        """Return the request's result, or None if the state is unavailable."""
        if self._is_open and self._calls:
            return None
        task = asyncio.create_task(self._run(request))
        self._calls.add(task)
        task.add_done_callback(self._calls.discard)
        if not self._is_open:
            await asyncio.wait([task], timeout=TIME_LIMIT)
        if task.done():
            return task.result()
        self._is_open = True
        return None

    async def close(self) -> None:
        await cancel_and_wait(self._calls)

    async def _run(self, request: Callable[[], Awaitable[T]]) -> T | None:
        try:
            result = await request()
        except StateUnavailable:
            self._is_open = True
            return None
        self._is_open = False
        return result
