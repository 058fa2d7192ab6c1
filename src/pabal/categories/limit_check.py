"""The send policy's rule that stops a message over its category's limit for one recipient."""

import time
from enum import Enum, auto

from pabal.categories.catalog import CategoryCatalog
from pabal.categories.count_store import CountRequest, RecipientCountStore
from pabal.categories.counter import RealtimeCounter, WaitingCounter
from pabal.domain.final_outcomes import FinalOutcome
from pabal.domain.messages import Delivery, Lane
from pabal.domain.policy import Decision, DeliveryFacts, PolicyRule, decide, short_wait
from pabal.framework.wiring import REFRESH_INTERVAL, Wiring
from pabal.infra.batching import Batcher
from pabal.infra.sql.backend import StoreUnavailable


class LimitState(Enum):
    """Where a delivery stands against its category's limit. One not yet counted has none."""

    WITHIN = auto()
    OVER = auto()
    UNKNOWN = auto()
    """The database could not be read."""


class LimitSource:
    """The `FactSource` of `check_limit`. It counts a message only if no other check objects."""

    def __init__(self, catalog: CategoryCatalog, counts: Batcher[CountRequest, bool]) -> None:
        self._catalog = catalog
        self._counts = counts

    def is_stale(self, facts: DeliveryFacts, now: float) -> bool:
        return facts.message.category is not None and facts.get(LimitState) is None

    async def refresh(self, facts: DeliveryFacts) -> None:
        if decide(facts.checks, facts, time.time()):
            return  # It stays stale, so it cannot be sent uncounted.
        try:
            facts.put(LimitState.WITHIN if await self._count(facts.delivery) else LimitState.OVER)
        except StoreUnavailable:
            facts.put(LimitState.UNKNOWN)

    def as_sent(
        self, facts: DeliveryFacts, delivery: Delivery, provider: str, now: float
    ) -> Delivery:
        return delivery

    async def close(self) -> None:
        await self._counts.close()

    async def _count(self, delivery: Delivery) -> bool:
        category = await self._catalog.find(delivery.message.app, delivery.message.category or "")
        if category is None or category.limit is None:
            return True
        return await self._counts.submit(CountRequest(delivery, category.limit))


def check_limit(facts: DeliveryFacts, now: float) -> Decision | None:
    """Drop a delivery whose recipient has had their limit. It waits if it could not be counted."""
    if facts.message.category is None:
        return None
    state = facts.get(LimitState)
    if state is LimitState.UNKNOWN:
        return short_wait(facts.message, now)
    return FinalOutcome.RECIPIENT_LIMIT if state is LimitState.OVER else None


async def recipient_limit_rule(lane: Lane, wiring: Wiring) -> PolicyRule:
    """Return the send policy's rule for recipient limits."""
    store = RecipientCountStore(wiring.backends.database)
    counts: Batcher[CountRequest, bool]
    if lane == "realtime":
        counter = RealtimeCounter(store)
        wiring.repeat("recipient-counts", REFRESH_INTERVAL, counter.save)
        counts = Batcher(counter.count, spacing=0.005)
    else:
        counts = Batcher(WaitingCounter(store).count, spacing=0.02)
    return PolicyRule([check_limit], LimitSource(wiring.shared(CategoryCatalog), counts))
