"""Reads an audience from the database, one window of users at a time.

Users are read in the order of their digests, which never change. A reader keeps only the last
digest, so it meets each user at most once, whoever is added or removed meanwhile. A window covers
a bounded number of rows however few of them match, so every query is short.
"""

import operator
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from msgspec import Struct
from sqlalchemy import Column, ColumnElement, Connection, and_, func, or_, select

from pabal.audiences.rules import AttributeCondition, AttributeRange, Audience
from pabal.infra.sql.backend import SqlBackend
from pabal.infra.sql.columns import unescape
from pabal.infra.sql.database import Database, Workload
from pabal.users.device_store import IS_USABLE
from pabal.users.rules import UserProfile, canonical_locale, stored_profile
from pabal.users.tables import devices, users

_TIME_LIMIT = 30.0
_OPERATORS = {"gt": operator.gt, "gte": operator.ge, "lt": operator.lt, "lte": operator.le}
_NO_PROFILE = UserProfile()
_DIGEST_THEN_USER = operator.itemgetter(1, 0)


class AudienceMember(Struct, frozen=True, gc=False):
    digest: int
    user: str
    profile: UserProfile


class AudienceWindow(NamedTuple):
    members: list[AudienceMember]
    """In the order of their digests. There may be none, even if later windows have some."""
    cursor: int
    """Where the next window begins."""


class AudienceStore:
    """Finds the users who have a profile or a device, and who meet a filter."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._backend = database.backend

    async def window(
        self, app: str, audience: Audience, cursor: int | None, size: int, *, profiles: bool = True
    ) -> AudienceWindow | None:
        """Return the members among about the next `size` users, or None if no user is left.

        Without `profiles`, each member's profile is left empty, which is several times as quick.
        """
        read = partial(self._window, app, audience, cursor, size, profiles)
        return await self._database.run(Workload.SLOW_READS, read, _TIME_LIMIT, by_key=True)

    def _window(
        self,
        app: str,
        audience: Audience,
        cursor: int | None,
        size: int,
        with_profiles: bool,
        connection: Connection,
    ) -> AudienceWindow | None:
        conditions = list(_profile_conditions(self._backend, audience))
        # A user with no profile is found by their devices, and meets no condition on a profile.
        reads_devices = bool(audience.platforms) or not conditions
        keys = [users.c.user_digest, *([devices.c.user_digest] if reads_devices else [])]
        if (end := _end_of_window(connection, keys, cursor, size)) is None:
            return None

        def rows(columns: list[Column[Any]], *where: ColumnElement[bool]) -> Sequence[Any]:
            table = columns[0].table
            key = table.c.user_digest
            query = select(*columns).where(*_after(key, cursor), key <= end, table.c.app == app)
            return self._backend.select_all(connection, query.where(*where))

        owners: dict[str, int] = {}
        if reads_devices:
            kinds = [devices.c.kind.in_(audience.platforms)] if audience.platforms else []
            owners = dict(rows(list(devices.c["user_id", "user_digest"]), IS_USABLE, *kinds))
        fields = UserProfile.__struct_fields__ if with_profiles else ()
        found = rows(list(users.c["user_id", "user_digest", *fields]), *conditions)
        digests = {row[0]: row[1] for row in found if not audience.platforms or row[0] in owners}
        if not conditions:
            digests |= owners
        profiles = {row[0]: stored_profile(*row[2:]) for row in found} if with_profiles else {}
        members = [
            AudienceMember(key, unescape(user), profiles.get(user, _NO_PROFILE))
            for user, key in sorted(digests.items(), key=_DIGEST_THEN_USER)
        ]
        return AudienceWindow(members, end)


def _end_of_window(
    connection: Connection, keys: list[Column[int]], cursor: int | None, size: int
) -> int | None:
    """Return the highest digest up to which no table has many more than `size` rows."""
    full: list[int] = []
    short: list[int] = []
    for key in keys:
        following = select(key).where(*_after(key, cursor)).order_by(key).limit(size).subquery()
        count, last = connection.execute(select(func.count(), func.max(following.c[0]))).one()
        if count:
            (full if count == size else short).append(last)
    return min(full) if full else max(short, default=None)


def _after(key: Column[int], cursor: int | None) -> list[ColumnElement[bool]]:
    return [] if cursor is None else [key > cursor]


def _profile_conditions(backend: SqlBackend, audience: Audience) -> Iterator[ColumnElement[bool]]:
    for name, condition in audience.attributes.items():
        yield _attribute_condition(backend, name, condition)
    if tags := [canonical_locale(tag) for tag in audience.locales]:
        # `en` also matches `en-GB`.
        lengths = sorted({len(tag) for tag in tags})
        starts = (func.substr(users.c.locale + "-", 1, length + 1) for length in lengths)
        yield or_(*(start.in_([f"{tag}-" for tag in tags]) for start in starts))


def _attribute_condition(
    backend: SqlBackend, name: str, condition: AttributeCondition
) -> ColumnElement[bool]:
    """Build one attribute's condition. A value of another type never meets it: "1" is not 1."""
    member = partial(backend.json_member, users.c.attributes, name)
    if isinstance(condition, AttributeRange):
        bounds = [(_OPERATORS[how], _comparable(at)) for how, at in condition.bounds().items()]
        return and_(*(compare(member(type(at)), at) for compare, at in bounds))
    values = list(map(_comparable, condition if isinstance(condition, list) else [condition]))
    by_type = {kind: [v for v in values if type(v) is kind] for kind in (bool, float, str)}
    return or_(*(member(kind).in_(some) for kind, some in by_type.items() if some))


def _comparable(value: float | str) -> float | str:
    return float(value) if type(value) is int else value
