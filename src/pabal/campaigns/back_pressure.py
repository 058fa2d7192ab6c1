"""Limits how far a campaign is queued ahead of the senders."""

import asyncio
import time
from functools import cached_property
from typing import NamedTuple

from pabal.campaigns.rules import CampaignPlan
from pabal.channels.registry import CHANNELS
from pabal.consumer.inspection import Inspector, measure
from pabal.domain.events import Status
from pabal.domain.messages import TEST_ROUTE
from pabal.domain.shared_records import MOST_MESSAGES
from pabal.framework.backends import inspector_of
from pabal.framework.topics import Topics
from pabal.history.store import HistoryStore
from pabal.settings import Settings

MAX_QUEUED = 10_000
"""The most of a campaign's messages, or of anybody's records, that may wait for its vendors."""

_CACHE_SECONDS = 2.0
_LAG_SECONDS = 1.0
"""How long a reading of the lag is used. It takes new connections, and moves only with commits."""
_Queues = tuple[tuple[str, tuple[str, ...]], ...]
"""Stages, each with its topics."""


class _Lag(NamedTuple):
    records: int
    queued: int
    """How many of the campaign's messages had been queued by then."""
    read_at: float


class QueueHeadroom:
    """Tracks how many more of a campaign's messages fit in the topics that it feeds.

    The topics' lag counts records, each of which holds up to `MOST_MESSAGES`. History counts the
    campaign's unsent messages, but may be behind. Neither understates, so the smaller is used.
    """

    def __init__(self, settings: Settings, history: HistoryStore) -> None:
        self._settings = settings
        self._history = history
        self._topics = Topics(settings.topics.prefix)
        self._known: dict[str, tuple[int, float]] = {}
        """By campaign, the room that is left and when it was measured."""
        self._lags: dict[str, _Lag] = {}

    async def reserve(self, plan: CampaignPlan, count: int) -> bool:
        """Claim room for `count` messages, and return whether they fit. Raises `LogUnavailable`."""
        oldest = time.monotonic() - _CACHE_SECONDS
        self._known = {key: known for key, known in self._known.items() if known[1] > oldest}
        room, read_at = self._known.get(plan.campaign.id, (0, 0.0))
        if room < count:
            room, read_at = MAX_QUEUED - await self._waiting(plan), time.monotonic()
        self._known[plan.campaign.id] = room - count, read_at
        return room >= count

    async def _waiting(self, plan: CampaignPlan) -> int:
        campaign = plan.campaign
        counts = await self._history.campaign_counts(campaign.id)
        started = sum(counts.values()) - counts.get(Status.ACCEPTED, 0)
        unsent = campaign.queued - campaign.left_out - started
        records, queued, _ = await self._recent_lag(plan)
        return max(records, min(unsent, records * MOST_MESSAGES + campaign.queued - queued))

    async def _recent_lag(self, plan: CampaignPlan) -> _Lag:
        campaign, oldest = plan.campaign, time.monotonic() - _LAG_SECONDS
        self._lags = {key: lag for key, lag in self._lags.items() if lag.read_at > oldest}
        if campaign.id not in self._lags:
            records = await asyncio.to_thread(self._lag, self._queues(plan))
            self._lags[campaign.id] = _Lag(records, campaign.queued, time.monotonic())
        return self._lags[campaign.id]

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

    def _lag(self, queues: _Queues) -> int:
        lag = 0
        for stage, topics in queues:
            done = self._inspector.checkpoints(f"{self._topics.prefix}.{stage}")
            extents = self._inspector.extents(topics)
            lag += sum(measure(p, done.get(p), extent).true_lag for p, extent in extents.items())
        return lag

    @cached_property
    def _inspector(self) -> Inspector:
        return inspector_of(self._settings)
