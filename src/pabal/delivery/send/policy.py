"""Runs a lane's policy checks, after looking up the facts that they need."""

import time
from collections.abc import Sequence
from typing import Protocol

from pabal.delivery.send.checks import MESSAGE_CHECKS, Check, Decision, DeliveryFacts, decide
from pabal.domain.messages import Delivery
from pabal.holds.rules import HoldsAndCancellations


class FactSource(Protocol):
    """The I/O behind a policy check: it looks something up and notes it in `DeliveryFacts`."""

    def is_stale(self, facts: DeliveryFacts, now: float) -> bool:
        """Whether this delivery needs a fact that is missing, or too old to send on."""

    async def refresh(self, facts: DeliveryFacts) -> None:
        """Look the fact up. If that fails, note it as unknown, so that its check says to wait."""

    def as_sent(
        self, facts: DeliveryFacts, delivery: Delivery, provider: str, now: float
    ) -> Delivery:
        """Return `delivery` with whatever this feature adds to the provider's copy."""

    async def close(self) -> None: ...


class SendPolicy:
    """One lane's checks, with their fact sources in the order in which they are consulted."""

    def __init__(
        self,
        checks: Sequence[Check[DeliveryFacts]],
        sources: Sequence[FactSource],
        stops: HoldsAndCancellations,
    ) -> None:
        self._checks = checks
        self._sources = sources
        self._stops = stops

    def facts_about(self, delivery: Delivery) -> DeliveryFacts:
        return DeliveryFacts(delivery.message, self._stops, delivery)

    def check(self, facts: DeliveryFacts, now: float) -> Decision | None:
        """Run the checks on the facts as they stand. None means that nothing objects."""
        return decide(self._checks, facts, now)

    def is_stale(self, facts: DeliveryFacts, now: float) -> bool:
        for source in self._sources:  # noqa: SIM110 (a generator would double the cost)
            if source.is_stale(facts, now):
                return True
        return False

    async def refresh_and_check(self, facts: DeliveryFacts) -> Decision | None:
        """Look up the stale facts and run the checks. A held or expired message needs none."""
        if decision := decide(MESSAGE_CHECKS, facts, time.time()):
            return decision
        for source in self._sources:
            if source.is_stale(facts, time.time()):
                await source.refresh(facts)
        return self.check(facts, time.time())

    def as_sent(self, facts: DeliveryFacts, provider: str, now: float) -> Delivery:
        """Return the copy of the delivery that `provider` is given."""
        sent = facts.delivery
        for source in self._sources:
            sent = source.as_sent(facts, sent, provider, now)
        return sent

    async def close(self) -> None:
        for source in self._sources:
            await source.close()
