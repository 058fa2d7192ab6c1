"""Builds each lane's routes and send stage, and puts the stage on a consumer."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from pabal.attachments.store import AttachmentStore
from pabal.consent.ad_settings import ad_wording
from pabal.consumer import Parts
from pabal.delivery.routing.adapter_reload import follow_credentials
from pabal.delivery.routing.call_budget import CallBudgets, call_budgets
from pabal.delivery.routing.channel_route import ChannelRoute
from pabal.delivery.routing.direct_route import DirectRoute
from pabal.delivery.routing.push_route import PushRoute
from pabal.delivery.routing.quota import Quota
from pabal.delivery.routing.route import Route
from pabal.delivery.routing.routing_table import RoutingTable
from pabal.delivery.routing.slots import (
    ProviderLimits,
    ProviderSlots,
    open_push_providers,
    open_vendors,
)
from pabal.delivery.send.policy import RuleFactory, SendPolicy
from pabal.delivery.send.stage import SendStage
from pabal.domain.messages import TEST_ROUTE, Channel, Lane
from pabal.domain.shared_records import SharedRecord, decode_deliveries, recipient_count
from pabal.domain.tenants import tenant_of
from pabal.framework.wiring import REFRESH_INTERVAL, Wiring
from pabal.infra.rate_limits import RateLimit
from pabal.keys.shares import CallerShares
from pabal.providers.simulated import SimulatedProvider
from pabal.providers.vendor import Vendor
from pabal.suppressions.check import suppress_dead_address
from pabal.suppressions.store import SuppressionStore

BuiltInProviders = Mapping[Channel, Callable[[Lane, Wiring], Vendor[Any]]]
"""For each channel that Pabal delivers itself, what makes a lane's provider."""

_TIME_TO_RECORD = 5
"""Seconds that a stopping consumer allows, after a call's time limit, for recording its result."""
_DELIVERIES = Parts(
    count=lambda record: recipient_count(record.value),
    split=lambda record: record.value.deliveries() if type(record.value) is SharedRecord else None,
)


async def add_send(
    wiring: Wiring, policy: Sequence[RuleFactory], built_in: BuiltInProviders
) -> None:
    """Add a send consumer for each lane, under the rules that the `policy` factories make."""
    settings, backends = wiring.settings, wiring.backends
    provider_limits = {name: _provider_limits(wiring, name) for name in settings.providers}
    budgets = wiring.shared(call_budgets)
    routing = RoutingTable(settings, backends.database)
    wiring.stack.push_async_callback(routing.close)
    if settings.channels:
        await routing.refresh()  # First, so that an operator's zero holds from the start.
        wiring.repeat("routing", REFRESH_INTERVAL, routing.refresh)
    for lane in wiring.lanes:
        limits = settings.lanes[lane]
        routes = await _routes(wiring, lane, provider_limits, budgets, routing)
        for channel, make_provider in built_in.items():
            provider = make_provider(lane, wiring)
            wiring.stack.push_async_callback(provider.close)
            routes[channel] = DirectRoute(lane, provider, limits.concurrency)
        by_topic = {wiring.topics.send(lane, name): route for name, route in routes.items()}
        rules = [rule for make_rule in policy if (rule := await make_rule(lane, wiring))]
        stage = SendStage(lane, by_topic, SendPolicy(rules), wiring)
        wiring.stack.push_async_callback(stage.close)
        # A hung vendor can fill its own cap, and leaves the others of its channel theirs.
        workers = {topic: limits.concurrency * route.width for topic, route in by_topic.items()}
        wiring.consume(
            f"send.{lane}",
            None,
            decode=decode_deliveries,
            topics=list(by_topic),
            handler=stage.handle,
            key=lambda record: None if record.value.message.shared else record.key,
            fairness=wiring.shared(CallerShares).fairness(
                lambda record: tenant_of(record.value.message), parts=_DELIVERIES
            ),
            concurrency=sum(workers.values()),
            topic_concurrency=workers,
            drain_time=limits.time_limit + _TIME_TO_RECORD,
        )


def _provider_limits(wiring: Wiring, name: str) -> ProviderLimits:
    table = wiring.settings.providers[name].settings
    if table.rate is None:
        return ProviderLimits(quota=None)
    rate_limit = RateLimit(table.rate, table.realtime_share)
    quota = Quota(name, rate_limit, wiring.backends.state, wiring.shared(CallerShares).share_of)
    wiring.stack.push_async_callback(quota.close)
    return ProviderLimits(quota)


async def _routes(
    wiring: Wiring,
    lane: Lane,
    provider_limits: dict[str, ProviderLimits],
    budgets: CallBudgets,
    routing: RoutingTable,
) -> dict[str, Route[Any]]:
    settings, cap = wiring.settings, wiring.settings.lanes[lane].concurrency
    providers = await wiring.stack.enter_async_context(open_push_providers(settings))
    vendors = await wiring.stack.enter_async_context(open_vendors(settings))
    budgets.attach_to(vendors)
    for vendor in vendors.values():
        vendor.read_attachment = AttachmentStore(wiring.backends.database).read
    on_dead_address = partial(suppress_dead_address, SuppressionStore(wiring.backends.database))
    share_of = wiring.shared(CallerShares).share_of
    every_slots: list[ProviderSlots[Any]] = []

    def slots_of(name: str, adapter: Vendor[Any], capacity: int) -> ProviderSlots[Any]:
        every_slots.append(ProviderSlots(name, adapter, provider_limits[name], capacity))
        return every_slots[-1]

    def use(adapter: Vendor[Any]) -> None:
        for slots in every_slots:
            if slots.name == adapter.name:
                slots.adapter = adapter

    follow_credentials(wiring, providers, use)
    follow_credentials(wiring, vendors, use)
    routes: dict[str, Route[Any]] = {
        name: PushRoute(
            lane,
            adapter.device_kind,
            slots_of(name, providers[name], cap),
            share_of,
            len(settings.push_routes.providers(table.app, adapter.device_kind)) == 1,
        )
        for name, adapter, table in settings.push_providers
    }
    for channel, names in settings.channels.items():
        all_slots = [
            slots_of(name, vendors[name], min(cap, vendors[name].capacity or cap)) for name in names
        ]
        routes[channel] = ChannelRoute(
            lane, channel, all_slots, routing, ad_wording(settings), share_of, on_dead_address
        )
    # It shares nothing with the real routes, so it uses no vendor's rate and moves no breaker.
    routes[TEST_ROUTE] = DirectRoute(lane, SimulatedProvider(TEST_ROUTE), cap)
    return routes
