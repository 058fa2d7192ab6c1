"""/v1/stats: traffic in numbers."""

import time
from typing import Literal

from pabal.domain.messages import Carrier, Channel, InvalidField, Lane
from pabal.framework.http.endpoints import Call, Endpoint
from pabal.framework.http.route_group import RouteGroup
from pabal.framework.wiring import Wiring
from pabal.history.retention import RetentionCutoff
from pabal.history.search_views import time_parameter
from pabal.history.stats import (
    DIMENSIONS,
    MOST_POINTS,
    STEPS,
    Dimension,
    OverdueCounter,
    Stats,
    usual_step,
)
from pabal.history.store import HistoryStore
from pabal.infra.request_fields import AwareDatetime, Label, Parameter, Parameters, parameter

_USUAL_RANGE = 3600
_FILTERS = dict(zip(DIMENSIONS, (Lane, Channel, Label, Carrier), strict=True))
_QUERY: Parameters = {
    "since": Parameter(
        AwareDatetime,
        "A time in RFC 3339, or seconds since the epoch. An hour before `until` by default.",
    ),
    "until": Parameter(AwareDatetime, "Now by default."),
    "step": Parameter(
        Literal[STEPS],
        f"Seconds that a point covers: one of {STEPS}. By default the range sets it.",
    ),
    "by": "Any of lane, channel, provider and carrier, with commas; `lane` by default.",
    **{str(name): Parameter(shape, f"Only this {name}.") for name, shape in _FILTERS.items()},
}


class StatsRoutes(RouteGroup):
    def __init__(self, wiring: Wiring, count_overdue: OverdueCounter) -> None:
        super().__init__(wiring)
        self._count_overdue = count_overdue
        self._history = HistoryStore(self.database)

    def endpoints(self) -> list[Endpoint]:
        return [
            Endpoint("GET", "/v1/stats", self.get_stats, "admin", 200, returns=Stats, query=_QUERY)
        ]

    async def get_stats(self, call: Call) -> Stats:
        """Get latency and counts of messages, attempts, results and receipts, over time."""
        query = call.request.query_params
        start, end = query.get("since"), query.get("until")
        until = time_parameter(end, "until") if end else time.time()
        since = time_parameter(start, "since") if start else until - _USUAL_RANGE
        if since >= until:
            raise InvalidField("since", "must be before `until`")
        step = usual_step(since, until, RetentionCutoff.at(time.time(), self.settings.history.days))
        if given := query.get("step"):
            step = parameter(given, "step", Literal[STEPS])
        if until - since > MOST_POINTS * step and step != STEPS[-1]:
            raise InvalidField("since", f"the range is over {MOST_POINTS:,} steps of {step} s")
        names = dict.fromkeys(name.strip() for name in query.get("by", "lane").split(","))
        by = [parameter(name, "by", Dimension) for name in names if name]
        only = {
            name: parameter(query[name], name, shape)
            for name, shape in _FILTERS.items()
            if query.get(name)
        }
        return await self._history.stats(since, until, step, by, only, self._count_overdue)
