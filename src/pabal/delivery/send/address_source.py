"""Confirms, just before sending, that a delivery's address still belongs to its user."""

import asyncio
import logging
import time

from msgspec.structs import replace

from pabal.channels.destinations import TextDestinations
from pabal.channels.registry import CHANNELS
from pabal.delivery.send.stage import BATCH_SPACING
from pabal.domain.final_outcomes import FinalOutcome
from pabal.domain.messages import Delivery, Lane
from pabal.domain.policy import (
    AddressState,
    Decision,
    DeliveryFacts,
    PolicyRule,
    Wait,
    short_wait,
)
from pabal.framework.wiring import Wiring
from pabal.infra.batching import Batcher
from pabal.infra.sql.backend import StoreUnavailable
from pabal.infra.sql.database import Database
from pabal.users.address_store import AddressStore, CurrentAddress

logger = logging.getLogger(__name__)

FRESH_FOR = 2.0
"""Seconds for which an address that was read from the database is used without a new look-up."""
_PAUSE_IN_AN_OUTAGE = 1.0


class AddressSource:
    """The `FactSource` of `check_address`. Deliveries in flight together share one query."""

    def __init__(self, lane: Lane, database: Database, spacing: float) -> None:
        self._addresses = AddressStore(database)
        self._is_urgent = lane == "realtime"
        self._reads: Batcher[Delivery, CurrentAddress | None] = Batcher(self._read, spacing)

    def is_stale(self, facts: DeliveryFacts, now: float) -> bool:
        if facts.message.kind != "user":
            return False
        return abs(now - (facts.address_read_at or facts.delivery.resolved_at)) > FRESH_FOR

    async def refresh(self, facts: DeliveryFacts) -> None:
        delivery = facts.delivery
        try:
            current = await self._reads.submit(delivery)
        except StoreUnavailable:
            facts.address_state = AddressState.UNKNOWN
        else:
            if current is None:
                facts.address_state = AddressState.REMOVED
            elif current.address != delivery.address:
                facts.address_state = AddressState.CHANGED
                facts.message = replace(facts.message, carrier=current.carrier)
                facts.delivery = replace(
                    delivery, message=facts.message, address=current.address, ruled_out=()
                )
        facts.address_read_at = time.time()

    def as_sent(
        self, facts: DeliveryFacts, delivery: Delivery, provider: str, now: float
    ) -> Delivery:
        return delivery

    async def close(self) -> None:
        await self._reads.close()

    async def _read(self, deliveries: list[Delivery]) -> list[CurrentAddress | None]:
        try:
            return await self._addresses.current(deliveries, is_urgent=self._is_urgent)
        except StoreUnavailable as error:
            fields = {"cause": str(error), "count": len(deliveries)}
            logger.warning("addresses cannot be confirmed, so their deliveries wait", extra=fields)
            await asyncio.sleep(_PAUSE_IN_AN_OUTAGE)  # Leaves most of a backlog in the log.
            raise


def check_address(facts: DeliveryFacts, now: float) -> Decision | None:
    """Stop a delivery whose address is no longer its user's."""
    state = facts.address_state
    if state is AddressState.CURRENT:
        return None
    if state is AddressState.REMOVED:
        return (
            FinalOutcome.DEVICE_REMOVED
            if CHANNELS[facts.message.channel].to_devices
            else FinalOutcome.NO_ADDRESS
        )
    if state is AddressState.CHANGED:
        return Wait(now)  # It starts over, since consent and routing depend on the address.
    return short_wait(facts.message, now)


async def address_rule(lane: Lane, wiring: Wiring) -> PolicyRule:
    """Return the send policy's rule for addresses: still its user's, and one that may be texted.

    They are one rule so that a number is refused only after it has been brought up to date.
    """
    source = AddressSource(lane, wiring.backends.database, BATCH_SPACING[lane])
    return PolicyRule([check_address, TextDestinations(wiring.settings).check], source)
