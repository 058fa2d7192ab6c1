"""Measurements that the alert leader takes once for the whole installation."""

import time
from collections import deque

from pabal.alerts.reporter import ProcessReporter
from pabal.alerts.rules import Facts
from pabal.dead_letters.store import DeadLetterStore
from pabal.delivery.routing.store import RoutingStore
from pabal.delivery.schedule.store import ScheduleStore
from pabal.framework.backlog import StageLagReader
from pabal.framework.wiring import Wiring
from pabal.usage.budget_store import BudgetStore
from pabal.usage.store import billing_calendar


class ClusterMetrics:
    """Reads lag, overdue messages, dead letters, budgets and Redis evictions into `facts`.

    Each `read_` method asks one back end, and sets its facts to None if that is unavailable.
    """

    def __init__(self, wiring: Wiring, reporter: ProcessReporter) -> None:
        self.facts = Facts()
        self._window = wiring.settings.alerts.window
        self._routes = RoutingStore(wiring.backends.database)
        self._schedule = ScheduleStore(wiring.backends.database)
        self._dead_letters = DeadLetterStore(wiring.backends.database)
        self._budgets = BudgetStore(wiring.backends.database)
        self._calendar = billing_calendar(wiring.settings)
        self._stage_lags = StageLagReader(wiring.settings)
        self._reporter = reporter
        self._evicted: dict[bytes, int] = {}
        self._evictions: deque[tuple[float, int]] = deque()

    def forget(self) -> None:
        """Discard all measurements. Called while this process is not the leader."""
        self.facts = Facts()
        self._evicted.clear()
        self._evictions.clear()
        self._reporter.forget("backlog")

    async def read_log(self) -> None:
        facts, lags = self.facts, None
        idle = self._stage_lags.stages.keys() - facts.running
        # This also fails when brokers answer, but a partition or a group has no leader.
        with self._reporter.recording_outage("kafka", "backlog"):
            lags = await self._stage_lags.read({*self._stage_lags.of_lanes, "history", *idle})
        facts.lags = lags

    async def read_database(self) -> None:
        facts = self.facts
        weights = receipt_breakers = overdue = dead_letters = budgets = None
        try:
            weights, receipt_breakers = await self._routes.read_current()
            overdue = await self._schedule.overdue(time.time())
            dead_letters = await self._dead_letters.count_since(time.time() - self._window)
            budgets = await self._budgets.balances(self._calendar.month_of(time.time()))
        finally:
            facts.weights, facts.receipt_breakers = weights, receipt_breakers
            facts.overdue, facts.dead_letters, facts.budgets = overdue, dead_letters, budgets

    async def read_redis(self) -> None:
        facts, evictions = self.facts, None
        try:
            if self._reporter.redis:
                evictions = self._within_window(await self._reporter.redis.evictions(), time.time())
        finally:
            facts.evictions = evictions

    def _within_window(self, evicted: dict[bytes, int], now: float) -> int | None:
        """Return the number of keys that Redis evicted within the alert window.

        It is None, not 0, until a whole window has been observed.
        """
        new = sum(max(0, count - self._evicted.get(run, count)) for run, count in evicted.items())
        self._evicted = evicted
        self._evictions.append((now, new))
        start = now - self._window
        while len(self._evictions) > 1 and self._evictions[1][0] <= start:
            self._evictions.popleft()
        total = sum(count for at, count in self._evictions if at > start)
        return total if total or self._evictions[0][0] <= start else None
