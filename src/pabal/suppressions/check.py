"""The send policy's rule that stops email to suppressed addresses, and its feed from senders."""

import asyncio
import logging
import time

from msgspec import Struct

from pabal.domain.final_outcomes import FinalOutcome
from pabal.domain.messages import Delivery, Lane
from pabal.domain.outcomes import Outcome
from pabal.domain.policy import Decision, DeliveryFacts, PolicyRule, short_wait
from pabal.framework.wiring import Wiring
from pabal.infra.batching import Batcher
from pabal.infra.sql.backend import StoreUnavailable
from pabal.suppressions.store import SuppressionStore

logger = logging.getLogger(__name__)

_FRESH_FOR = 30.0
"""Long enough that an email which waits for a connection is seldom looked up twice."""
_LONGEST_URGENT_WAIT = 2.0
_UNCHECKED_FOR = 15.0
_PAUSE_IN_AN_OUTAGE = 1.0


class SuppressionFacts(Struct, frozen=True, gc=False):
    """What `SuppressionSource` last read about an address."""

    address: str
    is_suppressed: bool | None
    """None if the list could not be read."""
    read_at: float


class SuppressionSource:
    """The `FactSource` of `check_suppression`. Emails in flight together share one query.

    While the database is unavailable, `realtime` email goes unchecked: a login code that never
    comes does more harm than one more bounce. The other lanes wait, since a mailing to everyone
    who has bounced or complained can get the sender blocked.
    """

    def __init__(self, lane: Lane, store: SuppressionStore) -> None:
        self._store = store
        self._is_urgent = lane == "realtime"
        self._unchecked_until = 0.0
        self._reads: Batcher[Delivery, bool | None] = Batcher(
            self._read, 0.005 if self._is_urgent else 0.02
        )

    def is_stale(self, facts: DeliveryFacts, now: float) -> bool:
        if facts.message.channel != "email":
            return False
        known = facts.get(SuppressionFacts)
        return (
            known is None
            or known.address != facts.delivery.address
            or abs(now - known.read_at) > _FRESH_FOR
        )

    async def refresh(self, facts: DeliveryFacts) -> None:
        delivery = facts.delivery
        is_suppressed = await self._reads.submit(delivery)
        facts.put(SuppressionFacts(delivery.address, is_suppressed, time.time()))

    def as_sent(
        self, facts: DeliveryFacts, delivery: Delivery, provider: str, now: float
    ) -> Delivery:
        return delivery

    async def close(self) -> None:
        await self._reads.close()

    async def _read(self, deliveries: list[Delivery]) -> list[bool | None]:
        if time.monotonic() < self._unchecked_until:
            return [False] * len(deliveries)
        recipients = [(delivery.message.app, delivery.address) for delivery in deliveries]
        try:
            async with asyncio.timeout(_LONGEST_URGENT_WAIT if self._is_urgent else None):
                return [*await self._store.are_suppressed(recipients, is_urgent=self._is_urgent)]
        except (StoreUnavailable, TimeoutError) as error:
            fields = {"cause": str(error) or "the database is slow"}
        if self._is_urgent:
            logger.warning("suppressions cannot be read, so email goes unchecked", extra=fields)
            self._unchecked_until = time.monotonic() + _UNCHECKED_FOR
            return [False] * len(deliveries)
        logger.warning("suppressions cannot be read, so email waits", extra=fields)
        await asyncio.sleep(_PAUSE_IN_AN_OUTAGE)  # Leaves most of a backlog in the log.
        return [None] * len(deliveries)


def check_suppression(facts: DeliveryFacts, now: float) -> Decision | None:
    """Drop an email to an address that is on the suppression list. Wait if that is not known."""
    if (known := facts.get(SuppressionFacts)) is None:
        return None
    if known.is_suppressed is None:
        return short_wait(facts.message, now)
    return FinalOutcome.ADDRESS_SUPPRESSED if known.is_suppressed else None


async def suppression_rule(lane: Lane, wiring: Wiring) -> PolicyRule | None:
    """Return the send policy's rule for suppressed addresses, if any provider sends email."""
    if "email" not in wiring.settings.channels:
        return None
    source = SuppressionSource(lane, SuppressionStore(wiring.backends.database))
    return PolicyRule([check_suppression], source)


async def suppress_dead_address(
    store: SuppressionStore, provider: str, delivery: Delivery, outcome: Outcome
) -> None:
    """Suppress, for every app, an email address that a provider has said does not exist."""
    if delivery.message.channel != "email" or outcome.doubtful:
        return
    source = f"provider:{provider}"
    try:
        await store.add(delivery.address, None, "bounce", outcome.code, source, time.time())
    except StoreUnavailable as error:  # The next email to it will be refused, and try again.
        logger.warning("a dead email address was not suppressed", extra={"cause": str(error)})
