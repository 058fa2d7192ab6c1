"""Cancels asyncio tasks reliably."""

import asyncio
from collections.abc import Iterable
from typing import Any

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
