"""The route of one push provider."""

from typing import Any

from msgspec.structs import replace

from pabal.consumer import Record
from pabal.delivery.routing.refusal_watch import RefusalWaits, to_be_retried
from pabal.delivery.routing.refusals import RefusalFinding
from pabal.delivery.routing.route import Admission, Recheck, Route
from pabal.delivery.routing.slots import ProviderSlot, ProviderSlots
from pabal.delivery.routing.weights import Blocked
from pabal.domain.events import TokenRetirement
from pabal.domain.messages import Delivery, DeviceKind, Lane
from pabal.domain.outcomes import Outcome, Verdict
from pabal.domain.tenants import ShareOf, equal_shares
from pabal.providers.vendor import PushAdapter


class PushRoute(Route[None]):
    """Routes pushes to the one provider that their device tokens belong to, with no failover."""

    def __init__(
        self,
        lane: Lane,
        kind: DeviceKind,
        provider_slots: ProviderSlots[PushAdapter[Any]],
        share_of: ShareOf = equal_shares,
        is_only_provider: bool = True,
    ) -> None:
        super().__init__(lane, width=1, share_of=share_of)
        self._kind = kind
        self._is_only_provider = is_only_provider
        self._provider_slots = provider_slots
        self._dead_token_guard = provider_slots.limits.dead_token_guard
        self._refusals = provider_slots.limits.refusals
        self._waits = RefusalWaits(provider_slots.capacity)

    def admit_at_once(self) -> ProviderSlot | None:
        if self._queues or not isinstance(slot := self._take(None), ProviderSlot):
            return None
        if slot.take_rate_at_once(self._urgent):
            return slot
        slot.release()
        return None

    async def admit(self, record: Record[Any], delivery: Delivery, recheck: Recheck) -> Admission:
        return await self._admit(None, record, delivery.message, recheck)

    def _review(
        self, provider: str, delivery: Delivery, outcome: Outcome, began: float, now: float
    ) -> Outcome:
        if outcome.verdict is Verdict.SENT:
            self._refusals.answers_for(delivery).accepted(delivery.message.caller, began)
        elif _may_be_providers_fault(outcome):
            self._refusals.record_refusal(provider, delivery, outcome, began, now)
        return self._dead_token_guard.review(outcome, delivery.address, began, now)

    async def confirm(
        self, provider: str, delivery: Delivery, outcome: Outcome, began: float
    ) -> Outcome:
        if delivery.message.fallback or not _may_be_providers_fault(outcome):
            return outcome
        answers = self._refusals.answers_for(delivery)
        finding = await self._waits.finding(answers, delivery, began, any_carrier=False)
        if finding is not RefusalFinding.PROVIDER_AT_FAULT:
            return outcome
        if not outcome.doubtful:
            return to_be_retried(outcome, self._lane, provider)
        are_settings_blamed = self._dead_token_guard.doubted_since is not None
        return replace(outcome, verdict=Verdict.ACCOUNT) if are_settings_blamed else outcome

    def retirements(
        self, delivery: Delivery, outcome: Outcome, began: float
    ) -> list[TokenRetirement]:
        doubted_since = self._dead_token_guard.doubted_since
        if outcome.verdict is not Verdict.DEAD and doubted_since is None:
            return []
        retirement = TokenRetirement(
            app=delivery.message.app,
            kind=self._kind,
            token=delivery.address,
            dead_at=began if outcome.dead_at is None else min(max(outcome.dead_at, 0), began),
            code=outcome.code,
            scope=self._provider_slots.adapter.scope if outcome.doubtful else None,
            found_at=began,
            doubted_since=doubted_since,
            provider=self._provider_slots.adapter.name,
            provider_scope=self._provider_slots.adapter.scope,
            is_only_provider=self._is_only_provider,
        )
        return [retirement]

    def _pick(self, requirements: None, now: float) -> ProviderSlots[Any] | Blocked:
        provider_slots = self._provider_slots
        if provider_slots.limits.throttling.is_paused(now, self._urgent):
            return Blocked.DOWN
        return provider_slots if provider_slots.has_room() else Blocked.FULL


def _may_be_providers_fault(outcome: Outcome) -> bool:
    """Return whether to wait before believing a refusal.

    Uninstalled apps are too common to wait for, so only `DeadTokenGuard` checks those.
    """
    verdict = outcome.verdict
    return verdict is Verdict.PERMANENT or (verdict is Verdict.DEAD and outcome.doubtful)
