"""Shares a channel among its providers by weight, and moves traffic off a failing one."""

import logging
import math
import random
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from pabal.channels.ads import AdWording
from pabal.channels.registry import CHANNELS
from pabal.consumer import Record
from pabal.delivery.retry.rules import FailoverOptions
from pabal.delivery.routing.breaker import Breaker
from pabal.delivery.routing.receipt_breaker import SLOT
from pabal.delivery.routing.refusal_watch import RefusalWaits, is_of_unknown_carrier, to_be_retried
from pabal.delivery.routing.refusals import RecentAnswers, RefusalFinding
from pabal.delivery.routing.route import Admission, Recheck, Route
from pabal.delivery.routing.routing_table import RoutingTable
from pabal.delivery.routing.slots import ProviderSlots
from pabal.delivery.routing.weights import Blocked, ProviderOption, choose
from pabal.domain.final_outcomes import FinalOutcome
from pabal.domain.messages import CARRIERS, Carrier, Channel, Delivery, InvalidField, Lane
from pabal.domain.outcomes import Outcome, Verdict
from pabal.domain.policy import Wait
from pabal.domain.tenants import ShareOf, equal_shares
from pabal.infra import metrics
from pabal.providers.vendor import Vendor

logger = logging.getLogger(__name__)

_REFUSALS = (Verdict.PERMANENT, Verdict.DEAD, Verdict.ELSEWHERE)
_LONGEST_PAUSE_WAITED_FOR = 10.0
_WORKING_IF_ACCEPTED_WITHIN = 30.0


OnDeadAddress = Callable[[str, Delivery, Outcome], Awaitable[None]]
"""Told the provider, delivery and outcome when a provider is believed that an address is dead."""


class _Requirements(NamedTuple):
    vendors: tuple[str, ...]
    carrier: Carrier | None
    avoid: str | None


class ChannelRoute(Route[_Requirements]):
    def __init__(
        self,
        lane: Lane,
        channel: Channel,
        all_slots: Sequence[ProviderSlots[Vendor[Any]]],
        routing: RoutingTable,
        wording: AdWording,
        share_of: ShareOf = equal_shares,
        on_dead_address: OnDeadAddress | None = None,
    ) -> None:
        super().__init__(lane, len(all_slots), share_of)
        self._channel = channel
        self._slots_by_provider = {
            provider_slots.name: provider_slots for provider_slots in all_slots
        }
        self._breakers = {name: Breaker() for name in self._slots_by_provider}
        self._routing = routing
        self._wording = wording
        self._on_dead_address = on_dead_address
        self._probe_at: defaultdict[tuple[str, Carrier | None], float] = defaultdict(float)
        """When a provider whose receipt breaker is open may next be probed."""
        self._draws: defaultdict[_Requirements, float] = defaultdict(random.random)
        """Kept until it is used: drawing again would favour whichever vendor has room."""
        self._accepted_at = dict.fromkeys(self._slots_by_provider, -math.inf)
        self._waits = RefusalWaits(sum(provider_slots.capacity for provider_slots in all_slots))

    async def admit(self, record: Record[Any], delivery: Delivery, recheck: Recheck) -> Admission:
        if not (vendors := self._eligible_providers(delivery)):
            return FinalOutcome.NO_VENDOR
        recheck_at = math.inf
        if delivery.kept_from and (waits := delivery.waits_at(time.time())):
            if soonest := min(waits.get(name, 0.0) for name in vendors):
                return (
                    Wait(soonest)
                    if soonest < delivery.message.deadline
                    else FinalOutcome.TTL_ELAPSED
                )
            vendors = tuple(name for name in vendors if name not in waits)
            recheck_at = min(waits.values())
        carrier = delivery.message.carrier
        if carrier is None and self._routing.depends_on_carrier(self._channel):
            carrier = await self._routing.carrier_of(delivery.address)
            if (
                carrier is None and self._routing.cannot_look_up_carriers
            ):  # It may be any carrier's.
                weights = self._routing.weights[self._channel]
                safe = [name for name in vendors if all(weights.of(name, c) for c in CARRIERS)]
                vendors = tuple(safe) or vendors
        requirements = _Requirements(vendors, carrier, delivery.last_provider)
        return await self._admit(requirements, record, delivery.message, recheck, recheck_at)

    def _review(
        self, provider: str, delivery: Delivery, outcome: Outcome, began: float, now: float
    ) -> Outcome:
        breaker = self._breakers[provider]
        if breaker.record(outcome, began, now):
            where = {"lane": self._lane, "channel": self._channel, "provider": provider}
            metrics.BREAKER_OPEN.labels(**where).set(breaker.is_open)
            if breaker.is_open:
                logger.error("a vendor's breaker opened", extra=where | {"code": outcome.code})
            else:
                logger.info("a vendor's breaker closed", extra=where)
        if outcome.verdict is Verdict.SENT:
            self._record_acceptance(provider, delivery, began, now)
        elif _may_be_vendors_fault(outcome):
            self._record_refusal(provider, delivery, outcome, began, now)
        return outcome

    async def confirm(
        self, provider: str, delivery: Delivery, outcome: Outcome, began: float
    ) -> Outcome:
        outcome = await self._confirmed(provider, delivery, outcome, began)
        if outcome.verdict is Verdict.DEAD and self._on_dead_address:
            await self._on_dead_address(provider, delivery, outcome)
        return outcome

    async def _confirmed(
        self, provider: str, delivery: Delivery, outcome: Outcome, began: float
    ) -> Outcome:
        if delivery.ruled_out or not _may_be_vendors_fault(outcome):
            return outcome  # Two vendors that agree are believed.
        others, others_up, _ = self.failover_options(delivery, provider, time.time())
        if others and outcome.verdict is Verdict.ELSEWHERE:
            return outcome
        if delivery.message.fallback and not others_up:
            return outcome  # The next channel is better than a wait.
        answers = self._answers(provider, delivery)
        any_carrier = is_of_unknown_carrier(delivery) and (
            others_up > 0 or outcome.verdict is not Verdict.DEAD
        )
        finding = await self._waits.finding(answers, delivery, began, any_carrier)
        is_doubted = finding is not RefusalFinding.MESSAGE_AT_FAULT or answers.had_pattern_since(
            began
        )
        if others_up and is_doubted:
            return replace(outcome, verdict=Verdict.ELSEWHERE)
        if finding is RefusalFinding.PROVIDER_AT_FAULT:
            return to_be_retried(outcome, self._lane, provider)
        return outcome

    async def learned_carrier(self, delivery: Delivery) -> Carrier | None:
        if not is_of_unknown_carrier(delivery):
            return None
        return await self._routing.carrier_of(delivery.address)

    def failover_options(self, delivery: Delivery, failed: str, now: float) -> FailoverOptions:
        weights, carrier = self._routing.weights[self._channel], delivery.message.carrier
        others = [
            n for n in self._eligible_providers(delivery) if n != failed and weights.of(n, carrier)
        ]
        up = [option.name for option in self._options(others, carrier, now) if option.up]
        return FailoverOptions(len(others), len(up), self._breakers[failed].is_open)

    def _answers(self, provider: str, delivery: Delivery) -> RecentAnswers:
        return self._slots_by_provider[provider].limits.refusals.answers_for(delivery)

    def _record_acceptance(
        self, provider: str, delivery: Delivery, began: float, now: float
    ) -> None:
        self._accepted_at[provider] = now
        self._answers(provider, delivery).accepted(delivery.message.caller, began)
        if delivery.ruled_out and is_of_unknown_carrier(delivery):
            for other in self._slots_by_provider.keys() & delivery.ruled_out:
                self._answers(other, delivery).accepted_elsewhere(delivery.address, now)

    def _record_refusal(
        self, provider: str, delivery: Delivery, outcome: Outcome, began: float, now: float
    ) -> None:
        """Count a refusal against its provider, unless another provider refused it too."""
        for other in self._slots_by_provider.keys() & delivery.ruled_out:
            self._answers(other, delivery).refused_elsewhere_too(delivery.address, now)
        if not delivery.ruled_out:
            refusals = self._slots_by_provider[provider].limits.refusals
            refusals.record_refusal(provider, delivery, outcome, began, now)

    def _eligible_providers(self, delivery: Delivery) -> tuple[str, ...]:
        """Return the providers that can carry this delivery and have not already refused it."""
        eligible = []
        for name, provider_slots in self._slots_by_provider.items():
            content = delivery.message.content
            if content.attachments and not provider_slots.adapter.carries_attachments:
                continue
            try:
                if self._lane == "ad":
                    content = CHANNELS[self._channel].add_provider_opt_out(
                        content, self._wording, name
                    )
                provider_slots.adapter.check(self._channel, delivery.address, content)
            except InvalidField:
                continue
            if name not in delivery.ruled_out:
                eligible.append(name)
        return tuple(eligible)

    def _pick(self, requirements: _Requirements, now: float) -> ProviderSlots[Any] | Blocked:
        options = {
            o.name: o for o in self._options(requirements.vendors, requirements.carrier, now)
        }
        name = choose(
            list(options.values()), requirements.avoid, self._draws[requirements], self._urgent
        )
        if isinstance(name, Blocked):
            return name
        del self._draws[requirements]
        self._breakers[name].chosen(now)
        if not options[name].trust:
            self._probe_at[name, requirements.carrier] = now + self._routing.window * SLOT
        return self._slots_by_provider[name]

    def _is_any_working(self, now: float) -> bool:
        return any(option.up for option in self._options(tuple(self._slots_by_provider), None, now))

    def _queue_limit(self, requirements: _Requirements, now: float) -> int | None:
        # The other lanes keep their order, since a flood would go round the retry topics for hours.
        if not self._urgent:
            return None
        usable = {
            option.name for option in self._options(requirements.vendors, requirements.carrier, now)
        }
        others = self._options(
            [name for name in self._slots_by_provider if name not in usable], None, now
        )
        idle = [
            self._slots_by_provider[option.name]
            for option in others
            if option.up and option.has_room
        ]
        return max(1, idle[0].capacity // 4) if idle else None

    def _options(
        self, names: Sequence[str], carrier: Carrier | None, now: float
    ) -> list[ProviderOption]:
        weights = self._routing.weights[self._channel]
        options = []
        for name in names:
            provider_slots, breaker = self._slots_by_provider[name], self._breakers[name]
            weight = weights.of(name, carrier)
            is_paused = provider_slots.limits.throttling.is_paused(now, self._urgent)
            if not weight or (is_paused and not self._is_pause_waited_for(provider_slots, now)):
                continue
            has_room = provider_slots.has_room() and not is_paused
            trust = self._routing.trust(self._channel, name, carrier, now)
            wants_probe = not breaker.is_open and not trust and now >= self._probe_at[name, carrier]
            wants_probe |= breaker.wants_probe(now)
            options.append(
                ProviderOption(name, weight, breaker.share(now), trust, has_room, wants_probe)
            )
        return options

    def _is_pause_waited_for(self, provider_slots: ProviderSlots[Any], now: float) -> bool:
        """Return whether a throttling provider keeps its share, as it works and pauses briefly."""
        return (
            not self._urgent
            and provider_slots.limits.throttling.paused_until - now <= _LONGEST_PAUSE_WAITED_FOR
            and now - self._accepted_at[provider_slots.name] <= _WORKING_IF_ACCEPTED_WITHIN
        )


def _may_be_vendors_fault(outcome: Outcome) -> bool:
    """Return whether a refusal may be the vendor's fault. An opt-out or a block never is."""
    return outcome.verdict in _REFUSALS and not outcome.recipient_only
