"""A resettable timer for the event loop, and a rate limiter for starting attempts."""

import asyncio
import math
from collections.abc import Callable
from time import monotonic

_RESOLUTION = 0.001  # of the loop's timers
_BURST = 0.02


class LoopTimer:
    """Calls `action` on the event loop at the earliest time requested. Its errors go to `fail`."""

    def __init__(self, action: Callable[[], None], fail: Callable[[BaseException], None]) -> None:
        self._action = action
        self._fail = fail
        self._loop = asyncio.get_running_loop()
        self._due = math.inf
        self._timer: asyncio.TimerHandle | None = None
        self._queued = False
        self._closed = False

    def set(self, due: float) -> None:
        """Call the action at `due`, unless an earlier call is already scheduled."""
        if due < self._due and not self._closed:
            if self._timer is not None:
                self._timer.cancel()
            self._due = due
            self._timer = self._loop.call_later(max(due - monotonic(), _RESOLUTION), self._fire)

    def soon(self) -> None:
        """Call the action on the loop's next iteration, as well as at any time already set."""
        if not self._queued and not self._closed:
            self._queued = True
            self._loop.call_soon(self._dequeue)

    def close(self) -> None:
        self._closed = True
        if self._timer is not None:
            self._timer.cancel()

    def _fire(self) -> None:
        self._due = math.inf
        self._act()

    def _dequeue(self) -> None:
        self._queued = False
        self._act()

    def _act(self) -> None:
        try:
            if not self._closed:
                self._action()
        except Exception as error:
            self._fail(error)


class StartRateLimiter:
    """Spaces starts evenly at `rate` a second. It makes up for a late timer, not for idle time."""

    def __init__(self, rate: float) -> None:
        self.rate = rate
        self.next_start = -math.inf

    def allowance(self, now: float) -> int:
        """Return how many records may start now."""
        if now < self.next_start:
            return 0
        return 1 + int(min(now - self.next_start, _BURST) * self.rate)

    def spend(self, starts: int, now: float) -> None:
        """Count `starts` records as started now."""
        self.next_start = max(self.next_start, now - _BURST) + starts / self.rate
