"""Rates, in memory."""

from math import floor, inf

from pabal.domain.keys import Charge
from pabal.domain.pacing import Allowance
from pabal.state.interface import Tokens


class Buckets:
    def __init__(self) -> None:
        self._common = self._slower = 0.0
        self._at = -inf

    def take(self, allowance: Allowance, wanted: Tokens, now: float) -> Tokens:
        elapsed, self._at = now - self._at, now
        common = min(self._common + elapsed * allowance.rate, allowance.burst)
        slower = min(self._slower + elapsed * allowance.others_rate, allowance.burst)
        realtime = min(wanted.realtime, floor(common))
        common -= realtime
        others = max(min(wanted.others, floor(common - allowance.reserve), floor(slower)), 0)
        self._common, self._slower = common - others, slower - others
        return Tokens(realtime, others)


class Accounts:
    def __init__(self) -> None:
        self._paid_at: dict[str, float] = {}

    def charge(self, account: str, charge: Charge, now: float) -> float:
        wait = charge.wait(self._paid_at.get(account, now), now)
        if not wait:
            self.add(account, charge, now)
        return wait

    def add(self, account: str, charge: Charge, now: float) -> None:
        self._paid_at[account] = charge.added_to(self._paid_at.get(account, now), now)
