"""Limits how far a campaign is queued ahead of the senders."""

import asyncio
import time
from collections import defaultdict
from functools import cached_property

from pabal.campaigns.rules import CampaignPlan
from pabal.channels.registry import CHANNELS
from pabal.consumer.inspection import Inspector, measure
from pabal.domain.messages import TEST_ROUTE
from pabal.domain.shared_records import MOST_MESSAGES
from pabal.framework.backends import inspector_of
from pabal.framework.topics import Topics
from pabal.settings import Settings

MAX_QUEUED = 10_000
"""The most messages that may wait for a campaign's lane and vendors, whoever queued them."""

_CACHE_SECONDS = 2.0
_Queues = tuple[tuple[str, tuple[str, ...]], ...]
"""Stages, each with its topics."""


class _RecordSize:
    """Estimates how many messages a record of one stage holds, from how its topics grow."""

    def __init__(self) -> None:
        self.messages = 0.0
        self._records = 0.0
        self._end: int | None = None

    def observe(self, end: int) -> float:
        """Note the sum of the topics' end offsets, and return the estimate."""
        self._records += 0 if self._end is None else max(end - self._end, 0)
        self._end = end
        if self.messages > 10 * MAX_QUEUED:  # Lets old traffic fade.
            self.messages, self._records = self.messages / 2, self._records / 2
        return min(max(self.messages / max(self._records, 1), 1), MOST_MESSAGES)


class QueueHeadroom:
    """Tracks how many more messages fit in the topics that a campaign feeds, from their lag."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._topics = Topics(settings.topics.prefix)
        self._known: dict[_Queues, tuple[int, float]] = {}
        self._sizes: defaultdict[tuple[str, ...], _RecordSize] = defaultdict(_RecordSize)

    async def reserve(self, plan: CampaignPlan, count: int) -> bool:
        """Claim room for `count` messages, and return whether they fit. Raises `LogUnavailable`."""
        queues = self._queues(plan)
        room, read_at = self._known.get(queues, (0, 0.0))
        if room < count or time.monotonic() > read_at + _CACHE_SECONDS:
            room = MAX_QUEUED - await asyncio.to_thread(self._waiting, queues)
            read_at = time.monotonic()
        self._known[queues] = room - count, read_at
        for _, topics in queues if room >= count else ():
            self._sizes[topics].messages += count
        return room >= count

    def _queues(self, plan: CampaignPlan) -> _Queues:
        lane, kinds = plan.request.lane, plan.report.columns or ("user",)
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
        waiting = 0.0
        for stage, topics in queues:
            done = self._inspector.checkpoints(f"{self._topics.prefix}.{stage}")
            extents = self._inspector.extents(topics)
            lag = sum(measure(p, done.get(p), extent).true_lag for p, extent in extents.items())
            waiting += lag * self._sizes[topics].observe(
                sum(each.stop for each in extents.values())
            )
        return round(waiting)

    @cached_property
    def _inspector(self) -> Inspector:
        return inspector_of(self._settings)
