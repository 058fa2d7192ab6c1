"""/v1/users/import, /v1/users and /v1/exports/users: many users in one call."""

import asyncio
import time
from collections import defaultdict
from typing import Annotated

from msgspec import Meta, Raw, ValidationError
from msgspec.json import Decoder
from msgspec.structs import astuple

from pabal.audiences.rules import Audience
from pabal.audiences.store import AudienceMember, AudienceStore
from pabal.bulk_users.export_store import UserExportStore
from pabal.bulk_users.import_store import Refusals, UserImportStore
from pabal.bulk_users.validation import CheckedUser, RecordChecker
from pabal.bulk_users.views import (
    MAX_ITEMS,
    ListedUser,
    RejectedItem,
    UserExportPage,
    UserImportOptions,
    UserImportRequest,
    UserImportResult,
    UserList,
    UserRecord,
)
from pabal.categories.catalog import CategoryCatalog
from pabal.consent.api import past_time
from pabal.domain.messages import InvalidField
from pabal.framework.http.bodies import decode_body
from pabal.framework.http.endpoints import Call, Endpoint, query_of
from pabal.framework.http.problems import Problem
from pabal.framework.http.route_group import RouteGroup
from pabal.framework.wiring import Wiring
from pabal.infra import json_documents
from pabal.infra.field_errors import invalid_field, nested_under
from pabal.infra.request_fields import RequestBody, typed_as
from pabal.users.api import APP_QUERY

_MAX_VALUES = 100 * MAX_ITEMS
_USERS_PER_TRANSACTION = 2500
_USERS_PER_WINDOW = 2000
_WINDOWS_PER_PAGE = 25
_decode_record = Decoder(UserRecord).decode


class _UndecodedImport(UserImportOptions, frozen=True, kw_only=True):
    """A `UserImportRequest` whose items are decoded one by one, so a bad one stops no other."""

    items: Annotated[list[Raw], Meta(min_length=1, max_length=MAX_ITEMS)]


class _UserQuery(RequestBody, frozen=True):
    app: str | None = None
    filter: str = "{}"
    cursor: Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)] | None = None
    limit: Annotated[int, Meta(ge=1, le=1000)] = 100


_QUERY = typed_as(
    _UserQuery,
    {
        **APP_QUERY,
        "filter": 'An audience as JSON, such as `{"attributes": {"city": "Seoul"}}`.',
        "cursor": "The `next` of the page before.",
        "limit": "1 to 1,000; 100 by default.",
    },
)


class BulkUserRoutes(RouteGroup):
    def __init__(self, wiring: Wiring) -> None:
        super().__init__(wiring)
        self._catalog = wiring.shared(CategoryCatalog)
        self._audiences = AudienceStore(self.database)
        self._imports = UserImportStore(self.database)
        self._exports = UserExportStore(self.database)

    def endpoints(self) -> list[Endpoint]:
        return [
            Endpoint(
                "POST",
                "/v1/users/import",
                self.import_users,
                "users",
                200,
                UserImportRequest,
                UserImportResult,
                query=APP_QUERY,
                decode=lambda body: decode_body(body, _UndecodedImport, _MAX_VALUES),
            ),
            Endpoint(
                "GET", "/v1/users", self.list_users, "users", 200, None, UserList, query=_QUERY
            ),
            Endpoint(
                "GET",
                "/v1/exports/users",
                self.export_users,
                "admin",
                200,
                returns=UserExportPage,
                query=_QUERY,
                is_audited=True,
            ),
        ]

    async def import_users(self, call: Call) -> UserImportResult:
        """Add or change up to 10,000 users. Bad items are listed, and the rest are stored.

        Repeating the call is safe. An older consent or registration never overrides a newer one.
        """
        given: _UndecodedImport = call.body
        now = time.time()
        as_of = past_time(given.as_of, now, "as_of") if given.as_of else now
        refusals: Refusals = {}
        by_app = await asyncio.to_thread(_decode_items, given.items, refusals)
        # Every app is checked before anything is written.
        apps = {named: self.app_of(call, named or given.app) for named in by_app}
        for named, records in by_app.items():
            app = apps[named]
            categories = await self._catalog.current(app)
            checker = RecordChecker(app, self.recipients, categories, as_of, now)
            for start in range(0, len(records), _USERS_PER_TRANSACTION):
                some = records[start : start + _USERS_PER_TRANSACTION]
                if checked := await asyncio.to_thread(_check_records, checker, some, refusals):
                    refusals |= await self._imports.write(app, checked, call.actor)
        rejected = [
            RejectedItem(index, error.field, str(error), error.code)
            for index, error in sorted(refusals.items())
        ]
        return UserImportResult(len(given.items), len(given.items) - len(rejected), rejected)

    async def list_users(self, call: Call) -> UserList:
        """List the users who have a profile or a device, in an arbitrary but fixed order."""
        members, cursor = await self._page(call, self.app_of(call))
        return UserList([ListedUser(m.user, *astuple(m.profile)) for m in members], cursor)

    async def export_users(self, call: Call) -> UserExportPage:
        """List users as the items of an import, with whole device tokens. Each call is audited."""
        app = self.app_of(call)
        members, cursor = await self._page(call, app)
        records = await self._exports.records(app, members, await self._catalog.current(app))
        return UserExportPage(records, cursor)

    async def _page(self, call: Call, app: str) -> tuple[list[AudienceMember], str | None]:
        """Return the members that the query asks for, and the next cursor if there may be more."""
        query = query_of(call, _UserQuery)
        audience, cursor = parse_filter(query.filter), query.cursor
        members: list[AudienceMember] = []
        for _ in range(_WINDOWS_PER_PAGE):
            if not (
                window := await self._audiences.window(app, audience, cursor, _USERS_PER_WINDOW)
            ):
                return members, None
            members, cursor = members + window.members, window.cursor
            if len(members) > query.limit:
                last = members[query.limit - 1].digest  # Users who share it stay on one page.
                return [member for member in members if member.digest <= last], str(last)
        return members, str(cursor)


def parse_filter(text: str) -> Audience:
    """Decode an audience from the JSON in a query. Raises `InvalidField`."""
    try:
        audience = decode_body(text.encode(errors="replace"), Audience)
    except Problem:
        raise InvalidField("filter", 'must be JSON, such as {"locale": "ko"}') from None
    except InvalidField as error:
        raise nested_under(error, "filter") from None
    assert isinstance(audience, Audience)
    audience.check("filter")
    return audience


def _decode_items(
    items: list[Raw], refusals: Refusals
) -> dict[str | None, list[tuple[int, UserRecord]]]:
    """Return the well-formed items with their indexes, by the app that each names."""
    by_app = defaultdict(list)
    for index, item in enumerate(items):
        try:
            record = _decoded(item)
            by_app[record.app].append((index, record))
        except ValidationError as error:
            refusals[index] = invalid_field(error)
        except (ValueError, RecursionError):
            refusals[index] = InvalidField("", "is not JSON in UTF-8")
    return by_app


def _decoded(item: Raw) -> UserRecord:
    try:
        return _decode_record(item)
    except ValidationError:  # The slower way also accepts a time without its seconds.
        record: UserRecord = json_documents.decode(bytes(item), UserRecord)
        return record


def _check_records(
    checker: RecordChecker, records: list[tuple[int, UserRecord]], refusals: Refusals
) -> list[CheckedUser]:
    checked = []
    for index, record in records:
        try:
            checked.append(checker.check(index, record))
        except InvalidField as error:
            refusals[index] = error
    return checked
