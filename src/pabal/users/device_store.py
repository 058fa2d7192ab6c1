"""Which push tokens belong to which user."""

from collections.abc import Collection, Sequence
from functools import partial
from hashlib import blake2b
from operator import itemgetter
from typing import Any

from msgspec import Struct
from sqlalchemy import Boolean, Connection, and_, bindparam, func, or_, select

from pabal.domain.events import TokenRetirement
from pabal.domain.messages import DeviceKind
from pabal.infra.sql.columns import digest, unescape
from pabal.infra.sql.database import Database, Workload
from pabal.users.tables import devices, doubts

AppUser = tuple[str, str]
DeviceToken = tuple[DeviceKind, str]

MAX_DEVICES = 100
"""For one user of one app. A push to the user becomes one delivery for each."""

_RETIREMENTS_PER_TRANSACTION = 100
IS_USABLE = devices.c.retired_at.is_(None) | devices.c.retired_scope.is_not(None)
NEWEST_FIRST = devices.c.registered_at.desc(), devices.c.id
_RANKED = select(
    *devices.c["app", "user_id", "kind", "token", "registered_at", "retired_scope"],
    func.row_number()
    .over(partition_by=devices.c.user_digest, order_by=NEWEST_FIRST)
    .label("recency"),
).where(IS_USABLE)
_DOUBT_BEFORE, _DOUBT_AFTER = 30.0, 5.0
"""Seconds by which other processes may have met a vendor's fault sooner, or later."""
_KEEP_DOUBTS = 30 * 86_400
NOT_RETIRED = dict.fromkeys(("retired_at", "retired_code", "retired_scope", "retirement_found_at"))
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
            .values(NOT_RETIRED)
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
