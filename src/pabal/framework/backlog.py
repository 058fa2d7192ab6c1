"""What waits in the log for each stage, read from commits, so for the whole installation."""

import asyncio
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import NamedTuple

from pabal.consumer.inspection import GroupLag, Inspector, inspect_group
from pabal.domain.messages import LANES, Lane
from pabal.framework.backends import inspector_of
from pabal.framework.topics import RETRY_TIERS, Topics
from pabal.settings import Settings


class Stage(NamedTuple):
    topics: list[str]
    lane: Lane | None = None
    """Set where a waiting record is a late message. In a retry topic, say, it is only early."""


def stages_of(settings: Settings) -> dict[str, Stage]:
    """By the name of the consumer group, less the prefix."""
    topics = Topics(settings.topics.prefix)
    stages = {
        "history": Stage([topics.events]),
        "dead-letters": Stage([topics.dead_letters]),
        "callbacks": Stage([topics.callbacks]),
    }
    for lane in LANES:
        stages[f"resolve.{lane}"] = Stage([topics.resolve(lane)], lane)
        stages[f"send.{lane}"] = Stage([topics.send(lane, to) for to in settings.routes], lane)
        stages[f"retry.{lane}"] = Stage([topics.retry(lane, tier) for tier in RETRY_TIERS])
        stages[f"schedule.{lane}"] = Stage([topics.schedule(lane)])
        if settings.channels:
            stages[f"receipts.{lane}"] = Stage([topics.receipts(lane)])
            stages[f"fallback.{lane}"] = Stage([topics.fallback(lane)])
    return stages


def by_lane(lags: Mapping[str, GroupLag]) -> dict[Lane, GroupLag]:
    return {
        lane: GroupLag(lane, lags[f"resolve.{lane}"].partitions + lags[f"send.{lane}"].partitions)
        for lane in LANES
    }


class Backlogs:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.stages = stages_of(settings)
        self.of_lanes = [name for name, stage in self.stages.items() if stage.lane]

    async def read(self, stages: Iterable[str]) -> Mapping[str, GroupLag]:
        """Takes seconds, and raises `LogUnavailable`, if the log is away."""
        return await asyncio.to_thread(self._read, list(stages))

    def _read(self, stages: list[str]) -> dict[str, GroupLag]:
        prefix = self._settings.topics.prefix
        return {
            name: inspect_group(self._inspector, f"{prefix}.{name}", self.stages[name].topics)
            for name in stages
        }

    @cached_property
    def _inspector(self) -> Inspector:
        return inspector_of(self._settings)
