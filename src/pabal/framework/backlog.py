"""Measures each stage's backlog from committed offsets, so across all processes."""

import asyncio
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import NamedTuple

from pabal.consumer.inspection import GroupLag, Inspector, inspect_group
from pabal.domain.messages import LANES, Lane
from pabal.framework.backends import inspector_of
from pabal.framework.topics import RETRY_TIERS, Topics
from pabal.settings import Settings


class StageInputs(NamedTuple):
    """The topics that one stage consumes."""

    topics: list[str]
    lane: Lane | None = None
    """Set only where a waiting record means a late message. In a retry topic, waiting is normal."""


def stages_of(settings: Settings) -> dict[str, StageInputs]:
    """Return every stage, by the name of its consumer group without the prefix."""
    topics = Topics(settings.topics.prefix)
    stages = {
        "history": StageInputs([topics.events]),
        "dead-letters": StageInputs([topics.dead_letters]),
        "digests": StageInputs([topics.digests]),
        "callbacks": StageInputs([topics.callbacks]),
    }
    for lane in LANES:
        stages[f"resolve.{lane}"] = StageInputs([topics.resolve(lane)], lane)
        stages[f"send.{lane}"] = StageInputs(
            [topics.send(lane, to) for to in settings.routes], lane
        )
        stages[f"retry.{lane}"] = StageInputs([topics.retry(lane, tier) for tier in RETRY_TIERS])
        stages[f"schedule.{lane}"] = StageInputs([topics.schedule(lane)])
        if settings.channels:
            stages[f"receipts.{lane}"] = StageInputs([topics.receipts(lane)])
        stages[f"fallback.{lane}"] = StageInputs([topics.fallback(lane)])
    return stages


def by_lane(lags: Mapping[str, GroupLag]) -> dict[Lane, GroupLag]:
    """Return each lane's lag: that of its resolve and send stages together."""
    return {
        lane: GroupLag(lane, lags[f"resolve.{lane}"].partitions + lags[f"send.{lane}"].partitions)
        for lane in LANES
    }


class StageLagReader:
    """Reads how far the stages' consumer groups are behind."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.stages = stages_of(settings)
        self.of_lanes = [name for name, stage in self.stages.items() if stage.lane]

    async def read(self, stages: Iterable[str]) -> Mapping[str, GroupLag]:
        """Return the named stages' lag.

        Raises `LogUnavailable`, after some seconds, in an outage.
        """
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
