"""Keeps one slow push service from occupying all of a lane's workers."""

import asyncio

LONGEST_WAIT = 2.0
PROMPT_CALL = 1.0
"""A call that ends within this many seconds shows that a slow service has recovered."""


class Bulkhead:
    """Limits the calls in flight to one push service.

    Further calls wait for their turn. Once one has waited in vain, the service counts as slow, and
    they are refused at once until it recovers.
    """

    def __init__(self, limit: int) -> None:
        self._places = asyncio.Semaphore(limit)
        self._is_slow = False

    async def acquire(self, max_wait: float) -> bool:
        """Return whether a call may be made. If so, `release` must follow."""
        if not self._places.locked():
            return await self._places.acquire()
        if self._is_slow:
            return False
        try:
            async with asyncio.timeout(min(max_wait, LONGEST_WAIT)):
                return await self._places.acquire()
        except TimeoutError:
            self._is_slow = True
            return False

    def release(self, seconds_taken: float) -> None:
        self._is_slow &= seconds_taken > PROMPT_CALL
        self._places.release()
