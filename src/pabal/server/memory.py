"""Tunes garbage collection in a serving process, and returns freed memory to the system."""

import asyncio
import ctypes
import gc
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

_TRIM_INTERVAL = 60
_malloc_trim = getattr(ctypes.CDLL(None), "malloc_trim", None)


@asynccontextmanager
async def managing_memory() -> AsyncIterator[None]:
    """Make garbage collection less frequent, and trim the heap each minute until exit."""
    # Thousands of sends in flight would set off a collection every few milliseconds.
    gc.freeze()
    gc.set_threshold(50_000, 20, 100)
    trimming = asyncio.create_task(_keep_trimming())
    try:
        yield
    finally:
        trimming.cancel()


async def _keep_trimming() -> None:
    """Return freed heap memory to the system every minute, where the C library is glibc.

    glibc keeps each thread's arena at its peak size, so a steady process would seem to leak.
    """
    while _malloc_trim:
        await asyncio.sleep(_TRIM_INTERVAL)
        await asyncio.to_thread(_malloc_trim, ctypes.c_size_t(0))
