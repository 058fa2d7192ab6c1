"""Predicts what becomes of a campaign's messages, a batch at a time. It changes nothing.

Each message is resolved to deliveries, which meet the send policy's checks at the time when their
turn would come. One that is stopped goes on to its fallback channel, as it would for real.
"""

import math
import time
from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from pabal.campaigns.policy_preview import PolicyPreview
from pabal.campaigns.previews import ChannelCosts
from pabal.campaigns.rules import CampaignPlan
from pabal.campaigns.views import Forecast
from pabal.channels.registry import CHANNELS
from pabal.delivery.resolve.devices import DeviceRouter
from pabal.delivery.routing.slots import open_push_providers
from pabal.domain.events import RECIPIENTS_REASONS
from pabal.domain.final_outcomes import FinalOutcome
from pabal.domain.messages import Content, Delivery, FallbackChannel, Message, RecipientKind
from pabal.domain.money import to_micros, to_number
from pabal.domain.policy import Decision, DeliveryFacts, Wait, decide
from pabal.framework.wiring import Wiring
from pabal.infra.sql.database import Workload
from pabal.infra.times import utc_datetime
from pabal.keys.store import KeyStore
from pabal.providers.vendor import PushAdapter
from pabal.settings import Settings
from pabal.settings.time_zone import default_time_zone
from pabal.usage.budgets import BudgetFollower
from pabal.usage.rules import BudgetAnswer
from pabal.users.device_store import DeviceStore
from pabal.users.store import UserStore

ForecastRow = tuple[RecipientKind, str, ChannelCosts]
_NO_CONTENT = Content()


class _Predicted(Struct, gc=False):
    """One message, on the channel that it has reached."""

    message: Message
    costs: ChannelCosts
    at: float
    """When its turn comes, if the providers keep up."""
    deliveries: Sequence[DeliveryFacts] = ()


class Forecaster:
    """Open it with `open`. `add` raises `StoreUnavailable` or `StateUnavailable`."""

    def __init__(self, wiring: Wiring, push_providers: Mapping[str, PushAdapter[Any]]) -> None:
        settings, database = wiring.settings, wiring.backends.database
        self._settings, self._push_routes = settings, settings.push_routes
        self._router = DeviceRouter(settings, push_providers)
        self._policy = PolicyPreview(wiring)
        self._budgets = wiring.shared(BudgetFollower)
        self._devices = DeviceStore(database, Workload.FOLLOW_UP_READS)
        self._users = UserStore(database, Workload.FOLLOW_UP_READS)
        self._keys = KeyStore(database)
        self._route_rates = _route_rates(settings)
        self._default_zone = default_time_zone(settings)

    @classmethod
    async def open(cls, wiring: Wiring) -> "Forecaster":
        async with open_push_providers(wiring.settings) as providers:
            return cls(wiring, providers)

    async def begin(self, plan: CampaignPlan) -> Forecast:
        """Return the forecast for nobody, as if the campaign were started now."""
        now, caller = time.time(), plan.campaign.caller
        keys = [key for key in await self._keys.list() if key.name == caller and key.is_live(now)]
        rates = [plan.request.rate, *(key.limits.rate for key in keys if key.limits)]
        await self._budgets.read_now()
        return Forecast(utc_datetime(now), rate=min(filter(None, rates), default=None))

    async def add(
        self, plan: CampaignPlan, forecast: Forecast, rows: Sequence[ForecastRow]
    ) -> None:
        """Add the campaign's next rows to its forecast."""
        pending = await self._messages(plan, forecast, rows)
        while pending:
            by_channel = {each.message.channel for each in pending}
            channel = next(
                c for c in (plan.request.channel, *plan.request.fallback) if c in by_channel
            )
            ours = [each for each in pending if each.message.channel == channel]
            pending = [each for each in pending if each.message.channel != channel]
            await self._resolve(ours)
            timed = [(facts, each.at) for each in ours for facts in each.deliveries]
            await self._policy.look_up(timed)
            pending += self._evaluate(plan, forecast, ours)

    async def _messages(
        self, plan: CampaignPlan, forecast: Forecast, rows: Sequence[ForecastRow]
    ) -> list[_Predicted]:
        request, reach = plan.request, plan.request.reach
        now, rate = forecast.as_of.timestamp(), forecast.rate
        ttl = request.ttl or self._settings.lanes[request.lane].ttl
        started = CampaignPlan(replace(plan.campaign, started_ms=int(now * 1000), rate=rate))
        typical = replace(
            started.typical_message(),
            expires_at=started.begins_at + ttl,
            test=reach.test,
            only_to=reach.only_to,
            countries=reach.countries,
        )
        users = {(request.app, to) for kind, to, _ in rows if request.local_time and kind == "user"}
        profiles = await self._users.profiles(users) if users else {}
        begins_at = max(started.begins_at, now)
        before = forecast.now + sum(forecast.later.values()) + sum(forecast.never.values())
        predicted = []
        for place, (kind, to, costs) in enumerate(rows, start=before):
            message = replace(typical, kind=kind, to=to)
            at = begins_at + place / rate if rate else begins_at
            if request.local_time:
                profile = profiles.get((request.app, to)) if kind == "user" else None
                zone = (profile and profile.time_zone) or self._default_zone
                at = started.local_send_time(place, zone)
                message = replace(message, expires_at=at + ttl)
            if len(costs) > 1:
                later = tuple([FallbackChannel(channel, _NO_CONTENT) for channel, _ in costs[1:]])
                message = replace(message, fallback=later).starting(message.expires_at - ttl)
            predicted.append(_Predicted(message, costs, at))
        if rate:
            _lengthen(forecast, (before + len(rows)) / rate)
        return predicted

    async def _resolve(self, predicted: Sequence[_Predicted]) -> None:
        """Give messages of one channel their deliveries."""
        app, channel = predicted[0].message.app, CHANNELS[predicted[0].message.channel]
        users = {(app, each.message.to) for each in predicted if each.message.kind == "user"}
        devices = await self._devices.of_users(users) if users and channel.to_devices else {}
        profiles = await self._users.profiles(users) if users and not channel.to_devices else {}
        for each in predicted:
            message = each.message
            if message.kind != "user":
                route = channel.to_devices and self._push_routes.choose(app, message.kind)
                addresses = [(route or channel.name, message.to)]
            elif channel.to_devices:
                addresses = self._router.reachable(app, devices[app, message.to])
            else:
                address = channel.user_address(message.to, profiles.get((app, message.to)))
                addresses = [(channel.name, address)] if address else []
            each.deliveries = [
                DeliveryFacts(message, Delivery(1, 0, message, route, address))
                for route, address in addresses
            ]

    def _evaluate(
        self, plan: CampaignPlan, forecast: Forecast, predicted: Sequence[_Predicted]
    ) -> list[_Predicted]:
        """Count messages of one channel, and return those that fall back to another."""
        first, request = predicted[0].message, plan.request
        checks = self._policy.checks(first)
        balance = self._budgets.balances.get(first.caller)
        to_devices = CHANNELS[first.channel].to_devices
        unreachable = FinalOutcome.NO_DEVICE if to_devices else FinalOutcome.NO_ADDRESS
        is_scheduled = request.local_time or (request.send_at and request.send_at > forecast.as_of)
        spent, fallen_back = to_micros(forecast.cost), []
        for each in predicted:
            cost, best = each.costs[0][1], None
            decision: Decision | None = unreachable
            for facts in each.deliveries:
                if cost and balance and not balance.covers(spent + cost):
                    facts.put(BudgetAnswer.EXCEEDED)
                route = facts.delivery.route
                sent = forecast.deliveries.get(route, 0)
                rate = None if first.test else self._route_rates.get(route)
                at = each.at
                if rate and not request.local_time:
                    begins_at = (request.send_at or forecast.as_of).timestamp()
                    at = max(at, begins_at + sent / rate)
                if not isinstance(decision := decide(checks, facts, at), FinalOutcome):
                    best = (decision,) if best is None or decision is None else best
                    forecast.deliveries[route] = sent + 1
                    spent += cost
                    if rate:
                        _lengthen(forecast, (sent + 1) / rate)
            if best:
                [decision] = best
            if isinstance(decision, Wait):
                _count(forecast.later, decision.reason or "scheduled")
            elif decision is None and is_scheduled:
                _count(forecast.later, "scheduled")
            elif decision is None:
                forecast.now += 1
            elif _falls_back(each, decision):
                message = each.message.fallen_back(each.at)
                fallen_back.append(_Predicted(message, each.costs[1:], each.at))
            else:
                _count(forecast.never, decision.reason or "")
        forecast.cost = to_number(spent)
        return fallen_back


def _falls_back(predicted: _Predicted, outcome: FinalOutcome) -> bool:
    message = predicted.message
    is_in_time = predicted.at < message.expires_at
    return bool(message.fallback) and is_in_time and outcome.reason not in RECIPIENTS_REASONS


def _lengthen(forecast: Forecast, seconds: float) -> None:
    forecast.seconds = max(forecast.seconds or 0, math.ceil(seconds * 10) / 10)


def _count(counts: dict[str, int], reason: str) -> None:
    counts[reason] = counts.get(reason, 0) + 1


def _route_rates(settings: Settings) -> dict[str, float]:
    """Return the deliveries a second that a campaign may use, for each route with a limit."""
    by_provider = {
        name: table.rate * (1 - table.realtime_share)
        for name, _, table in (*settings.push_providers, *settings.vendors)
        if table.rate
    }
    rates = {
        name: by_provider[name] for name, _, _ in settings.push_providers if name in by_provider
    }
    for channel, weights in settings.channels.items():
        if all(name in by_provider for name in weights):
            rates[channel] = sum(by_provider[name] for name in weights)
    return rates
