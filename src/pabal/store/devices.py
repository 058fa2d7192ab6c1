"""Which push tokens belong to which user."""

from collections.abc import Collection, Sequence
from functools import partial
from hashlib import blake2b
from operator import itemgetter
from typing import Any

from msgspec import Struct
from sqlalchemy import Boolean, Connection, Update, and_, bindparam, or_

from pabal.domain.events import Retirement
from pabal.domain.messages import DeviceKind
from pabal.store.columns import digest, unescape
from pabal.store.database import Database, Workload
from pabal.store.tables import devices

AppUser = tuple[str, str]

_RETIREMENTS_PER_TRANSACTION = 100
_LOOKED_UP = devices.c[
    "app", "user_id", "kind", "token", "registered_at", "retired_at", "retired_scope"
]
_UNLESS_PARDONED = devices.update().where(
    devices.c.id == bindparam("device"),
    devices.c.pardoned_at.is_(None) | (devices.c.pardoned_at < bindparam("found_at")),
)
_PARDON = _UNLESS_PARDONED.values(
    pardoned_at=bindparam("found_at"), retired_at=None, retired_code=None, retired_scope=None
)
_RETIRE = (
    _UNLESS_PARDONED.where(devices.c.registered_at <= bindparam("dead_at"))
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
    )
)


class Device(Struct, frozen=True, gc=False):
    kind: DeviceKind
    token: str
    registered_at: float
    retired_scope: str | None = None
    """If set, providers of this scope found the token dead."""


class Devices:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def register(self, app: str, user: str, kind: DeviceKind, token: str, now: float) -> None:
        """Gives the token to this user, taking it from any other of the app, and revives it."""
        registration = {
            "user_digest": digest(app, user),
            "user_id": user,
            "registered_at": now,
            "retired_at": None,
            "retired_code": None,
            "retired_scope": None,
        }
        await self._database.change(
            self._database.backend.upsert(devices)
            .values(id=device_id(app, kind, token), app=app, kind=kind, token=token)
            .values(registration)
            .on_conflict_do_update(index_elements=[devices.c.id], set_=registration)
        )

    async def remove(self, app: str, user: str, kind: DeviceKind, token: str) -> bool:
        """Forgets the token if it is this user's, and says whether it was."""
        theirs = (devices.c.id == device_id(app, kind, token)) & (devices.c.user_id == user)
        return await self._database.change(devices.delete().where(theirs)) > 0

    async def of_users(self, users: Collection[AppUser]) -> dict[AppUser, list[Device]]:
        """A list for every user asked for, by kind and token, without those retired outright."""
        found: dict[AppUser, list[Device]] = {user: [] for user in users}
        digests = [digest(app, user) for app, user in found]
        rows = await self._database.look_up(devices.c.user_digest, digests, list(_LOOKED_UP))
        for app, user, kind, token, registered_at, retired_at, scope in sorted(
            rows, key=itemgetter(2, 3)
        ):
            # The row's own user decides, since two users can share a digest.
            theirs = found.get((unescape(app), unescape(user)))
            if theirs is not None and (retired_at is None or scope is not None):
                theirs.append(
                    Device(kind, unescape(token), registered_at, scope and unescape(scope))
                )
        return found

    async def retire(self, retirements: Sequence[Retirement]) -> None:
        """Marks tokens as dead, unless registered since. After a failure, repeat the whole call."""
        # Sorted, since writers that all take their locks in key order cannot deadlock.
        for change, withdrawn in (_RETIRE, False), (_PARDON, True):
            rows = [_parameters_of(each) for each in retirements if each.withdrawn == withdrawn]
            rows.sort(key=itemgetter("device"))
            for start in range(0, len(rows), _RETIREMENTS_PER_TRANSACTION):
                some = rows[start : start + _RETIREMENTS_PER_TRANSACTION]
                await self._database.run(Workload.CHANGES, partial(_apply, change, some))


def _apply(change: Update, rows: list[dict[str, Any]], connection: Connection) -> None:
    connection.execute(change, rows)


def _parameters_of(retirement: Retirement) -> dict[str, Any]:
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
