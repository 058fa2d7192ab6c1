"""The route of a provider inside Pabal, which has no weight, rate limit or breaker."""

from typing import Any

from pabal.consumer import Record
from pabal.delivery.retry.rules import FailoverOptions
from pabal.delivery.routing.route import Admission, Recheck, Route
from pabal.delivery.routing.slots import ProviderLimits, ProviderSlots
from pabal.delivery.routing.weights import Blocked
from pabal.domain.messages import Delivery, Lane
from pabal.domain.outcomes import Outcome
from pabal.domain.tenants import equal_shares
from pabal.providers.vendor import Vendor


class DirectRoute(Route[None]):
    """Gives every delivery to one provider, and learns nothing from its answers."""

    records_opt_outs = False

    def __init__(self, lane: Lane, provider: Vendor[Any], capacity: int) -> None:
        super().__init__(lane, width=1, share_of=equal_shares)
        self._slots = ProviderSlots(provider.name, provider, ProviderLimits(quota=None), capacity)

    async def admit(self, record: Record[Any], delivery: Delivery, recheck: Recheck) -> Admission:
        return await self._admit(None, record, delivery.message, recheck)

    async def confirm(
        self, provider: str, delivery: Delivery, outcome: Outcome, began: float
    ) -> Outcome:
        return outcome

    def failover_options(self, delivery: Delivery, failed: str, now: float) -> FailoverOptions:
        """Outlast an outage: a real provider here fails only while a back end is unavailable."""
        return FailoverOptions(others=0, others_up=0, in_outage=not delivery.message.test)

    def _review(
        self, provider: str, delivery: Delivery, outcome: Outcome, began: float, now: float
    ) -> Outcome:
        return outcome

    def _pick(self, requirements: None, now: float) -> ProviderSlots[Any] | Blocked:
        return self._slots if self._slots.has_room() else Blocked.FULL
