"""The route of test keys' messages, whose only provider answers in place of a vendor.

It has its own topics and shares nothing with the real routes, so test traffic uses no vendor's
rate, moves no breaker and retires no device.
"""

from typing import Any

from pabal.consumer import Record
from pabal.delivery.routing.route import Admission, Recheck, Route
from pabal.delivery.routing.slots import ProviderLimits, ProviderSlots
from pabal.delivery.routing.weights import Blocked
from pabal.domain.messages import TEST_ROUTE, Delivery, Lane
from pabal.domain.outcomes import Outcome
from pabal.domain.tenants import equal_shares
from pabal.providers.simulated import SimulatedProvider


class SimulatedRoute(Route[None]):
    """Gives every delivery to `SimulatedProvider`, and learns nothing from its answers."""

    records_opt_outs = False

    def __init__(self, lane: Lane, capacity: int) -> None:
        super().__init__(lane, width=1, share_of=equal_shares)
        provider = SimulatedProvider(TEST_ROUTE)
        self._slots = ProviderSlots(TEST_ROUTE, provider, ProviderLimits(quota=None), capacity)

    async def admit(self, record: Record[Any], delivery: Delivery, recheck: Recheck) -> Admission:
        return await self._admit(None, record, delivery.message, recheck)

    async def confirm(
        self, provider: str, delivery: Delivery, outcome: Outcome, began: float
    ) -> Outcome:
        return outcome

    def _review(
        self, provider: str, delivery: Delivery, outcome: Outcome, began: float, now: float
    ) -> Outcome:
        return outcome

    def _pick(self, requirements: None, now: float) -> ProviderSlots[Any] | Blocked:
        return self._slots if self._slots.has_room() else Blocked.FULL
