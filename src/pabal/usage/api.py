"""/v1/usage and /v1/budgets: what callers have sent and spent, and how much they may."""

import time
from collections import Counter
from typing import Annotated

from msgspec import Meta, Struct
from starlette.responses import Response

from pabal.domain.money import to_decimal, to_number
from pabal.framework.http.endpoints import Call, Endpoint, query_of
from pabal.framework.http.problems import Problem
from pabal.framework.http.route_group import RouteGroup
from pabal.framework.wiring import Wiring
from pabal.infra import csv_export
from pabal.infra.field_errors import matching
from pabal.infra.request_fields import Label, RequestBody, parameter, typed_as
from pabal.keys.rules import Budget
from pabal.usage.budget_store import BudgetStore
from pabal.usage.rules import Measure
from pabal.usage.store import UsageStore, UsageTotals

_Month = Annotated[str, matching(r"^[0-9]{4}-(0[1-9]|1[0-2])$(?!\n)", "a month, as in 2027-01")]


class _UsageQuery(RequestBody, frozen=True):
    month: _Month | None = None
    caller: Label | None = None


_QUERY = typed_as(
    _UsageQuery,
    {
        "month": "As in 2027-01. This month by default.",
        "caller": "Only this caller. Any but an admin key sees its own caller alone.",
    },
)


class UsageItem(Struct):
    """What one caller sent on one channel through one provider."""

    caller: str
    channel: str
    provider: str
    count: Annotated[int, Meta(description="Sends that the vendor accepted or did not answer.")]
    unanswered: Annotated[int, Meta(description="Those of them that it did not answer.")]
    lms: Annotated[int, Meta(description="Those of them that were billed as long texts.")]
    segments: Annotated[int, Meta(description="Billed parts of texts.")]
    cost: float


class CallerBudget(Struct):
    """A caller's monthly ceiling, and what it has spent this month."""

    caller: str
    budget: float
    spent: float


class UsageReport(Struct):
    """A calendar month's usage, with the sums of `count` and `cost`."""

    month: str
    time_zone: str
    count: int
    cost: float
    items: list[UsageItem]
    budgets: Annotated[list[CallerBudget], Meta(description="Empty for any but this month.")]


class BudgetRequest(RequestBody, frozen=True):
    amount: Budget


class UsageRoutes(RouteGroup):
    """The routes of usage, which a caller reads for itself, and of budgets, which an admin sets."""

    def __init__(self, wiring: Wiring) -> None:
        super().__init__(wiring)
        self._usage = UsageStore(self.database, self.settings)
        self._budgets = BudgetStore(self.database)

    def endpoints(self) -> list[Endpoint]:
        usage, budget, csv = "/v1/usage", "/v1/budgets/{caller}", csv_export.MEDIA_TYPE
        export = f"{usage}/export"
        return [
            Endpoint("GET", usage, self.get_usage, "send", 200, None, UsageReport, query=_QUERY),
            Endpoint("GET", export, self.export_usage, "send", 200, query=_QUERY, media_type=csv),
            Endpoint("PUT", budget, self.put_budget, "admin", 204, BudgetRequest),
            Endpoint("DELETE", budget, self.delete_budget, "admin", 204),
        ]

    async def get_usage(self, call: Call) -> UsageReport:
        """Get a month's counts and cost, by caller, channel and provider."""
        month, caller, totals = await self._read(call)
        balances = await self._budgets.balances(month) if month == self._this_month() else {}
        return UsageReport(
            month=month,
            time_zone=self._usage.calendar.time_zone,
            count=sum(measures["count"] for measures in totals.values()),
            cost=to_number(sum(measures["cost"] for measures in totals.values())),
            items=[
                UsageItem(*key, *_counts(of), to_number(of["cost"])) for key, of in totals.items()
            ],
            budgets=[
                CallerBudget(name, to_number(balance.budget), to_number(balance.spent))
                for name, balance in sorted(balances.items())
                if balance and caller in (None, name)
            ],
        )

    async def export_usage(self, call: Call) -> Response:
        """Export a month's counts and cost as CSV."""
        month, _, totals = await self._read(call)
        body = csv_export.csv_header(UsageItem.__struct_fields__) + csv_export.csv_rows(
            [*key, *_counts(measures), to_decimal(measures["cost"])]
            for key, measures in totals.items()
        )
        name = {"Content-Disposition": f'attachment; filename="usage-{month}.csv"'}
        return Response(body, headers=name, media_type=csv_export.MEDIA_TYPE)

    async def put_budget(self, call: Call) -> None:
        """Set the monthly budget of a key's name or a person's. It applies within two seconds."""
        await self._set_budget(call, call.body.amount)

    async def delete_budget(self, call: Call) -> None:
        """Remove a caller's budget."""
        await self._set_budget(call, None)

    async def _read(self, call: Call) -> tuple[str, str | None, UsageTotals]:
        query = query_of(call, _UsageQuery)
        caller = query.caller
        if not call.key.is_admin:
            if caller not in (None, call.key.name):
                detail = "Only an admin key reads another caller's usage."
                raise Problem(403, "forbidden", detail, "caller")
            caller = call.key.name
        month = query.month or self._this_month()
        return month, caller, await self._usage.read(month, caller)

    async def _set_budget(self, call: Call, amount: float | None) -> None:
        caller = parameter(call.request.path_params["caller"], "caller")
        if not await self._budgets.set(caller, amount):
            detail = "No API key has this name. A person's name starts with `oidc:`."
            raise Problem(404, "not_found", detail, "caller")

    def _this_month(self) -> str:
        return self._usage.calendar.month_of(time.time())


def _counts(measures: Counter[Measure]) -> tuple[int, int, int, int]:
    return measures["count"], measures["unanswered"], measures["lms"], measures["segments"]
