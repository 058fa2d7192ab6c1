"""Which push tokens belong to which user."""

from collections.abc import Collection, Sequence
from functools import partial
from hashlib import blake2b
from operator import itemgetter
from typing import Any

from msgspec import Struct
from sqlalchemy import Boolean, ColumnElement, Connection, and_, bindparam, func, or_, select

from pabal.consent.inherited_refusals import pass_on
from pabal.domain.events import TokenRetirement
from pabal.domain.messages import DeviceKind
from pabal.infra.sql.backend import SqlBackend
from pabal.infra.sql.columns import digest, unescape
from pabal.infra.sql.database import Database, Workload
from pabal.users.tables import devices, doubts

AppUser = tuple[str, str]
DeviceToken = tuple[DeviceKind, str]

MAX_DEVICES = 100
"""For one user of one app. A push to the user becomes one delivery for each."""

_EVICTIONS_AT_ONCE = 5000
_RETIREMENTS_PER_TRANSACTION = 100
_IS_USABLE = devices.c.retired_at.is_(None) | devices.c.retired_scope.is_not(None)
_NEWEST_FIRST = devices.c.registered_at.desc(), devices.c.id
_OF_USER = (
    devices.c.user_digest == bindparam("digest"),
    devices.c.app == bindparam("in_app"),
    devices.c.user_id == bindparam("user"),
)
_OWNER = select(devices.c.user_id).where(devices.c.id == bindparam("device")).with_for_update()
_SURPLUS = (
    select(devices.c.id)
    .where(*_OF_USER)
    .order_by(_IS_USABLE.desc(), *_NEWEST_FIRST)
    .offset(MAX_DEVICES)
    .limit(_EVICTIONS_AT_ONCE)
)
_RANKED = select(
    *devices.c["app", "user_id", "kind", "token", "registered_at", "retired_scope"],
    func.row_number()
    .over(partition_by=devices.c.user_digest, order_by=_NEWEST_FIRST)
    .label("recency"),
).where(_IS_USABLE)
_DOUBT_BEFORE, _DOUBT_AFTER = 30.0, 5.0
"""Seconds by which other processes may have met a vendor's fault sooner, or later."""
_KEEP_DOUBTS = 30 * 86_400
_NOT_RETIRED = dict.fromkeys(("retired_at", "retired_code", "retired_scope", "retirement_found_at"))
_RETIRE = (
    devices.update()
    .where(devices.c.id == bindparam("device"), devices.c.registered_at <= bindparam("dead_at"))
    .where(
        or_(
            devices.c.retired_at.is_(None),
            # Only a scoped retirement gives way: to an outright one, or to a later one.
            and_(
                devices.c.retired_scope.is_not(None),
                bindparam("outright", type_=Boolean)
                | (devices.c.retired_at < bindparam("dead_at")),
            ),
        )
    )
    .values(
        retired_at=bindparam("dead_at"),
        retired_code=bindparam("code"),
        retired_scope=bindparam("scope"),
        retirement_found_at=bindparam("found_at"),
    )
)


class RegisteredDevice(Struct, frozen=True, gc=False):
    kind: DeviceKind
    token: str
    registered_at: float
    retired_scope: str | None = None
    """If set, providers of this scope found the token dead."""


class DeviceStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def register(self, app: str, user: str, kind: DeviceKind, token: str, now: float) -> None:
        """Gives the token to this user, taking it from any other of the app, and revives it.

        Past `MAX_DEVICES`, the user loses dead tokens first, then the least recently registered.
        """
        backend, key = self._database.backend, device_id(app, kind, token)
        registration = {
            "user_digest": digest(app, user),
            "user_id": user,
            "registered_at": now,
            **_NOT_RETIRED,
        }
        upsert = (
            backend.upsert(devices)
            .values(id=key, app=app, kind=kind, token=token)
            .values(registration)
            .on_conflict_do_update(index_elements=[devices.c.id], set_=registration)
        )
        whose = {"digest": digest(app, user), "in_app": app, "user": user}

        def register(connection: Connection) -> None:
            previous = connection.scalar(_OWNER, {"device": key})
            if previous not in (None, user):
                pass_on(backend, connection, app, previous, [("push", token)])
            connection.execute(upsert)
            if surplus := connection.scalars(_SURPLUS, whose).all():
                # Skipping those that are being registered again also rules out a deadlock.
                free = select(devices.c.id).where(devices.c.id.in_(surplus))
                which = devices.c.id.in_(free.with_for_update(skip_locked=True))
                delete_devices(backend, connection, app, user, which)

        await self._database.run(Workload.CHANGES, register)

    async def remove(self, app: str, user: str, kind: DeviceKind, token: str) -> bool:
        """Forgets the token if it is this user's, and says whether it was."""
        return await self.remove_many(app, user, [(kind, token)]) > 0

    async def remove_many(self, app: str, user: str, tokens: Collection[DeviceToken]) -> int:
        """Forgets those of the tokens that are this user's, and counts them."""
        backend = self._database.backend
        which = devices.c.id.in_([device_id(app, kind, token) for kind, token in tokens])
        return await self._database.run(
            Workload.CHANGES, lambda c: delete_devices(backend, c, app, user, which)
        )

    async def tokens(self, app: str, user: str) -> list[DeviceToken]:
        """Returns up to `MAX_DEVICES` of the user's tokens, retired or not."""
        query = select(devices.c.kind, devices.c.token).where(*_OF_USER).limit(MAX_DEVICES)
        whose = {"digest": digest(app, user), "in_app": app, "user": user}
        rows = await self._database.run(
            Workload.RECIPIENT_LOOKUPS, lambda c: c.execute(query, whose).all()
        )
        return [(kind, token) for kind, token in rows]

    async def of_users(self, users: Collection[AppUser]) -> dict[AppUser, list[RegisteredDevice]]:
        """Returns a list for every user asked for, by kind and token.

        It has the newest `MAX_DEVICES` that are not retired outright, however many are stored.
        """
        found: dict[AppUser, list[RegisteredDevice]] = {user: [] for user in users}
        if not found:
            return found
        backend = self._database.backend
        wanted = backend.one_of(devices.c.user_digest, [digest(app, user) for app, user in found])
        ranked = _RANKED.where(wanted).subquery()
        query = select(*list(ranked.c)[:-1]).where(ranked.c.recency <= MAX_DEVICES)
        rows = await self._database.run(
            Workload.RECIPIENT_LOOKUPS, lambda connection: backend.select_all(connection, query)
        )
        for app, user, kind, token, registered_at, scope in sorted(rows, key=itemgetter(2, 3)):
            # The row's own user decides, since two users can share a digest.
            theirs = found.get((unescape(app), unescape(user)))
            if theirs is not None:
                theirs.append(
                    RegisteredDevice(
                        kind, unescape(token), registered_at, scope and unescape(scope)
                    )
                )
        return found

    async def retire(self, retirements: Sequence[TokenRetirement]) -> None:
        """Marks tokens as dead, unless registered since or in doubt. After a failure, repeat it."""
        run = partial(self._database.run, Workload.CHANGES)
        # Sorted, since writers that all take their locks in key order cannot deadlock.
        believed = (each for each in retirements if each.doubted_since is None)
        rows = sorted(map(_parameters_of, believed), key=itemgetter("device"))
        for start in range(0, len(rows), _RETIREMENTS_PER_TRANSACTION):
            await run(partial(_retire, rows[start : start + _RETIREMENTS_PER_TRANSACTION]))
        if len(rows) < len(retirements):
            await run(partial(self._note_doubts, retirements))
        # After the commits, so that of two processes with a half each, the later sees both.
        if found := [each.found_at for each in retirements]:
            await run(partial(_revive_doubted, min(found), max(found)))

    def _note_doubts(self, retirements: Sequence[TokenRetirement], connection: Connection) -> None:
        spans = {
            (each.app, each.kind, each.doubted_since - _DOUBT_BEFORE): each.found_at + _DOUBT_AFTER
            for each in sorted(retirements, key=lambda each: each.found_at)
            if each.doubted_since is not None
        }
        for (app, kind, since), until in sorted(spans.items()):
            end = {"until": until, "keep_until": until + _KEEP_DOUBTS}
            connection.execute(
                self._database.backend.upsert(doubts)
                .values(app=app, kind=kind, since=since, **end)
                .on_conflict_do_update(
                    index_elements=list(doubts.primary_key), set_=end, where=doubts.c.until < until
                )
            )


def delete_devices(
    backend: SqlBackend, connection: Connection, app: str, user: str, which: ColumnElement[bool]
) -> int:
    """Deletes the user's devices that meet the condition, and counts them. A refusal stays."""
    theirs = devices.delete().where(which, devices.c.app == app, devices.c.user_id == user)
    tokens = connection.scalars(theirs.returning(devices.c.token)).all()
    pass_on(backend, connection, app, user, [("push", token) for token in tokens])
    return len(tokens)


def _retire(rows: list[dict[str, Any]], connection: Connection) -> None:
    connection.execute(_RETIRE, rows)


def _revive_doubted(first: float, last: float, connection: Connection) -> None:
    """Within every doubt that overlaps these times."""
    overlapping = select(doubts).where(doubts.c.since <= last, doubts.c.until >= first)
    for doubt in connection.execute(overlapping).all():
        connection.execute(
            devices.update()
            .where(devices.c.app == doubt.app, devices.c.kind == doubt.kind)
            .where(devices.c.retirement_found_at.between(doubt.since, doubt.until))
            .values(_NOT_RETIRED)
        )


def _parameters_of(retirement: TokenRetirement) -> dict[str, Any]:
    return {
        "device": device_id(retirement.app, retirement.kind, retirement.token),
        "dead_at": retirement.dead_at,
        "found_at": retirement.found_at,
        "code": retirement.code,
        "scope": retirement.scope,
        "outright": retirement.scope is None,
    }


# This digest is stored: changing how it is made needs a migration.
def device_id(app: str, kind: str, token: str) -> bytes:
    return blake2b(f"{len(app)} {app} {kind} {token}".encode(), digest_size=20).digest()
