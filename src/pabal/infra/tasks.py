"""Cancels asyncio tasks reliably, including those that ignore a cancellation."""

import asyncio
from collections.abc import Awaitable, Iterable
from typing import Any, TypeVar

T = TypeVar("T")

_CANCEL_INTERVAL = 1.0


async def cancel_and_wait(tasks: Iterable[asyncio.Task[Any]]) -> None:
    """Cancel the tasks, again every second, and return once all have ended.

    Once is not enough: Python 3.11's `wait_for`, which the Redis client uses, drops a cancellation
    that comes together with its result.
    """
    pending = set(tasks)
    while pending:
        for task in pending:
            task.cancel()
        _, pending = await asyncio.wait(pending, timeout=_CANCEL_INTERVAL)


async def in_own_task(call: Awaitable[T]) -> T:
    """Await a plug-in's call so that cancelling returns at once, even if the plug-in ignores it."""
    task = asyncio.ensure_future(call)
    try:
        await asyncio.wait([task])
    finally:
        task.cancel()
    if task.cancelled():
        raise RuntimeError("the adapter cancelled its own call")
    return task.result()
