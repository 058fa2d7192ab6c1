"""Fixes refusals that need only a new access token or a new connection."""

from collections.abc import Callable
from math import inf

from pabal.domain.outcomes import Outcome, Verdict


class SingleFlightRefresh:
    """Runs one refresh for all the requests that were refused for the same reason.

    A request notes `round` before it is sent, and reports back with it. Until a request has
    succeeded, the refresh is not repeated for `cooldown` seconds.
    """

    def __init__(self, refresh: Callable[[], None], cooldown: float) -> None:
        self.round = 0
        self._refresh = refresh
        self._cooldown = cooldown
        self._cooldown_ends = -inf

    def accepted(self, round_: int) -> None:
        """Record a success, which ends the cooldown if it followed the latest refresh."""
        if round_ == self.round:
            self._cooldown_ends = -inf

    def refused(self, round_: int, code: str | None, now: float) -> Outcome:
        """Refresh if that is due, and return RETRY, or ACCOUNT if refreshing has not helped."""
        if round_ == self.round:
            if now < self._cooldown_ends:
                return Outcome(Verdict.ACCOUNT, code)
            self.round += 1
            self._cooldown_ends = now + self._cooldown
            self._refresh()
        return Outcome(Verdict.RETRY, code, retry_after=0)
