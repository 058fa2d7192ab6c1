"""How to reach a user other than by push, and which carrier serves a number."""

from collections.abc import Collection, Mapping
from functools import partial

from msgspec import Struct
from msgspec.structs import asdict
from sqlalchemy import ColumnElement, Connection, Table, select

from pabal.domain.messages import Carrier
from pabal.store.columns import digest, recipient_digest, unescape
from pabal.store.database import Database, Workload
from pabal.store.devices import AppUser
from pabal.store.tables import carriers, devices, erasures, users


class Profile(Struct, frozen=True, gc=False):
    phone: str | None = None
    email: str | None = None
    time_zone: str | None = None
    carrier: Carrier | None = None


class Users:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def put(self, app: str, user: str, profile: Profile) -> None:
        await self._database.change(
            self._database.backend.upsert(users)
            .values(user_digest=digest(app, user), app=app, user_id=user, **asdict(profile))
            .on_conflict_do_update(index_elements=users.primary_key, set_=asdict(profile))
        )

    async def profiles(self, wanted: Collection[AppUser]) -> dict[AppUser, Profile]:
        """Of those that have one."""
        digests = [digest(app, user) for app, user in wanted]
        rows = await self._database.look_up(users.c.user_digest, digests, list(users.c)[1:])
        return {(unescape(app), unescape(user)): Profile(*rest) for app, user, *rest in rows}

    async def tokens(self, app: str, user: str) -> list[str]:
        """Of all their devices, the retired ones too."""
        query = select(devices.c.token).where(*_theirs(devices, app, user))
        return await self._database.run(
            Workload.RECIPIENT_LOOKUPS, lambda connection: list(connection.scalars(query))
        )

    async def delete(self, app: str, user: str) -> None:
        """Their profile, their devices and the carrier learned for their number."""
        await self._database.run(Workload.CHANGES, partial(_delete, app, user))

    async def carriers(self, phones: Collection[str]) -> dict[str, Carrier]:
        """Of the numbers for which a receipt has named one."""
        by_id = {digest(phone): phone for phone in phones}
        rows = await self._database.look_up(carriers.c.id, list(by_id), list(carriers.c))
        return {by_id[key]: carrier for key, carrier in rows}

    async def learn_carriers(self, by_phone: Mapping[str, Carrier]) -> None:
        """A late receipt teaches nothing about someone who has been erased."""
        phones = {recipient_digest("phone", phone): phone for phone in by_phone}
        backend, key = self._database.backend, erasures.c.recipient_digest

        def replace(connection: Connection) -> None:
            erased = {row[0] for row in backend.select_among(connection, [key], key, list(phones))}
            rows = {digest(p): by_phone[p] for known, p in phones.items() if known not in erased}
            connection.execute(carriers.delete().where(carriers.c.id.in_(rows)))
            backend.insert_new(connection, carriers, rows.items())

        if phones:
            await self._database.run(Workload.FOLLOW_UP_WRITES, replace)


def _delete(app: str, user: str, connection: Connection) -> None:
    if phone := connection.scalar(select(users.c.phone).where(*_theirs(users, app, user))):
        connection.execute(carriers.delete().where(carriers.c.id == digest(phone)))
    for table in (users, devices):
        connection.execute(table.delete().where(*_theirs(table, app, user)))


def _theirs(table: Table, app: str, user: str) -> list[ColumnElement[bool]]:
    return [table.c.user_digest == digest(app, user), table.c.app == app, table.c.user_id == user]
