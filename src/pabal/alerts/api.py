"""/v1/lanes and /v1/alerts: the health of the whole installation, whichever process is asked."""

import asyncio
import time
from contextlib import suppress
from datetime import UTC, datetime
from typing import Annotated

from msgspec import Meta, Struct

from pabal.alerts.lane_backlog import waiting_messages
from pabal.alerts.receivers import AlertView
from pabal.alerts.reporter import reporter_of
from pabal.alerts.reports import live_reports
from pabal.alerts.shared_state import Entry, incidents_in
from pabal.domain.messages import Lane
from pabal.framework.backlog import StageLagReader, by_lane
from pabal.framework.http.endpoints import Call, Endpoint
from pabal.framework.http.route_group import RouteGroup
from pabal.framework.wiring import Wiring
from pabal.infra.sql.backend import StoreUnavailable

_FRESH_FOR = 1.0


class LaneView(Struct):
    lane: Lane
    backlog: Annotated[int, Meta(description="Messages that wait to be resolved or sent.")]
    oldest_age: Annotated[float | None, Meta(description="Seconds that the oldest has waited.")]


class Lanes(Struct):
    items: list[LaneView]
    measured_at: datetime


class Alerts(Struct):
    items: list[AlertView]


class AlertRoutes(RouteGroup):
    """The admin routes that show the lanes' backlogs and the alerts."""

    def __init__(self, wiring: Wiring) -> None:
        super().__init__(wiring)
        self._stage_lags = StageLagReader(self.settings)
        self._reporter = reporter_of(wiring)
        self._measuring: asyncio.Task[Lanes] | None = None
        self._fresh_until = 0.0

    def endpoints(self) -> list[Endpoint]:
        return [
            Endpoint("GET", "/v1/lanes", self.list_lanes, "admin", 200, returns=Lanes),
            Endpoint("GET", "/v1/alerts", self.list_alerts, "admin", 200, returns=Alerts),
        ]

    async def list_lanes(self, _: Call) -> Lanes:
        """Show each lane's backlog. Scheduled messages and those awaiting a retry are left out."""
        if not self._measuring or (self._measuring.done() and time.monotonic() > self._fresh_until):
            self._measuring = asyncio.create_task(self._measure())
        return await asyncio.shield(self._measuring)

    async def list_alerts(self, _: Call) -> Alerts:
        """List the open incidents and then the last 50 closed ones, newest first."""
        incidents = incidents_in(await self._reporter.read_entries())
        incidents.sort(key=lambda each: (each.closed_at is not None, -each.opened_at))
        return Alerts([AlertView.of(incident, self.settings) for incident in incidents])

    async def _measure(self) -> Lanes:
        entries: list[Entry] = []
        try:
            lags = await self._stage_lags.read(self._stage_lags.of_lanes)
            with suppress(StoreUnavailable):  # The log's own count is still worth showing.
                entries = await self._reporter.read_entries()
        finally:
            self._fresh_until = time.monotonic() + _FRESH_FOR
        reports = live_reports(entries, time.time(), self.settings.alerts)
        views = [
            LaneView(lane, waiting_messages(lag.partitions, reports), lag.oldest_age)
            for lane, lag in by_lane(lags).items()
        ]
        return Lanes(views, datetime.now(UTC))
