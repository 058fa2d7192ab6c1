"""Rate limiting in one process's memory. The Redis scripts follow the same arithmetic."""

from math import floor, inf, sqrt

from pabal.infra.rate_limits import RAMP_SECONDS, Charge, RateLimit
from pabal.infra.state.interface import Tokens


class TokenBuckets:
    """Enforces one `RateLimit`, with a bucket for all lanes and a slower one for bulk and ad."""

    def __init__(self) -> None:
        self._common = self._slower = self._ramped_rate = 0.0
        self._at = -inf

    def take(self, limit: RateLimit, wanted: Tokens, now: float) -> Tokens:
        elapsed, self._at = now - self._at, now
        # Long enough for any ramp to fall, and finite, since a slope may be 0.
        fall = min(elapsed, RAMP_SECONDS) * limit.ramp_slope
        ramped = max(self._ramped_rate - fall, limit.ramp_floor)
        common = min(self._common + elapsed * limit.rate, limit.burst)
        slower = min(self._slower + elapsed * ramped, limit.burst)
        realtime = min(wanted.realtime, floor(common))
        common -= realtime
        others = max(min(wanted.others, floor(common - limit.reserve), floor(slower)), 0)
        self._common, self._slower = common - others, slower - others
        # In full use this adds twice the slope each second, of which the fall takes half.
        ramped = sqrt(ramped**2 + 4 * limit.ramp_slope * others)
        self._ramped_rate = min(ramped, limit.others_rate)
        return Tokens(realtime, others)


class RateAccounts:
    """Keeps, for each named account, the time at which all its charges are paid off."""

    def __init__(self) -> None:
        self._paid_at: dict[str, float] = {}

    def charge(self, account: str, charge: Charge, now: float) -> float:
        wait = charge.wait(self._paid_at.get(account, now), now)
        if not wait:
            self.add(account, charge, now)
        return wait

    def book(self, account: str, charge: Charge, now: float) -> float:
        """Do what `SharedState.book` does, in memory."""
        debt = max(self._paid_at.get(account, now) - now, 0)
        self.charge(account, charge, now)
        return debt

    def add(self, account: str, charge: Charge, now: float) -> None:
        self._paid_at[account] = charge.added_to(self._paid_at.get(account, now), now)
