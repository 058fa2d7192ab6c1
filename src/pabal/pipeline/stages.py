"""Puts each stage on a consumer of its own, with the chores that it needs."""

import time
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from typing import Any, Protocol

from msgspec.json import Decoder

from pabal.backends import Backends
from pabal.consumer import Batch, ParallelConsumer, Retry
from pabal.domain import trust
from pabal.domain.events import Events
from pabal.domain.fallback import Miss, Plan
from pabal.domain.messages import Delivery, Lane, Message
from pabal.domain.pacing import Allowance
from pabal.domain.receipts import ReceiptNews
from pabal.pipeline.chores import Chore
from pabal.pipeline.fallback import FallbackStage
from pabal.pipeline.history import HistoryStage
from pabal.pipeline.outlets import Outlet, Pace, open_push_providers, open_vendors
from pabal.pipeline.quota import Quota
from pabal.pipeline.receipts import ReceiptStage
from pabal.pipeline.resolve import ResolveStage
from pabal.pipeline.retry import RetryStage
from pabal.pipeline.routes import ChannelRoute, PushRoute, Route
from pabal.pipeline.send import SendStage
from pabal.pipeline.steering import REFRESH_INTERVAL, Steering
from pabal.pipeline.topics import RETRY_TIERS, Topics
from pabal.settings import Settings

# A stage fails only when a back end is away, which no number of attempts should outlast.
_UNTIL_IT_WORKS = Retry(attempts=None, first_delay=0.1, max_delay=3)
_TIME_TO_RECORD = 5


class Part(Protocol):
    async def run(self) -> None:
        """Until `stop`."""

    def stop(self) -> None: ...


@asynccontextmanager
async def open_stages(
    settings: Settings, backends: Backends, roles: Collection[str], lanes: Collection[Lane]
) -> AsyncIterator[dict[str, Part]]:
    """By name, ready to run."""
    async with AsyncExitStack() as stack:
        stages = _Stages(settings, backends, stack)
        adders = {
            "resolve": stages.add_resolve,
            "send": stages.add_send,
            "retry": stages.add_retry,
            "receipts": stages.add_receipts,
            "fallback": stages.add_fallback,
            "history": stages.add_history,
        }
        for role, add in adders.items():
            if role in roles:
                await add(lanes)
        yield stages.parts


class _Stages:
    def __init__(self, settings: Settings, backends: Backends, stack: AsyncExitStack) -> None:
        self.parts: dict[str, Part] = {}
        self._settings = settings
        self._backends = backends
        self._stack = stack
        self._topics = Topics(settings.topics.prefix)

    async def add_resolve(self, lanes: Collection[Lane]) -> None:
        async with open_push_providers(self._settings) as providers:
            stage = ResolveStage(self._settings, providers, self._topics, self._backends.store)
        for lane in lanes:
            self._consume(
                f"resolve.{lane}",
                Message,
                topics=[self._topics.resolve(lane)],
                handler=stage.handle,
                batch=Batch(size=500, wait=0),
                concurrency=2,
            )

    async def add_send(self, lanes: Collection[Lane]) -> None:
        settings, backends = self._settings, self._backends
        paces = {name: self._pace(name) for name in settings.providers}
        steering = Steering(settings, backends.store)
        self._stack.push_async_callback(steering.close)
        if settings.channels:
            await steering.refresh()  # First, so that an operator's zero holds from the start.
            self._repeat("steering", REFRESH_INTERVAL, steering.refresh)
        for lane in lanes if settings.providers else ():
            limits = settings.lanes[lane]
            routes = await self._routes(lane, paces, steering)
            by_topic = {self._topics.send(lane, name): route for name, route in routes.items()}
            stage = SendStage(lane, limits, by_topic, self._topics, backends.log, backends.state)
            self._stack.push_async_callback(stage.close)
            # A hung vendor can fill its own cap, and leaves the others of its channel theirs.
            workers = {topic: limits.concurrency * route.width for topic, route in by_topic.items()}
            self._consume(
                f"send.{lane}",
                Delivery,
                topics=list(by_topic),
                handler=stage.handle,
                concurrency=sum(workers.values()),
                topic_concurrency=workers,
                drain_time=limits.time_limit + _TIME_TO_RECORD,
            )

    async def add_retry(self, lanes: Collection[Lane]) -> None:
        for lane in lanes:
            self._consume(
                f"retry.{lane}",
                Delivery,
                topics=[self._topics.retry(lane, tier) for tier in RETRY_TIERS],
                handler=RetryStage(self._topics).handle,
                ordering="unordered",
                concurrency=1000,
            )

    async def add_receipts(self, lanes: Collection[Lane]) -> None:
        if not self._settings.channels:
            return
        window = self._settings.receipts.window
        stage = ReceiptStage(window, self._topics, self._backends)
        for lane in lanes:
            self._consume(
                f"receipts.{lane}",
                ReceiptNews,
                topics=[self._topics.receipts(lane)],
                handler=stage.handle,
                ordering="unordered",
                batch=Batch(size=500, wait=0.02),
                concurrency=1,
            )
        vendors = await self._stack.enter_async_context(open_vendors(self._settings))
        for name, vendor in vendors.items():
            if vendor.receipt_deadline is not None:
                self._repeat(f"poll.{name}", window * trust.SLOT, partial(stage.poll, vendor))
        self._repeat("judge", window * trust.SLOT, stage.judge)

    async def add_fallback(self, lanes: Collection[Lane]) -> None:
        stage = FallbackStage(self._topics, self._backends.log, self._backends.store)
        for lane in lanes if self._settings.channels else ():
            self._consume(
                f"fallback.{lane}",
                Plan | Miss,
                topics=[self._topics.fallback(lane)],
                handler=stage.handle,
                batch=Batch(size=500, wait=0),
                concurrency=2,
            )

    async def add_history(self, lanes: Collection[Lane]) -> None:
        store = self._backends.store
        self._consume(
            "history",
            Events,
            topics=[self._topics.events],
            handler=HistoryStage(store).handle,
            ordering="unordered",
            batch=Batch(size=200, wait=0.02),
            concurrency=1,
        )
        self._repeat("clear", 60, lambda: store.delete_expired(time.time()))

    def _pace(self, name: str) -> Pace:
        table = self._settings.providers[name].settings
        if table.rate is None:
            return Pace(quota=None)
        quota = Quota(name, Allowance(table.rate, table.realtime_share), self._backends.state)
        self._stack.push_async_callback(quota.close)
        return Pace(quota)

    async def _routes(
        self, lane: Lane, paces: dict[str, Pace], steering: Steering
    ) -> dict[str, Route[Any]]:
        settings, cap = self._settings, self._settings.lanes[lane].concurrency
        providers = await self._stack.enter_async_context(open_push_providers(settings))
        vendors = await self._stack.enter_async_context(open_vendors(settings))
        routes: dict[str, Route[Any]] = {
            name: PushRoute(lane, kind, Outlet(name, providers[name], paces[name], cap))
            for name, kind, _ in settings.push_providers
        }
        for channel, names in settings.channels.items():
            outlets = [
                Outlet(name, vendors[name], paces[name], min(cap, vendors[name].capacity or cap))
                for name in names
            ]
            routes[channel] = ChannelRoute(lane, channel, outlets, steering)
        return routes

    def _consume(self, stage: str, shape: Any, **options: Any) -> None:
        self.parts[stage] = ParallelConsumer(
            self._backends.log.group(f"{self._topics.prefix}.{stage}"),
            decode=Decoder(shape).decode,
            retry=_UNTIL_IT_WORKS,
            dead_letters=self._topics.dead_letters,
            brake=None,  # Another program's junk in a topic must not stop real messages.
            **options,
        )

    def _repeat(self, name: str, interval: float, work: Callable[[], Awaitable[None]]) -> None:
        self.parts[name] = Chore(name, interval, work)
