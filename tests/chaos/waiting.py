"""Waiting that only paces a run. The verdict judges what was too slow."""

import asyncio
import time

PATIENCE = 60


async def wait_for(condition, timeout=PATIENCE):
    """Until the async `condition` is true, or the time is up."""
    deadline = time.monotonic() + timeout
    while not await condition() and time.monotonic() < deadline:
        await asyncio.sleep(0.25)
