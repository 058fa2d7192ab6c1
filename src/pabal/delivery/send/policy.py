"""Runs a lane's policy checks, after looking up the facts that they need."""

import time
from collections.abc import Awaitable, Callable, Sequence

from pabal.domain.messages import Delivery, Lane
from pabal.domain.policy import (
    Decision,
    DeliveryFacts,
    PolicyRule,
    check_expired,
    decide,
)
from pabal.framework.wiring import Wiring

RuleFactory = Callable[[Lane, Wiring], Awaitable[PolicyRule | None]]
"""Makes a feature's rule for a lane, or returns None if the feature does not apply to it."""


async def expiry_rule(lane: Lane, wiring: Wiring) -> PolicyRule:
    """Return the send policy's rule that drops a message whose time on its channel is over."""
    return PolicyRule([check_expired])


class SendPolicy:
    """One lane's rules. Their checks run, and their fact sources are consulted, in order."""

    def __init__(self, rules: Sequence[PolicyRule]) -> None:
        self._checks = tuple(check for rule in rules for check in rule.checks)
        self._checks_without_lookup = tuple(
            check for rule in rules if rule.source is None for check in rule.checks
        )
        self._sources = tuple(rule.source for rule in rules if rule.source)

    def facts_about(self, delivery: Delivery) -> DeliveryFacts:
        return DeliveryFacts(delivery.message, delivery, self._checks)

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
        if decision := decide(self._checks_without_lookup, facts, time.time()):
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
