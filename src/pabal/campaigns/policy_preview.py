"""The send policy for a dry run: the same checks, with look-ups that count and reserve nothing.

A rule that is added to `SEND_POLICY` and can stop a campaign's message needs a line here too.
"""

import asyncio
from collections.abc import Sequence

from pabal.categories.catalog import CategoryCatalog
from pabal.categories.count_store import CountRequest, RecipientCountStore
from pabal.categories.limit_check import LimitState, check_limit
from pabal.categories.preference_check import PreferenceFacts, check_preference
from pabal.categories.preference_store import PreferenceStore
from pabal.categories.rules import is_turned_off
from pabal.channels.destinations import TextDestinations
from pabal.consent.ad_source import AdSource
from pabal.consent.checks import AD_CHECKS
from pabal.domain.messages import Message
from pabal.domain.policy import Check, DeliveryFacts, check_expired
from pabal.framework.wiring import Wiring
from pabal.keys.only_to import check_only_to
from pabal.suppressions.check import SuppressionFacts, check_suppression
from pabal.suppressions.store import SuppressionStore
from pabal.usage.rules import check_budget

TimedFacts = Sequence[tuple[DeliveryFacts, float]]
"""Deliveries of one campaign on one channel, each with the time at which it would be sent."""


class PolicyPreview:
    def __init__(self, wiring: Wiring) -> None:
        database = wiring.backends.database
        self._destinations = TextDestinations(wiring.settings)
        self._ads = AdSource(wiring.settings, wiring.backends)
        self._categories = wiring.shared(CategoryCatalog)
        self._preferences = PreferenceStore(database)
        self._counts = RecipientCountStore(database)
        self._suppressions = SuppressionStore(database)

    def checks(self, message: Message) -> list[Check[DeliveryFacts]]:
        """Return the checks for messages like this one, in the send policy's order."""
        return [
            check_expired,
            self._destinations.check,
            check_only_to,
            check_suppression,
            check_budget,
            check_preference,
            *(AD_CHECKS if message.lane == "ad" else ()),
            check_limit,
        ]

    async def look_up(self, timed: TimedFacts) -> None:
        """Fill in every fact but the budget's, which depends on the deliveries before."""
        if not timed:
            return
        message = timed[0][0].message
        if message.channel == "email":
            await self._look_up_suppressions(timed)
        if message.category:
            await self._look_up_category(timed, message.app, message.category)
        if message.lane == "ad":
            await self._ads.preview(timed)
        await asyncio.sleep(0)

    async def _look_up_suppressions(self, timed: TimedFacts) -> None:
        recipients = [(facts.message.app, facts.delivery.address) for facts, _ in timed]
        found = await self._suppressions.are_suppressed(recipients, is_urgent=False)
        for (facts, at), is_suppressed in zip(timed, found, strict=True):
            facts.put(SuppressionFacts(facts.delivery.address, is_suppressed, at))

    async def _look_up_category(self, timed: TimedFacts, app: str, name: str) -> None:
        category = await self._categories.find(app, name)
        wanted = [True] * len(timed)
        if category and category.optional:
            deliveries = [facts.delivery for facts, _ in timed]
            found = await self._preferences.of_recipients(deliveries, is_urgent=False)
            wanted = [
                not any(is_turned_off(delivery.message, choices) for choices in of_users)
                for delivery, of_users in zip(deliveries, found, strict=True)
            ]
        for (facts, at), is_wanted in zip(timed, wanted, strict=True):
            facts.put(PreferenceFacts(is_wanted, at))
        if category and category.limit:
            requests = [(CountRequest(facts.delivery, category.limit), at) for facts, at in timed]
            allowed = await self._counts.would_allow(requests)
            for (facts, _), is_allowed in zip(timed, allowed, strict=True):
                facts.put(LimitState.WITHIN if is_allowed else LimitState.OVER)
