"""/v1/suppressions: the email addresses that get no more mail."""

import time
from typing import Annotated

from msgspec import Meta, Struct

from pabal.framework.http.endpoints import Call, Endpoint, query_of
from pabal.framework.http.problems import Problem
from pabal.framework.http.route_group import RouteGroup
from pabal.framework.wiring import Wiring
from pabal.infra.field_errors import matching
from pabal.infra.request_fields import Label, RequestBody, parameter, typed_as
from pabal.suppressions.store import Suppression, SuppressionStore

_EntryId = Annotated[str, matching(r"^[0-9a-f]{24}$(?!\n)", "the id of a suppression")]
_Cursor = Annotated[
    str, matching(r"^[0-9]{1,11}\.[0-9]{1,20}-[0-9a-f]{24}$(?!\n)", "the `next` of a page")
]


class _SuppressionQuery(Struct, frozen=True):
    email: str | None = None
    app: Label | None = None
    cursor: _Cursor | None = None
    limit: Annotated[int, Meta(ge=1, le=1000)] = 100


_QUERY = typed_as(
    _SuppressionQuery,
    {
        "email": "Only this address's entries.",
        "app": "Only the entries that apply to this app.",
        "cursor": "The `next` of the page before.",
        "limit": "1 to 1,000; 100 if left out.",
    },
)


class SuppressionRequest(RequestBody, frozen=True):
    """An address to send no more email to."""

    email: str
    app: Annotated[Label, Meta(description="Every app if left out.")] | None = None


class SuppressionList(Struct):
    items: list[Suppression]
    next: str | None


class SuppressionRoutes(RouteGroup):
    """The suppression list, which only an admin key reads or edits."""

    def __init__(self, wiring: Wiring) -> None:
        super().__init__(wiring)
        self._store = SuppressionStore(self.database)

    def endpoints(self) -> list[Endpoint]:
        every, listed = "/v1/suppressions", SuppressionList
        return [
            Endpoint(
                "GET", every, self.list_suppressions, "admin", 200, None, listed, query=_QUERY
            ),
            Endpoint(
                "POST", every, self.add_suppression, "admin", 200, SuppressionRequest, Suppression
            ),
            Endpoint("DELETE", f"{every}/{{id}}", self.delete_suppression, "admin", 204),
        ]

    async def list_suppressions(self, call: Call) -> SuppressionList:
        """The suppressed addresses, newest first."""
        query = query_of(call, _SuppressionQuery)
        email = query.email and self.recipients.address("email", query.email)
        at, _, entry_id = (query.cursor or "").partition("-")
        before = (float(at), entry_id) if at else None
        found = await self._store.page(email, query.app, before, query.limit + 1)
        items = [entry for entry, _ in found[: query.limit]]
        if len(found) <= query.limit:
            return SuppressionList(items, None)
        return SuppressionList(items, f"{found[-2][1]!r}-{items[-1].id}")

    async def add_suppression(self, call: Call) -> Suppression:
        """Stop email to an address. If it already has such an entry, that one is returned."""
        given: SuppressionRequest = call.body
        app = given.app and self.app_of(call, given.app)
        email, source = self.recipients.address("email", given.email), f"key:{call.key.name}"
        entry_id = await self._store.add(email, app, "manual", None, source, time.time())
        for entry, _ in await self._store.page(email, app, None, 1000):
            if entry.id == entry_id:
                return entry
        raise Problem(409, "removed", "Somebody removed the entry at the same moment.")

    async def delete_suppression(self, call: Call) -> None:
        """Remove an entry, so that the address gets email again."""
        if not await self._store.remove(parameter(call.request.path_params["id"], "id", _EntryId)):
            raise Problem(404, "not_found", "There is no such suppression.", "id")
