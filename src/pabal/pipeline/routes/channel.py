"""The router: spreads a channel over its vendors, and moves traffic off a sick one."""

import logging
import math
import random
import time
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from pabal import metrics
from pabal.consumer import Record
from pabal.domain.ad_wording import AdWording
from pabal.domain.breaker import Breaker
from pabal.domain.endings import Ending
from pabal.domain.messages import CARRIERS, Carrier, Channel, Delivery, InvalidField, Lane
from pabal.domain.outcomes import Outcome
from pabal.domain.retry_policy import Prospects
from pabal.domain.routing import Blocked, Option, choose
from pabal.domain.sending import Wait
from pabal.domain.trust import SLOT
from pabal.pipeline.outlets import Outlet
from pabal.pipeline.routes.route import Admission, Recheck, Route
from pabal.pipeline.steering import Steering
from pabal.providers.vendor import Vendor

logger = logging.getLogger(__name__)


class _Needs(NamedTuple):
    vendors: tuple[str, ...]
    carrier: Carrier | None
    avoid: str | None


class ChannelRoute(Route[_Needs]):
    def __init__(
        self,
        lane: Lane,
        channel: Channel,
        outlets: Sequence[Outlet[Vendor[Any]]],
        steering: Steering,
        wording: AdWording,
    ) -> None:
        super().__init__(lane, len(outlets))
        self._channel = channel
        self._outlets = {outlet.name: outlet for outlet in outlets}
        self._breakers = {name: Breaker() for name in self._outlets}
        self._steering = steering
        self._wording = wording
        self._probe_at: defaultdict[tuple[str, Carrier | None], float] = defaultdict(float)
        """When a vendor that receipts have condemned may next be tried."""

    async def admit(self, record: Record[Any], delivery: Delivery, recheck: Recheck) -> Admission:
        if not (vendors := self._able(delivery)):
            return Ending.NO_VENDOR
        look_again_at = math.inf
        if delivery.kept_from and (waits := delivery.waits_at(time.time())):
            if soonest := min(waits.get(name, 0.0) for name in vendors):
                return Wait(soonest) if soonest < delivery.message.deadline else Ending.TTL_ELAPSED
            vendors = tuple(name for name in vendors if name not in waits)
            look_again_at = min(waits.values())
        carrier = delivery.message.carrier
        if carrier is None and self._steering.depends_on_carrier(self._channel):
            carrier = await self._steering.carrier_of(delivery.address)
            if carrier is None and self._steering.is_blind:  # It may be any carrier's.
                weights = self._steering.weights[self._channel]
                safe = [name for name in vendors if all(weights.of(name, c) for c in CARRIERS)]
                vendors = tuple(safe) or vendors
        needs = _Needs(vendors, carrier, delivery.last_provider)
        return await self._admit(needs, record, delivery.message, recheck, look_again_at)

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
        return outcome

    def prospects(self, delivery: Delivery, failed: str, now: float) -> Prospects:
        weights, carrier = self._steering.weights[self._channel], delivery.message.carrier
        others = [n for n in self._able(delivery) if n != failed and weights.of(n, carrier)]
        up = [option.name for option in self._options(others, carrier, now) if option.up]
        return Prospects(len(others), len(up), self._breakers[failed].is_open)

    def _able(self, delivery: Delivery) -> tuple[str, ...]:
        able = []
        for name, outlet in self._outlets.items():
            content = delivery.message.content
            try:
                if self._lane == "ad":
                    content = self._wording.carried_by(name, self._channel, content)
                outlet.adapter.check(self._channel, delivery.address, content)
            except InvalidField:
                continue
            if name not in delivery.ruled_out:
                able.append(name)
        return tuple(able)

    def _pick(self, needs: _Needs, now: float) -> Outlet[Any] | Blocked:
        options = {o.name: o for o in self._options(needs.vendors, needs.carrier, now)}
        name = choose(list(options.values()), needs.avoid, random.random())
        if isinstance(name, Blocked):
            return name
        self._breakers[name].chosen(now)
        if not options[name].trust:
            self._probe_at[name, needs.carrier] = now + self._steering.window * SLOT
        return self._outlets[name]

    def _is_any_working(self, now: float) -> bool:
        return any(option.up for option in self._options(tuple(self._outlets), None, now))

    def _fair_length(self, needs: _Needs, now: float) -> int | None:
        # The other lanes keep their order, since a flood would go round the retry topics for hours.
        if not self._urgent:
            return None
        usable = {option.name for option in self._options(needs.vendors, needs.carrier, now)}
        others = self._options([name for name in self._outlets if name not in usable], None, now)
        idle = [self._outlets[option.name] for option in others if option.up and option.has_room]
        return max(1, idle[0].capacity // 4) if idle else None

    def _options(self, names: Sequence[str], carrier: Carrier | None, now: float) -> list[Option]:
        weights = self._steering.weights[self._channel]
        options = []
        for name in names:
            outlet, breaker = self._outlets[name], self._breakers[name]
            weight = weights.of(name, carrier)
            if not weight or outlet.pace.throttling.is_paused(now, self._urgent):
                continue
            trust = self._steering.trust(self._channel, name, carrier, now)
            wants_probe = not breaker.is_open and not trust and now >= self._probe_at[name, carrier]
            wants_probe |= breaker.wants_probe(now)
            options.append(
                Option(name, weight, breaker.share(now), trust, outlet.has_room(), wants_probe)
            )
        return options
