"""/v1/consents: who has agreed to advertisements."""

import re
import time
from datetime import datetime
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import asdict
from starlette.routing import Route

from pabal.channels.recipients import Party, RecipientParser, named_recipient
from pabal.channels.registry import CHANNELS
from pabal.consent.feed import FeedEntry
from pabal.consent.rules import (
    AD_CHANNELS,
    AdChannel,
    ConsentLevel,
    ConsentStatement,
    ConsentSubject,
)
from pabal.consent.store import ConsentStore, digest_of
from pabal.consent.tables import subject_of
from pabal.consent.unsubscribe_page import UnsubscribePage
from pabal.domain.ids import CLOCK_SKEW
from pabal.domain.messages import DEFAULT_APP, InvalidField, RecipientKind
from pabal.domain.subscriptions import split_endpoint
from pabal.framework.http.endpoints import Call, Endpoint, query_of
from pabal.framework.http.route_group import RouteGroup
from pabal.framework.wiring import Wiring
from pabal.infra.field_errors import nested_under
from pabal.infra.request_fields import Label, RequestBody, parameter, typed_as
from pabal.infra.times import utc_datetime
from pabal.users.api import APP_QUERY

MAX_IMPORTED = 10_000

_When = Annotated[datetime, Meta(tz=True, description="When the recipient said so.")]
_Source = Annotated[Label, Meta(description="Where they said so, such as `signup-form`.")]
_WHOSE = {
    **dict.fromkeys(Party.__struct_fields__, "The recipient. Give exactly one of these."),
    **APP_QUERY,
}

_is_cursor = re.compile(r"[0-9]{1,18}").fullmatch


class ConsentRequest(RequestBody, frozen=True, kw_only=True):
    """Without `at`, it is said now."""

    to: Party
    channel: AdChannel
    ads: bool
    night: Annotated[bool, Meta(description="Also from 21:00 to 08:00.")] = False
    source: _Source | None = None
    at: _When | None = None
    app: Label = DEFAULT_APP


class ImportRequest(RequestBody, frozen=True):
    """Each item needs its `at`, so that an old list cannot undo a later refusal."""

    items: Annotated[list[ConsentRequest], Meta(min_length=1, max_length=MAX_IMPORTED)]


class Imported(Struct):
    received: int
    applied: Annotated[int, Meta(description="Now in force. The rest were older, or repeats.")]


class ConsentView(Struct):
    channel: AdChannel
    ads: bool
    night: bool
    at: datetime
    source: str


class ChangeView(ConsentView):
    recorded_by: Annotated[str | None, Meta(description="The API key's name.")]
    recorded_at: datetime


class Consents(Struct):
    items: list[ConsentView]


class Changes(Struct):
    items: list[ChangeView]


class FeedQuery(RequestBody, frozen=True):
    cursor: str = "0"
    limit: Annotated[int, Meta(ge=1, le=1000)] = 100


_FEED_QUERY = typed_as(
    FeedQuery,
    {
        "cursor": "The `next` of the page before. Without it, the feed starts at its beginning.",
        "limit": "1 to 1,000; 100 by default.",
    },
)


class FeedItem(Struct):
    """`app`, `channel` and `to` are null if only a digest of the recipient is known."""

    cursor: Annotated[str, Meta(description="Unique. Give it to read on after this change.")]
    app: str | None
    channel: AdChannel | None
    to: Annotated[dict[str, str] | None, Meta(description="A device token is masked.")]
    ads: bool
    night: bool
    at: datetime
    source: str
    recorded_by: Annotated[str | None, Meta(description="The API key's name.")]
    recorded_at: datetime


class FeedPage(Struct):
    """Oldest first. No items means that there is nothing new yet."""

    items: list[FeedItem]
    next: Annotated[str, Meta(description="The cursor for the next call, now or later.")]


class ConsentRoutes(RouteGroup):
    def __init__(self, wiring: Wiring) -> None:
        super().__init__(wiring)
        self._consents = ConsentStore(self.database)

    def endpoints(self) -> list[Endpoint]:
        path, many, changes = "/v1/consents", "/v1/consents/import", "/v1/consents/changes"
        feed = "/v1/consents/feed"
        return [
            Endpoint("GET", feed, self.get_feed, "users", 200, None, FeedPage, query=_FEED_QUERY),
            Endpoint("PUT", path, self.put_consent, "users", 200, ConsentRequest, ConsentView),
            Endpoint("GET", path, self.get_consents, "users", 200, None, Consents, query=_WHOSE),
            Endpoint("POST", many, self.import_consents, "users", 200, ImportRequest, Imported),
            Endpoint("GET", changes, self.get_changes, "users", 200, None, Changes, query=_WHOSE),
        ]

    def open_routes(self) -> list[Route]:
        return [UnsubscribePage(self.database, self.settings).route()]

    async def put_consent(self, call: Call) -> ConsentView:
        """Record a consent or a refusal. The answer is what is now in force, which may be later."""
        given: ConsentRequest = call.body
        consents, by = self._consents, call.key.name
        subject, statement = self._parse(call, given, "api")
        if given.at is None:
            await consents.record_now(subject, statement.answer, statement.source, by)
        else:
            await consents.record([(subject, statement)], by)
        key = digest_of(subject)
        return _view(given.channel, (await consents.in_force([key])).get(key, statement))

    async def import_consents(self, call: Call) -> Imported:
        """Record up to 10,000, all or none. An older one never overrides a newer."""
        statements: list[tuple[ConsentSubject, ConsentStatement]] = []
        try:
            for item in call.body.items:
                if item.at is None:
                    raise InvalidField("at", "is required in an import")
                statements.append(self._parse(call, item, "import"))
        except InvalidField as error:
            raise nested_under(error, f"items[{len(statements)}]") from None
        return Imported(len(statements), await self._consents.record(statements, call.key.name))

    async def get_consents(self, call: Call) -> Consents:
        """What is in force on this very user or address, for each channel that has an answer."""
        subjects = self._queried_subjects(call)
        found = await self._consents.in_force(subjects)
        return Consents([_view(subjects[each], found[each]) for each in subjects if each in found])

    async def get_changes(self, call: Call) -> Changes:
        """All that was ever recorded on this very user or address, newest first."""
        views = [
            ChangeView(
                **asdict(_view(channel, statement)), recorded_by=by, recorded_at=utc_datetime(at)
            )
            for subject, channel in self._queried_subjects(call).items()
            for statement, by, at in await self._consents.changes(subject)
        ]
        return Changes(sorted(views, key=lambda view: view.at, reverse=True))

    async def get_feed(self, call: Call) -> FeedPage:
        """Every change of consent in the key's apps, oldest first. Poll it to learn of refusals."""
        query = query_of(call, FeedQuery)
        if not _is_cursor(query.cursor):
            raise InvalidField("cursor", "is not the `next` of an earlier page")
        entries = await self._consents.feed(int(query.cursor), query.limit, call.key.apps)
        items = list(map(_feed_item, entries))
        return FeedPage(items, items[-1].cursor if items else query.cursor)

    def _parse(
        self, call: Call, given: ConsentRequest, usual_source: str
    ) -> tuple[ConsentSubject, ConsentStatement]:
        self.app_of(call, given.app)
        subject = addressed_subject(self.recipients, given.app, given.channel, given.to)
        now = time.time()
        at = past_time(given.at, now) if given.at else now
        answer = ConsentLevel.of(given.ads, given.night)
        return subject, ConsentStatement(answer, at, given.source or usual_source)

    def _queried_subjects(self, call: Call) -> dict[int, AdChannel]:
        query = call.request.query_params
        app = self.app_of(call)
        named = {kind: query[kind] for kind in Party.__struct_fields__ if kind in query}
        if "user" in named:
            parameter(named["user"], "user")
        kind, to = named_recipient(Party(**named))
        if not (kind == "webpush" and split_endpoint(to)):  # A URL should not hold its keys.
            to = self.recipients.address(kind, to)
        return {subject_of(app, c, to, is_user=kind == "user"): c for c in _channels_of(kind)}


def addressed_subject(
    recipients: RecipientParser, app: str, channel: AdChannel, given: Party
) -> ConsentSubject:
    """Return whose consent a request's `to` names, or raise `InvalidField`."""
    try:
        kind, to = recipients.party(given)
        if channel not in _channels_of(kind):
            raise InvalidField(kind, f"cannot be reached by {channel}")
    except InvalidField as error:
        raise nested_under(error, "to") from None
    return ConsentSubject(app, channel, kind, to)


def past_time(given: datetime, now: float, field: str = "at") -> float:
    """Return a time that must have passed, as a Unix time, or raise `InvalidField`."""
    if not 0 <= (at := given.timestamp()) <= now + CLOCK_SKEW:
        raise InvalidField(field, "must be in the past, and not before 1970")
    return min(at, now)  # Dated ahead, it would outrank a change that comes after it.


def _channels_of(kind: RecipientKind) -> list[AdChannel]:
    return [channel for channel in AD_CHANNELS if CHANNELS[channel].is_addressed_by(kind)]


def _view(channel: AdChannel, statement: ConsentStatement) -> ConsentView:
    return ConsentView(
        channel, statement.ads, statement.night, utc_datetime(statement.at), statement.source
    )


def _feed_item(entry: FeedEntry) -> FeedItem:
    whose, statement = entry.whose, entry.consent
    return FeedItem(
        cursor=str(entry.position),
        app=whose.app if whose else None,
        channel=whose.channel if whose else None,
        to={whose.kind: whose.to} if whose else None,
        ads=statement.ads,
        night=statement.night,
        at=utc_datetime(statement.at),
        source=statement.source,
        recorded_by=entry.recorded_by,
        recorded_at=utc_datetime(entry.recorded_at),
    )
