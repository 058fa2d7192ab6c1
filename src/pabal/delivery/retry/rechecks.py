"""Decides when a waiting retry is next checked for a cancellation. No I/O."""

_MIN_INTERVAL = 2.0
_MAX_PER_SECOND = 250


class RecheckSchedule:
    """Spaces out the checks, so that they cost no more however many retries wait.

    A check only ends a cancelled message sooner. The send policy stops it in any case.
    """

    def __init__(self) -> None:
        self._last_booked = 0.0

    def next_wait(self, now: float, due: float) -> float:
        """Return the seconds until a retry's next check, or until it is due if that is sooner."""
        check_at = max(now + _MIN_INTERVAL, self._last_booked + 1 / _MAX_PER_SECOND)
        if check_at >= due:
            return due - now
        self._last_booked = check_at
        return check_at - now
