"""The facts that the judge finds out by itself, once for the whole installation."""

import time
from collections import deque

from pabal.alerts.reporter import Watch
from pabal.alerts.rules import Facts
from pabal.dead_letters.store import DeadLetterStore
from pabal.delivery.routing.store import RoutingStore
from pabal.delivery.schedule.store import ScheduleStore
from pabal.framework.backlog import Backlogs
from pabal.framework.wiring import Wiring


class Inquiry:
    """Each `ask_` method fills in some facts, and leaves them None if its back end is away."""

    def __init__(self, wiring: Wiring, watch: Watch) -> None:
        self.facts = Facts()
        self._window = wiring.settings.alerts.window
        self._routes = RoutingStore(wiring.backends.database)
        self._waiting = ScheduleStore(wiring.backends.database)
        self._dead_letters = DeadLetterStore(wiring.backends.database)
        self._backlogs = Backlogs(wiring.settings)
        self._watch = watch
        self._evicted: dict[bytes, int] = {}
        self._evictions: deque[tuple[float, int]] = deque()

    def forget(self) -> None:
        self.facts = Facts()
        self._evicted.clear()
        self._evictions.clear()
        self._watch.forget("backlog")

    async def ask_log(self) -> None:
        facts, lags = self.facts, None
        idle = self._backlogs.stages.keys() - facts.running
        # This also fails when brokers answer, but a partition or a group has no leader.
        with self._watch.trying("kafka", "backlog"):
            lags = await self._backlogs.read({*self._backlogs.of_lanes, "history", *idle})
        facts.lags = lags

    async def ask_store(self) -> None:
        facts = self.facts
        weights = trust = overdue = dead_letters = None
        try:
            weights, trust = await self._routes.steering()
            overdue = await self._waiting.overdue(time.time())
            dead_letters = await self._dead_letters.count_since(time.time() - self._window)
        finally:
            facts.weights, facts.trust = weights, trust
            facts.overdue, facts.dead_letters = overdue, dead_letters

    async def ask_redis(self) -> None:
        facts, evictions = self.facts, None
        try:
            if self._watch.redis:
                evictions = self._within_window(await self._watch.redis.evictions(), time.time())
        finally:
            facts.evictions = evictions

    def _within_window(self, evicted: dict[bytes, int], now: float) -> int | None:
        """None until a whole window has been watched, unless there are some."""
        new = sum(max(0, count - self._evicted.get(run, count)) for run, count in evicted.items())
        self._evicted = evicted
        self._evictions.append((now, new))
        start = now - self._window
        while len(self._evictions) > 1 and self._evictions[1][0] <= start:
            self._evictions.popleft()
        total = sum(count for at, count in self._evictions if at > start)
        return total if total or self._evictions[0][0] <= start else None
