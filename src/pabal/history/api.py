"""GET /v1/messages: searching and exporting the history."""

import asyncio
from collections.abc import AsyncIterator, Sequence

from starlette.responses import StreamingResponse

from pabal.framework.http.endpoints import Call, Endpoint
from pabal.framework.http.problems import Problem
from pabal.framework.http.route_group import RouteGroup
from pabal.framework.wiring import Wiring
from pabal.history import search_views
from pabal.history.search import MessageSearch
from pabal.history.store import HistoryStore
from pabal.history.timeline import Timeline
from pabal.infra import csv_export
from pabal.infra.request_fields import parameter

_MOST_EXPORTED = 100_000
_EXPORTED_AT_ONCE = 1000


class MessageSearchRoutes(RouteGroup):
    """Search and export. List it before `MessageRoutes`, whose `{id}` also matches `export`."""

    def __init__(self, wiring: Wiring) -> None:
        super().__init__(wiring)
        self._history = HistoryStore(self.database)

    def endpoints(self) -> list[Endpoint]:
        path = "/v1/messages"
        return [
            Endpoint(
                "GET",
                path,
                self.search_messages,
                "send",
                200,
                returns=search_views.Page,
                query=search_views.CONDITIONS | search_views.PAGING,
            ),
            Endpoint(
                "GET",
                f"{path}/export",
                self.export_messages,
                "send",
                200,
                query=search_views.CONDITIONS,
                media_type=csv_export.MEDIA_TYPE,
            ),
        ]

    async def search_messages(self, call: Call) -> search_views.Page:
        """List the messages that meet every condition given, newest first."""
        query, wanted = call.request.query_params, search_views.search_of(call, self.recipients)
        limit = parameter(query.get("limit") or "50", "limit", search_views.PageSize)
        before = search_views.id_of_cursor(query["cursor"]) if query.get("cursor") else None
        found = await self._history.search(wanted, limit + 1, before)
        return search_views.Page(
            items=await self._shown(found[:limit], wanted, call),
            next=search_views.cursor_after(found[limit - 1]) if len(found) > limit else None,
        )

    async def export_messages(self, call: Call) -> StreamingResponse:
        """Export a search as CSV, without content. One of over 100,000 messages is refused."""
        wanted = search_views.search_of(call, self.recipients)
        found = await self._history.search(wanted, _MOST_EXPORTED + 1)
        if len(found) > _MOST_EXPORTED:
            detail = f"Over {_MOST_EXPORTED:,} messages match. Narrow it with since and until."
            raise Problem(422, "too_many_messages", detail)

        async def lines() -> AsyncIterator[bytes]:
            yield csv_export.csv_header(search_views.HEADINGS)
            for start in range(0, len(found), _EXPORTED_AT_ONCE):
                some = await self._shown(found[start : start + _EXPORTED_AT_ONCE], wanted, call)
                yield await asyncio.to_thread(
                    csv_export.csv_rows, map(search_views.export_row, some)
                )

        headers = {"Content-Disposition": 'attachment; filename="messages.csv"'}
        return StreamingResponse(lines(), headers=headers, media_type=csv_export.MEDIA_TYPE)

    async def _shown(
        self, found: Sequence[str], wanted: MessageSearch, call: Call
    ) -> list[Timeline]:
        """Return the timelines as the key may see them, less any that left the wanted status."""
        return [
            search_views.as_seen_by(call.key, message)
            for message in await self._history.timelines_of(found)
            if wanted.status in (None, message.status)
        ]
