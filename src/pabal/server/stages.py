"""Puts each stage on a consumer of its own, with the chores that it needs."""

import time
from functools import partial
from typing import Any

from pabal.consent.ad_settings import ad_wording
from pabal.consent.ad_source import AdSource
from pabal.consent.opt_out_poller import OptOutPoller
from pabal.consumer import Batch
from pabal.delivery.fallback.rules import FallbackNotice, FallbackPlan
from pabal.delivery.fallback.stage import FallbackStage
from pabal.delivery.receipts.stage import ReceiptStage
from pabal.delivery.resolve.stage import ResolveStage
from pabal.delivery.retry.stage import RetryStage
from pabal.delivery.routing import receipt_breaker
from pabal.delivery.routing.call_budget import CallBudgets
from pabal.delivery.routing.channel_route import ChannelRoute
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
from pabal.delivery.schedule.records import Parked
from pabal.delivery.schedule.stage import ScheduleStage
from pabal.delivery.send.address_source import AddressSource
from pabal.delivery.send.checks import checks_for
from pabal.delivery.send.policy import FactSource, SendPolicy
from pabal.delivery.send.stage import BATCH_SPACING, SendStage
from pabal.domain.messages import Delivery, Lane, Message
from pabal.domain.receipts import ReceiptBatch
from pabal.framework.backlog import Backlogs
from pabal.framework.topics import RETRY_TIERS
from pabal.framework.wiring import REFRESH_INTERVAL, Wiring
from pabal.infra.rate_limits import RateLimit
from pabal.infra.sql.expiry import delete_expired

_TIME_TO_RECORD = 5


async def add_resolve(wiring: Wiring) -> None:
    async with open_push_providers(wiring.settings) as providers:
        stages = {lane: ResolveStage(lane, providers, wiring) for lane in wiring.lanes}
    await wiring.follow_stops()
    for lane, stage in stages.items():
        wiring.consume(
            f"resolve.{lane}",
            Message,
            topics=[wiring.topics.resolve(lane)],
            handler=stage.handle,
            batch=Batch(size=500, wait=0),
            concurrency=2,
        )


async def add_send(wiring: Wiring) -> None:
    settings, backends = wiring.settings, wiring.backends
    await wiring.follow_stops()
    paces = {name: _pace(wiring, name) for name in settings.providers}
    budgets = _call_budgets(wiring)
    steering = RoutingTable(settings, backends.database)
    wiring.stack.push_async_callback(steering.close)
    if settings.channels:
        await steering.refresh()  # First, so that an operator's zero holds from the start.
        wiring.repeat("steering", REFRESH_INTERVAL, steering.refresh)
    for lane in wiring.lanes if settings.providers else ():
        limits = settings.lanes[lane]
        routes = await _routes(wiring, lane, paces, budgets, steering)
        by_topic = {wiring.topics.send(lane, name): route for name, route in routes.items()}
        stage = SendStage(lane, by_topic, send_policy(lane, wiring), wiring)
        wiring.stack.push_async_callback(stage.close)
        # A hung vendor can fill its own cap, and leaves the others of its channel theirs.
        workers = {topic: limits.concurrency * route.width for topic, route in by_topic.items()}
        wiring.consume(
            f"send.{lane}",
            Delivery,
            topics=list(by_topic),
            handler=stage.handle,
            concurrency=sum(workers.values()),
            topic_concurrency=workers,
            drain_time=limits.time_limit + _TIME_TO_RECORD,
        )


def send_policy(lane: Lane, wiring: Wiring) -> SendPolicy:
    """Return a lane's checks, with the sources of the facts that they need."""
    sources: list[FactSource] = [AddressSource(lane, wiring.backends.database, BATCH_SPACING[lane])]
    if lane == "ad":
        sources.append(AdSource(wiring.settings, wiring.backends))
    return SendPolicy(checks_for(lane), sources, wiring.stops)


async def add_retry(wiring: Wiring) -> None:
    for lane in wiring.lanes:
        wiring.consume(
            f"retry.{lane}",
            Delivery,
            topics=[wiring.topics.retry(lane, tier) for tier in RETRY_TIERS],
            handler=RetryStage(wiring).handle,
            ordering="unordered",
            concurrency=1000,
        )
        schedule = ScheduleStage(lane, wiring)
        wiring.consume(
            f"schedule.{lane}",
            Parked,
            topics=[wiring.topics.schedule(lane)],
            handler=schedule.handle,
            ordering="unordered",
            batch=Batch(size=1000, wait=0),
            concurrency=1,
        )
        wiring.repeat(f"release.{lane}", 0.5, schedule.release)
    wiring.repeat("clear", 60, lambda: delete_expired(wiring.backends.database, time.time()))


async def add_receipts(wiring: Wiring) -> None:
    if not wiring.settings.channels:
        return
    window = wiring.settings.receipts.window
    apps = wiring.settings.apps
    stage = ReceiptStage(window, apps, wiring.topics, wiring.backends, Backlogs(wiring.settings))
    for lane in wiring.lanes:
        wiring.consume(
            f"receipts.{lane}",
            ReceiptBatch,
            topics=[wiring.topics.receipts(lane)],
            handler=stage.handle,
            ordering="unordered",
            batch=Batch(size=500, wait=0.02),
            concurrency=1,
        )
    vendors = await wiring.stack.enter_async_context(open_vendors(wiring.settings))
    _call_budgets(wiring).attach_to(vendors)
    for name, vendor in vendors.items():
        if vendor.receipt_deadline is not None:
            wiring.repeat(
                f"poll.{name}", window * receipt_breaker.SLOT, partial(stage.poll, vendor)
            )
        if vendor.has_opt_out_list and "ad" in wiring.lanes:
            poller = OptOutPoller(vendor, wiring.topics, wiring.backends.log)
            wiring.repeat(f"opt-outs.{name}", window, poller.poll)
    wiring.repeat("judge", window * receipt_breaker.SLOT, stage.judge)


async def add_fallback(wiring: Wiring) -> None:
    for lane in wiring.lanes if wiring.settings.channels else ():
        wiring.consume(
            f"fallback.{lane}",
            FallbackPlan | FallbackNotice,
            topics=[wiring.topics.fallback(lane)],
            handler=FallbackStage(lane, wiring).handle,
            batch=Batch(size=500, wait=0),
            concurrency=2,
        )


def _pace(wiring: Wiring, name: str) -> ProviderLimits:
    table = wiring.settings.providers[name].settings
    if table.rate is None:
        return ProviderLimits(quota=None)
    quota = Quota(name, RateLimit(table.rate, table.realtime_share), wiring.backends.state)
    wiring.stack.push_async_callback(quota.close)
    return ProviderLimits(quota)


def _call_budgets(wiring: Wiring) -> CallBudgets:
    budgets = CallBudgets(wiring.backends.state)
    wiring.stack.push_async_callback(budgets.close)
    return budgets


async def _routes(
    wiring: Wiring,
    lane: Lane,
    paces: dict[str, ProviderLimits],
    budgets: CallBudgets,
    steering: RoutingTable,
) -> dict[str, Route[Any]]:
    settings, cap = wiring.settings, wiring.settings.lanes[lane].concurrency
    providers = await wiring.stack.enter_async_context(open_push_providers(settings))
    vendors = await wiring.stack.enter_async_context(open_vendors(settings))
    budgets.attach_to(vendors)
    routes: dict[str, Route[Any]] = {
        name: PushRoute(
            lane, adapter.device_kind, ProviderSlots(name, providers[name], paces[name], cap)
        )
        for name, adapter, _ in settings.push_providers
    }
    for channel, names in settings.channels.items():
        outlets = [
            ProviderSlots(name, vendors[name], paces[name], min(cap, vendors[name].capacity or cap))
            for name in names
        ]
        routes[channel] = ChannelRoute(lane, channel, outlets, steering, ad_wording(settings))
    return routes
