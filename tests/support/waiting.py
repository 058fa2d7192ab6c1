"""Waiting on a condition, so that no test depends on how fast the machine is."""

import asyncio
import inspect
import time


async def until(condition, timeout=30):
    """The first true value of `condition()`, sync or async. Its exceptions pass through."""
    began = time.monotonic()
    while True:
        asked = time.monotonic()
        value = condition()
        if inspect.isawaitable(value):
            value = await value
        if value:
            return value
        await asyncio.sleep(_pause(condition, timeout, began, asked))


def until_sync(condition, timeout=30):
    """The same as `until`, blocking the calling thread."""
    began = time.monotonic()
    while True:
        asked = time.monotonic()
        if value := condition():
            return value
        time.sleep(_pause(condition, timeout, began, asked))


def _pause(condition, timeout, began, asked):
    """Longer after a costly question, or asking would starve the work that it waits for."""
    now = time.monotonic()
    if now > began + timeout:
        raise TimeoutError(f"{condition!r} was still false after {timeout} s")
    return 0.01 + min(10 * (now - asked), 0.25)
