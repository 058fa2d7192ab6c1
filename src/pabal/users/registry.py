"""Changes to users' devices and profiles.

Any of these changes can take an address away from a user. Each reports that to an `AddressesLost`
hook, inside its own transaction, so that the user's refusal of advertisements stays on the address.
"""

from collections.abc import Callable, Collection, Mapping
from typing import Any

from sqlalchemy import ColumnElement, Connection, bindparam, select

from pabal.audit.rules import Actor
from pabal.domain.messages import DeviceKind
from pabal.infra.sql.backend import SqlBackend
from pabal.infra.sql.columns import digest, user_digest
from pabal.infra.sql.database import Database, Workload
from pabal.users.contact_audit import audit_contact_change
from pabal.users.device_store import (
    IS_USABLE,
    MAX_DEVICES,
    NEWEST_FIRST,
    NOT_RETIRED,
    DeviceStore,
    DeviceToken,
    device_id,
)
from pabal.users.lost_addresses import AddressesLost, recording_losses
from pabal.users.rules import UserProfile, stored_profile
from pabal.users.store import UserStore
from pabal.users.tables import carriers, devices, lost_addresses, users

_EVICTIONS_AT_ONCE = 5000
_OF_USER = (
    devices.c.user_digest == bindparam("digest"),
    devices.c.app == bindparam("in_app"),
    devices.c.user_id == bindparam("user"),
)
_OWNER = select(devices.c.user_id).where(devices.c.id == bindparam("device")).with_for_update()
_SURPLUS = (
    select(devices.c.id)
    .where(*_OF_USER)
    .order_by(IS_USABLE.desc(), *NEWEST_FIRST)
    .offset(MAX_DEVICES)
    .limit(_EVICTIONS_AT_ONCE)
)


class DeviceRegistry(DeviceStore):
    """A `DeviceStore` that can also register and remove devices."""

    def __init__(self, database: Database, on_addresses_lost: AddressesLost) -> None:
        super().__init__(database)
        self._on_addresses_lost = recording_losses(on_addresses_lost)

    async def register(
        self,
        app: str,
        user: str,
        kind: DeviceKind,
        token: str,
        now: float,
        provider: str | None = None,
    ) -> None:
        """Gives the token to this user, taking it from any other of the app, and revives it.

        Past `MAX_DEVICES`, the user loses dead tokens first, then the least recently registered.
        Without `provider`, a known device keeps the one that it had.
        """
        backend, key = self._database.backend, device_id(app, kind, token)
        registration = {
            "user_digest": user_digest(app, user),
            "user_id": user,
            "registered_at": now,
            "token": token,  # A subscription's keys may have changed.
            **({"provider": provider} if provider else {}),
            **NOT_RETIRED,
        }
        upsert = (
            backend.upsert(devices)
            .values(id=key, app=app, kind=kind)
            .values(registration)
            .on_conflict_do_update(index_elements=[devices.c.id], set_=registration)
        )

        def register(connection: Connection) -> None:
            previous = connection.scalar(_OWNER, {"device": key})
            if previous not in (None, user):
                self._on_addresses_lost(backend, connection, app, previous, [("push", token)])
            connection.execute(upsert)
            evict_surplus(backend, connection, app, user, self._on_addresses_lost)

        await self._database.run(Workload.CHANGES, register)

    async def remove(self, app: str, user: str, kind: DeviceKind, token: str) -> bool:
        """Remove the token if it is this user's, and return whether it was."""
        return await self.remove_many(app, user, [(kind, token)]) > 0

    async def remove_many(self, app: str, user: str, tokens: Collection[DeviceToken]) -> int:
        """Forgets those of the tokens that are this user's, and counts them."""
        backend = self._database.backend
        which = devices.c.id.in_([device_id(app, kind, token) for kind, token in tokens])
        return await self._database.run(
            Workload.CHANGES,
            lambda c: _delete_devices(backend, c, app, user, which, self._on_addresses_lost),
        )

    async def tokens(self, app: str, user: str) -> list[DeviceToken]:
        """Returns up to `MAX_DEVICES` of the user's tokens, retired or not."""
        query = select(devices.c.kind, devices.c.token).where(*_OF_USER).limit(MAX_DEVICES)
        whose = {"digest": user_digest(app, user), "in_app": app, "user": user}
        rows = await self._database.run(
            Workload.RECIPIENT_LOOKUPS, lambda c: c.execute(query, whose).all()
        )
        return [(kind, token) for kind, token in rows]


class UserRegistry(UserStore):
    """A `UserStore` that can also change and delete profiles."""

    def __init__(self, database: Database, on_addresses_lost: AddressesLost) -> None:
        super().__init__(database)
        self._on_addresses_lost = recording_losses(on_addresses_lost)

    async def put(
        self, app: str, user: str, profile: UserProfile, by: Actor | None = None
    ) -> UserProfile:
        """Replace the whole profile, creating it if need be."""
        return await self._write(app, user, lambda _: profile, by)

    async def update(
        self, app: str, user: str, changes: Mapping[str, Any], by: Actor | None = None
    ) -> UserProfile:
        """Set these fields of a profile, creating it if need be, and return the whole profile."""
        return await self._write(app, user, lambda old: old.changed(changes), by)

    async def _write(
        self, app: str, user: str, change: Callable[[UserProfile], UserProfile], by: Actor | None
    ) -> UserProfile:
        """Apply a change to the locked profile.

        The user's refusal of ads stays on an address that it loses. A change of phone number or
        email address is audited under the name of `by`.
        """
        backend = self._database.backend
        # The upsert changes nothing, but locks the row whether or not it existed.
        lock = (
            backend.upsert(users)
            .values(user_digest=user_digest(app, user), app=app, user_id=user)
            .on_conflict_do_update(index_elements=users.primary_key, set_={"user_id": user})
            .returning(*users.c[UserProfile.__struct_fields__])
        )

        def write(connection: Connection) -> UserProfile:
            old = stored_profile(*connection.execute(lock).one())
            new = change(old)
            values = dict(zip(UserProfile.__struct_fields__, new.stored(), strict=True))
            connection.execute(users.update().where(*_theirs(app, user)).values(values))
            if by:
                audit_contact_change(connection, by, app, user, old, new)
            lost = old.addresses() - new.addresses()
            self._on_addresses_lost(backend, connection, app, user, lost)
            return new

        return await self._database.run(Workload.CHANGES, write)

    async def delete(self, app: str, user: str) -> None:
        """Delete a user's profile, devices, lost addresses and learned carrier."""
        backend = self._database.backend

        def delete(connection: Connection) -> None:
            profile = _locked_profile(app, user, connection)
            self._on_addresses_lost(backend, connection, app, user, profile.addresses())
            if profile.phone:
                connection.execute(carriers.delete().where(carriers.c.id == digest(profile.phone)))
            connection.execute(users.delete().where(*_theirs(app, user)))
            owner = user_digest(app, user)
            theirs = devices.c.user_digest == owner
            _delete_devices(backend, connection, app, user, theirs, self._on_addresses_lost)
            connection.execute(lost_addresses.delete().where(lost_addresses.c.user_digest == owner))

        await self._database.run(Workload.CHANGES, delete)


def evict_surplus(
    backend: SqlBackend, connection: Connection, app: str, user: str, on_lost: AddressesLost
) -> None:
    """Delete a user's devices past `MAX_DEVICES`: dead ones first, then the oldest."""
    whose = {"digest": user_digest(app, user), "in_app": app, "user": user}
    if surplus := connection.scalars(_SURPLUS, whose).all():
        # Skipping those that are being registered again also rules out a deadlock.
        free = select(devices.c.id).where(devices.c.id.in_(surplus))
        which = devices.c.id.in_(free.with_for_update(skip_locked=True))
        _delete_devices(backend, connection, app, user, which, on_lost)


def _delete_devices(
    backend: SqlBackend,
    connection: Connection,
    app: str,
    user: str,
    which: ColumnElement[bool],
    on_lost: AddressesLost,
) -> int:
    """Delete the user's devices that meet the condition, report their tokens, and count them."""
    theirs = devices.delete().where(which, devices.c.app == app, devices.c.user_id == user)
    tokens = connection.scalars(theirs.returning(devices.c.token)).all()
    on_lost(backend, connection, app, user, [("push", token) for token in tokens])
    return len(tokens)


def _locked_profile(app: str, user: str, connection: Connection) -> UserProfile:
    """Returns the user's addresses, and keeps other writers from changing them meanwhile."""
    query = select(users.c.phone, users.c.email).where(*_theirs(app, user)).with_for_update()
    return UserProfile(*connection.execute(query).first() or ())


def _theirs(app: str, user: str) -> list[ColumnElement[bool]]:
    return [
        users.c.user_digest == user_digest(app, user),
        users.c.app == app,
        users.c.user_id == user,
    ]
