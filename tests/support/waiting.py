"""Waiting on a condition, so that no test depends on how fast the machine is."""

import asyncio
import inspect
import time

_PAUSE = 0.01


async def until(condition, timeout=30):
    """The first true value of `condition()`, sync or async. Its exceptions pass through."""
    deadline = time.monotonic() + timeout
    while True:
        value = condition()
        if inspect.isawaitable(value):
            value = await value
        if value:
            return value
        _give_up_after(deadline, condition, timeout)
        await asyncio.sleep(_PAUSE)


def until_sync(condition, timeout=30):
    """The same as `until`, blocking the calling thread."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        _give_up_after(deadline, condition, timeout)
        time.sleep(_PAUSE)
    return value


def _give_up_after(deadline, condition, timeout):
    if time.monotonic() > deadline:
        raise TimeoutError(f"{condition!r} was still false after {timeout} s")
