"""The send policy's rule that stops a message which its recipient has turned off."""

import asyncio
import logging
import time

from msgspec import Struct

from pabal.categories.catalog import CategoryCatalog
from pabal.categories.preference_store import PreferenceStore
from pabal.categories.rules import Choices, is_turned_off
from pabal.domain.final_outcomes import FinalOutcome
from pabal.domain.messages import Delivery, Lane
from pabal.domain.policy import Decision, DeliveryFacts, PolicyRule, short_wait
from pabal.framework.wiring import Wiring
from pabal.infra.batching import Batcher
from pabal.infra.sql.backend import StoreUnavailable

logger = logging.getLogger(__name__)

_FRESH_FOR = 1.0
_PAUSE_IN_AN_OUTAGE = 1.0


class PreferenceFacts(Struct, frozen=True, gc=False):
    """What `PreferenceSource` last read about a delivery."""

    is_wanted: bool | None
    """None if the preferences could not be read."""
    read_at: float


class PreferenceSource:
    """The `FactSource` of `check_preference`. It reads nothing unless the category is optional."""

    def __init__(self, lane: Lane, wiring: Wiring) -> None:
        self._catalog = wiring.shared(CategoryCatalog)
        self._preferences = PreferenceStore(wiring.backends.database)
        self._is_urgent = lane == "realtime"
        spacing = 0.005 if self._is_urgent else 0.02
        self._reads: Batcher[Delivery, list[Choices]] = Batcher(self._read, spacing)

    def is_stale(self, facts: DeliveryFacts, now: float) -> bool:
        if facts.message.category is None:
            return False
        known = facts.get(PreferenceFacts)
        return known is None or abs(now - known.read_at) > _FRESH_FOR

    async def refresh(self, facts: DeliveryFacts) -> None:
        try:
            is_wanted = await self._is_wanted(facts.delivery)
        except StoreUnavailable:
            is_wanted = None
        facts.put(PreferenceFacts(is_wanted, time.time()))

    def as_sent(
        self, facts: DeliveryFacts, delivery: Delivery, provider: str, now: float
    ) -> Delivery:
        return delivery

    async def close(self) -> None:
        await self._reads.close()

    async def _is_wanted(self, delivery: Delivery) -> bool:
        message = delivery.message
        category = await self._catalog.find(message.app, message.category or "")
        if category is None or not category.optional:
            return True
        of_users = await self._reads.submit(delivery)
        return not any(is_turned_off(message, choices) for choices in of_users)

    async def _read(self, deliveries: list[Delivery]) -> list[list[Choices]]:
        try:
            return await self._preferences.of_recipients(deliveries, is_urgent=self._is_urgent)
        except StoreUnavailable as error:
            fields = {"cause": str(error), "count": len(deliveries)}
            logger.warning("preferences cannot be read, so optional messages wait", extra=fields)
            await asyncio.sleep(_PAUSE_IN_AN_OUTAGE)  # Leaves most of a backlog in the log.
            raise


def check_preference(facts: DeliveryFacts, now: float) -> Decision | None:
    """Drop a delivery that its recipient has turned off. It waits while that cannot be read."""
    if facts.message.category is None:
        return None
    known = facts.get(PreferenceFacts)
    if known is None or known.is_wanted is None:
        return short_wait(facts.message, now)
    return None if known.is_wanted else FinalOutcome.PREFERENCE


async def preference_rule(lane: Lane, wiring: Wiring) -> PolicyRule:
    """Return the send policy's rule for users' preferences."""
    return PolicyRule([check_preference], PreferenceSource(lane, wiring))
