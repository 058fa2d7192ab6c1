"""Limits how far a campaign is queued ahead of the senders."""

import asyncio
import time
from functools import cached_property

from pabal.campaigns.rules import CampaignPlan
from pabal.channels.registry import CHANNELS
from pabal.consumer.inspection import Inspector, measure
from pabal.domain.messages import TEST_ROUTE
from pabal.framework.backends import inspector_of
from pabal.framework.topics import Topics
from pabal.settings import Settings

MAX_QUEUED = 10_000
"""The most records that may wait for a campaign's lane and vendors, whoever queued them."""

_CACHE_SECONDS = 2.0
_Queues = tuple[tuple[str, tuple[str, ...]], ...]
"""Stages, each with its topics."""


class QueueHeadroom:
    """Tracks how many more records fit in the topics that a campaign feeds, from their lag."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._topics = Topics(settings.topics.prefix)
        self._known: dict[_Queues, tuple[int, float]] = {}

    async def reserve(self, plan: CampaignPlan, count: int) -> bool:
        """Claim room for `count` messages, and return whether they fit. Raises `LogUnavailable`."""
        queues = self._queues(plan)
        room, read_at = self._known.get(queues, (0, 0.0))
        if room < count or time.monotonic() > read_at + _CACHE_SECONDS:
            room = MAX_QUEUED - await asyncio.to_thread(self._waiting, queues)
            read_at = time.monotonic()
        self._known[queues] = room - count, read_at
        return room >= count

    def _queues(self, plan: CampaignPlan) -> _Queues:
        lane, kinds = plan.request.lane, plan.report.columns
        routes: list[str] = [plan.request.channel]
        if plan.request.reach.test:
            routes = [TEST_ROUTE]
        elif CHANNELS[plan.request.channel].to_devices:
            routes = [
                name
                for name, adapter, table in self._settings.push_providers
                if table.app == plan.request.app
                and (adapter.device_kind in kinds or "user" in kinds)
            ]
        sending = f"send.{lane}", tuple(self._topics.send(lane, route) for route in routes)
        resolving = f"resolve.{lane}", (self._topics.resolve(lane),)
        return (resolving, sending) if "user" in kinds else (sending,)

    def _waiting(self, queues: _Queues) -> int:
        waiting = 0
        for stage, topics in queues:
            done = self._inspector.checkpoints(f"{self._topics.prefix}.{stage}")
            for partition, extent in self._inspector.extents(topics).items():
                waiting += measure(partition, done.get(partition), extent).true_lag
        return waiting

    @cached_property
    def _inspector(self) -> Inspector:
        return inspector_of(self._settings)
