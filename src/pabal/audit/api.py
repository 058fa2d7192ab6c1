"""/v1/audit: lists the actions that admins have taken."""

from datetime import UTC, datetime
from typing import Annotated, Any

from msgspec import Meta, Struct
from msgspec.structs import asdict

from pabal.audit.rules import Via
from pabal.audit.store import AuditRecord, user_target
from pabal.domain.messages import DEFAULT_APP
from pabal.framework.http.endpoints import Call, Endpoint, query_of
from pabal.framework.http.route_group import RouteGroup
from pabal.infra.field_errors import matching
from pabal.infra.request_fields import Label, RequestBody, typed_as


class _AuditQuery(RequestBody, frozen=True):
    actor: Label | None = None
    action: Label | None = None
    user: Label | None = None
    about: Annotated[str, matching(r"^[0-9a-f]{12,32}\Z", "an id")] | None = None
    app: Label = DEFAULT_APP
    limit: Annotated[int, Meta(ge=1, le=1000)] = 100
    cursor: Annotated[int, Meta(ge=0, lt=2**31)] | None = None


_AUDIT_QUERY = typed_as(
    _AuditQuery,
    {
        "actor": "A key's name, or a user of the operating system.",
        "action": "An operation's id, such as `place_hold`.",
        "user": "Changes of this user's phone number or email address.",
        "app": "The app of `user`; `default` if left out.",
        "about": "The id of a message, hold, campaign or job that the entry names.",
        "limit": "1 to 1,000; 100 if left out.",
        "cursor": "`next` of the page before.",
    },
)


class AuditEntry(Struct):
    id: int
    at: datetime
    actor: str
    via: Via
    key_id: str | None
    action: str
    target: str
    details: dict[str, Any]
    outcome: Annotated[str, Meta(description="`ok`, an error's code, or `unknown`.")]


class AuditPage(Struct):
    items: list[AuditEntry]
    next: str | None


class AuditRoutes(RouteGroup):
    """The route that reads the audit trail."""

    def endpoints(self) -> list[Endpoint]:
        path, handler = "/v1/audit", self.list_audit
        return [Endpoint("GET", path, handler, "admin", 200, returns=AuditPage, query=_AUDIT_QUERY)]

    async def list_audit(self, call: Call) -> AuditPage:
        """List the actions that admins have taken, newest first."""
        query = query_of(call, _AuditQuery)
        equal = {name: value for name in ("actor", "action") if (value := getattr(query, name))}
        if query.user:
            equal["target"] = user_target(query.app, query.user)
        entries = await self.audit.page(query.cursor, query.limit + 1, query.about, **equal)
        items = list(map(_audit_view, entries[: query.limit]))
        return AuditPage(items, str(items[-1].id) if len(entries) > query.limit else None)


def _audit_view(entry: AuditRecord) -> AuditEntry:
    fields = asdict(entry)
    fields["at"] = datetime.fromtimestamp(entry.at, UTC)
    return AuditEntry(**fields)
