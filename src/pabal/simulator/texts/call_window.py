"""A vendor's limit on API calls."""

from collections import deque


class CallWindow:
    """Allows `limit` calls in any `seconds`. A sliding window is the strictest reading of that."""

    def __init__(self, limit: int, seconds: float) -> None:
        self.limit = limit
        self._seconds = seconds
        self._calls: deque[float] = deque()

    def admit(self, now: float) -> float:
        """Counts a call and returns 0, or returns the seconds until one would be allowed."""
        while self._calls and self._calls[0] + self._seconds <= now:
            self._calls.popleft()
        if len(self._calls) >= self.limit:
            return self._calls[-self.limit] + self._seconds - now
        self._calls.append(now)
        return 0.0
