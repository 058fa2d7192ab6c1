"""Keeps a process's copy of the holds and cancellations up to date."""

import time

from pabal.domain.messages import Lane
from pabal.domain.policy import PolicyRule
from pabal.framework.wiring import REFRESH_INTERVAL, Wiring
from pabal.holds.rules import HoldsAndCancellations
from pabal.holds.store import HoldStore


class HoldFollower:
    """Polls the database for holds and cancellations. Get it with `wiring.shared(HoldFollower)`.

    `in_force` is empty until `start`, and keeps its last contents while the database is
    unavailable.
    """

    def __init__(self, wiring: Wiring) -> None:
        self.in_force = HoldsAndCancellations()
        self._wiring = wiring
        self._read_at = 0.0

    async def start(self) -> None:
        """Read once now, so that a new process misses no hold, then poll. Safe to call again."""
        if not self._read_at:
            store = HoldStore(self._wiring.backends.database)
            await self._refresh(store)
            self._wiring.repeat("holds", REFRESH_INTERVAL, lambda: self._refresh(store))

    async def _refresh(self, store: HoldStore) -> None:
        in_force, now = self.in_force, time.time()
        in_force.set_holds(await store.in_force())
        in_force.cancelled |= await store.cancelled_since(self._read_at, now)
        if now // 60 != self._read_at // 60:  # Pruning copies the dict, so do it once a minute.
            in_force.forget_expired_cancellations(now)
        self._read_at = now


async def holds_rule(lane: Lane, wiring: Wiring) -> PolicyRule:
    """Return the send policy's rule that stops cancelled and held messages."""
    follower = wiring.shared(HoldFollower)
    await follower.start()
    return PolicyRule([follower.in_force.check])
