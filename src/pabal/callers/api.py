"""/v1/callers: each caller's share, backlog and latency, whichever process is asked."""

import time
from collections import defaultdict
from typing import Annotated

from msgspec import Meta, Struct

from pabal.alerts.caller_load import merge_loads, percentile
from pabal.alerts.reporter import reporter_of
from pabal.alerts.reports import CallerLoad, live_reports
from pabal.domain.messages import Lane
from pabal.framework.http.endpoints import Call, Endpoint
from pabal.framework.http.problems import Problem
from pabal.framework.http.route_group import RouteGroup
from pabal.framework.wiring import Wiring
from pabal.infra.request_fields import RequestBody
from pabal.keys.rules import Share
from pabal.keys.shares import set_share, shares_by_caller
from pabal.keys.store import KeyStore

_Percentile = Annotated[
    float | None,
    Meta(description="Seconds from intake to the vendor, rounded up to a histogram bucket."),
]


class CallerLaneView(Struct):
    lane: Lane
    backlog: Annotated[int, Meta(description="Messages that wait to be resolved or sent.")]
    oldest_age: Annotated[float, Meta(description="Seconds that the oldest has waited.")]
    sent: Annotated[int, Meta(description="Deliveries that vendors accepted in the last minute.")]
    p50: _Percentile
    p99: _Percentile

    @classmethod
    def of(cls, load: CallerLoad) -> "CallerLaneView":
        p50, p99 = percentile(load.latencies, 50), percentile(load.latencies, 99)
        return cls(load.lane, load.backlog, load.oldest_age, sum(load.latencies), p50, p99)


class CallerView(Struct):
    name: str
    share: int
    lanes: Annotated[list[CallerLaneView], Meta(description="Those in which it is active.")]


class CallerList(Struct):
    items: list[CallerView]


class CallerShare(RequestBody, frozen=True):
    share: Share


class CallerRoutes(RouteGroup):
    """The admin routes that show callers' load and set their shares."""

    def __init__(self, wiring: Wiring) -> None:
        super().__init__(wiring)
        self._reporter = reporter_of(wiring)
        self._keys = KeyStore(self.database)

    def endpoints(self) -> list[Endpoint]:
        share = "/v1/callers/{name}/share"
        return [
            Endpoint("GET", "/v1/callers", self.list_callers, "admin", 200, returns=CallerList),
            Endpoint("PUT", share, self.set_caller_share, "admin", 200, CallerShare, CallerShare),
        ]

    async def list_callers(self, _: Call) -> CallerList:
        """List the callers that have a live key or recent traffic, largest backlog first."""
        entries, now = await self._reporter.read_entries(), time.time()
        lanes = defaultdict(list)
        for load in merge_loads(live_reports(entries, now, self.settings.alerts)):
            lanes[load.caller].append(CallerLaneView.of(load))
        shares = shares_by_caller(await self._keys.list(), now)
        views = [CallerView(name, shares.get(name, 1), lanes[name]) for name in {*shares, *lanes}]
        views.sort(key=lambda view: (-sum(lane.backlog for lane in view.lanes), view.name))
        return CallerList(views)

    async def set_caller_share(self, call: Call) -> CallerShare:
        """Set how many turns a caller gets for each turn of an ordinary caller."""
        given: CallerShare = call.body
        if not await set_share(self.database, call.request.path_params["name"], given.share):
            raise Problem(404, "not_found", "No key that is in use has this name.", "name")
        return given
