"""Puts each stage on a consumer of its own."""

from collections.abc import AsyncIterator, Collection
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

from msgspec.json import Decoder

from pabal.backends import Backends
from pabal.consumer import Batch, ParallelConsumer, Retry
from pabal.domain.events import Events
from pabal.domain.messages import Delivery, Lane, Message
from pabal.pipeline.history import HistoryStage
from pabal.pipeline.resolve import ResolveStage
from pabal.pipeline.retry import RetryStage
from pabal.pipeline.routes import Route, open_routes
from pabal.pipeline.send import SendStage
from pabal.pipeline.topics import RETRY_TIERS, Topics
from pabal.settings import Settings

# A stage fails only when a back end is away, which no number of attempts should outlast.
_UNTIL_IT_WORKS = Retry(attempts=None, first_delay=0.1, max_delay=3)
_TIME_TO_RECORD = 5


@asynccontextmanager
async def open_stages(
    settings: Settings, backends: Backends, roles: Collection[str], lanes: Collection[Lane]
) -> AsyncIterator[dict[str, ParallelConsumer]]:
    """Consumers by the name of their group, ready to run."""
    async with AsyncExitStack() as stack:
        stages = _Stages(settings, backends, stack)
        for lane in lanes:
            if "resolve" in roles or "send" in roles:
                routes = await stack.enter_async_context(open_routes(settings))
            if "resolve" in roles:
                stages.add_resolve(lane, routes)
            if "send" in roles and routes:
                stages.add_send(lane, routes)
            if "retry" in roles:
                stages.add_retry(lane)
        if "history" in roles:
            stages.add_history()
        yield stages.consumers


class _Stages:
    def __init__(self, settings: Settings, backends: Backends, stack: AsyncExitStack) -> None:
        self.consumers: dict[str, ParallelConsumer] = {}
        self._settings = settings
        self._backends = backends
        self._stack = stack
        self._topics = Topics(settings.topics.prefix)

    def add_resolve(self, lane: Lane, routes: list[Route]) -> None:
        self._add(
            f"resolve.{lane}",
            Message,
            topics=[self._topics.resolve(lane)],
            handler=ResolveStage(routes, self._topics, self._backends.store).handle,
            batch=Batch(size=500, wait=0),
            concurrency=2,
        )

    def add_send(self, lane: Lane, routes: list[Route]) -> None:
        limits = self._settings.lanes[lane]
        by_topic = {self._topics.send(lane, route.name): route for route in routes}
        backends = self._backends
        stage = SendStage(lane, limits, by_topic, self._topics, backends.log, backends.state)
        self._stack.push_async_callback(stage.close)
        self._add(
            f"send.{lane}",
            Delivery,
            topics=list(by_topic),
            handler=stage.handle,
            concurrency=limits.concurrency * len(routes),
            topic_concurrency=limits.concurrency,
            drain_time=limits.time_limit + _TIME_TO_RECORD,
        )

    def add_retry(self, lane: Lane) -> None:
        self._add(
            f"retry.{lane}",
            Delivery,
            topics=[self._topics.retry(lane, tier) for tier in RETRY_TIERS],
            handler=RetryStage(self._topics).handle,
            ordering="unordered",
            concurrency=1000,
        )

    def add_history(self) -> None:
        self._add(
            "history",
            Events,
            topics=[self._topics.events],
            handler=HistoryStage(self._backends.store).handle,
            ordering="unordered",
            batch=Batch(size=200, wait=0.02),
            concurrency=1,
        )

    def _add(self, stage: str, shape: type, **options: Any) -> None:
        group = f"{self._topics.prefix}.{stage}"
        self.consumers[group] = ParallelConsumer(
            self._backends.log.group(group),
            decode=Decoder(shape).decode,
            retry=_UNTIL_IT_WORKS,
            dead_letters=self._topics.dead_letters,
            brake=None,  # Another program's junk in a topic must not stop real messages.
            **options,
        )
