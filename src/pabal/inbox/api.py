"""/v1/users/{user}/inbox: listing a user's entries, and marking them read or archived."""

from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import replace

from pabal.domain.messages import InvalidField
from pabal.framework.http.endpoints import Call, Endpoint, query_of
from pabal.framework.http.route_group import RouteGroup
from pabal.framework.wiring import Wiring
from pabal.inbox.rules import InboxAction, InboxCursor, InboxFilter, InboxPage
from pabal.inbox.store import InboxStore
from pabal.infra.field_errors import matching
from pabal.infra.request_fields import Label, RequestBody, typed_as
from pabal.users.api import APP_QUERY, user_of

MAX_PAGE, MAX_IDS = 100, 1000

_PATH = "/v1/users/{user:path}/inbox"
_EntryId = Annotated[str, matching(r"^[0-9a-f]{32}$(?!\n)", "an entry's id, of 32 hex digits")]


class InboxQuery(RequestBody, frozen=True):
    status: InboxFilter = "active"
    limit: Annotated[int, Meta(ge=1, le=MAX_PAGE)] = 20
    cursor: str | None = None
    app: str | None = None


_PAGE_QUERY = typed_as(
    InboxQuery,
    {
        "status": "`active` (all but the archived; the default), `unread` or `archived`.",
        "limit": f"1 to {MAX_PAGE}; 20 by default.",
        "cursor": "The `next` of the page before.",
        **APP_QUERY,
    },
)


class InboxSelection(RequestBody, frozen=True):
    """Either `ids`, or `all` as true. An id that is not in this inbox is ignored."""

    ids: Annotated[list[_EntryId], Meta(max_length=MAX_IDS)] | None = None
    all: bool = False
    app: Label | None = None


class UnreadCount(Struct):
    unread: Annotated[int, Meta(description="Entries that are neither read nor archived.")]


class InboxRoutes(RouteGroup):
    def __init__(self, wiring: Wiring) -> None:
        super().__init__(wiring)
        self._inboxes = InboxStore(self.database)

    def endpoints(self) -> list[Endpoint]:
        count, takes = f"{_PATH}/count", InboxSelection
        changes = {
            f"{_PATH}/read": self.mark_read,
            f"{_PATH}/unread": self.mark_unread,
            f"{_PATH}/archive": self.archive_entries,
            f"{_PATH}/unarchive": self.unarchive_entries,
        }
        return [
            Endpoint(
                "GET", _PATH, self.get_inbox, "users", 200, None, InboxPage, query=_PAGE_QUERY
            ),
            Endpoint(
                "GET", count, self.count_unread, "users", 200, None, UnreadCount, query=APP_QUERY
            ),
            *(
                Endpoint("POST", path, handler, "users", 200, takes, UnreadCount, query=APP_QUERY)
                for path, handler in changes.items()
            ),
        ]

    async def get_inbox(self, call: Call) -> InboxPage:
        """A page of a user's inbox. A key with only the scope `read` gets no content."""
        app, user, query = self.app_of(call), user_of(call), query_of(call, InboxQuery)
        after = InboxCursor.parse(query.cursor) if query.cursor else None
        page = await self._inboxes.page(app, user, query.status, after, query.limit)
        if call.key.is_admin or "users" in call.key.scopes:
            return page
        hidden: dict[str, object] = {
            "title": None,
            "body": None,
            "image": None,
            "link": None,
            "data": {},
        }
        return replace(page, items=[replace(entry, **hidden) for entry in page.items])

    async def count_unread(self, call: Call) -> UnreadCount:
        """The number for a badge, without the entries."""
        return UnreadCount(await self._inboxes.unread(self.app_of(call), user_of(call)))

    async def mark_read(self, call: Call) -> UnreadCount:
        """Mark entries as read. One that is already read keeps its `read_at`."""
        return await self._apply(call, "read")

    async def mark_unread(self, call: Call) -> UnreadCount:
        """Mark entries as unread again."""
        return await self._apply(call, "unread")

    async def archive_entries(self, call: Call) -> UnreadCount:
        """Take entries out of the list and the unread count. `status=archived` lists them."""
        return await self._apply(call, "archive")

    async def unarchive_entries(self, call: Call) -> UnreadCount:
        """Put archived entries back in the list."""
        return await self._apply(call, "unarchive")

    async def _apply(self, call: Call, action: InboxAction) -> UnreadCount:
        given: InboxSelection = call.body
        app, user = self.app_of(call, given.app), user_of(call)
        if given.all == (given.ids is not None):
            raise InvalidField("ids", "give either ids, or all as true")
        await self._inboxes.apply(app, user, action, given.ids)
        return UnreadCount(await self._inboxes.unread(app, user))
