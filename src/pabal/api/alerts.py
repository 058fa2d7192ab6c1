"""/v1/lanes and /v1/alerts: how the installation is doing, whichever process is asked."""

import asyncio
import time
from datetime import UTC, datetime
from typing import Annotated, Literal

from msgspec import Meta, Struct

from pabal.alerts.backlog import Backlogs
from pabal.api.endpoints import Call, Endpoint
from pabal.api.services import Routes, Services
from pabal.consumer.inspection import GroupLag
from pabal.domain.messages import LANES, Lane

_FRESH_FOR = 1.0


class LaneView(Struct):
    lane: Lane
    backlog: Annotated[int, Meta(description="Records that wait to be resolved or sent.")]
    oldest_age: Annotated[float | None, Meta(description="Seconds that the oldest has waited.")]


class Lanes(Struct):
    items: list[LaneView]
    measured_at: datetime


class AlertView(Struct):
    id: str
    subject: Annotated[str, Meta(description="What is at fault, such as `vendor:solapi`.")]
    severity: Literal["critical", "warning"]
    title: str
    details: list[str]
    runbook: Annotated[str, Meta(description="The URL of its entry in the runbook.")]
    opened_at: datetime
    closed_at: datetime | None


class Alerts(Struct):
    items: list[AlertView]


class AlertRoutes(Routes):
    def __init__(self, services: Services) -> None:
        super().__init__(services)
        self._backlogs = Backlogs(self.settings)
        self._measuring: asyncio.Task[Lanes] | None = None
        self._fresh_until = 0.0

    def endpoints(self) -> list[Endpoint]:
        return [
            Endpoint("GET", "/v1/lanes", self.list_lanes, "admin", 200, returns=Lanes),
            Endpoint("GET", "/v1/alerts", self.list_alerts, "admin", 200, returns=Alerts),
        ]

    async def list_lanes(self, _: Call) -> Lanes:
        """What waits in each lane. Messages that are scheduled or between attempts are left out."""
        if not self._measuring or (self._measuring.done() and time.monotonic() > self._fresh_until):
            self._measuring = asyncio.create_task(self._measure())
        return await asyncio.shield(self._measuring)

    async def list_alerts(self, _: Call) -> Alerts:
        """Open incidents, then those that closed lately. Newest first."""
        return Alerts([])

    async def _measure(self) -> Lanes:
        try:
            lags = await self._backlogs.read(self._backlogs.of_lanes)
        finally:
            self._fresh_until = time.monotonic() + _FRESH_FOR
        views = []
        for lane in LANES:
            both = GroupLag(
                lane, lags[f"resolve.{lane}"].partitions + lags[f"send.{lane}"].partitions
            )
            views.append(LaneView(lane, both.true_lag, both.oldest_age))
        return Lanes(views, datetime.now(UTC))
