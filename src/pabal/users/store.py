"""How to reach a user other than by push, and which carrier serves a number."""

from collections.abc import Collection, Mapping

from msgspec import Struct
from msgspec.structs import asdict
from sqlalchemy import ColumnElement, Connection, select

from pabal.consent.inherited_refusals import pass_on
from pabal.domain.messages import Carrier, Channel
from pabal.history.tables import erasures
from pabal.infra.sql.columns import digest, recipient_digest, unescape
from pabal.infra.sql.database import Database, Workload
from pabal.users.device_store import AppUser, delete_devices
from pabal.users.tables import carriers, devices, users


class UserProfile(Struct, frozen=True, gc=False):
    phone: str | None = None
    email: str | None = None
    time_zone: str | None = None
    carrier: Carrier | None = None

    def addresses(self) -> set[tuple[Channel, str]]:
        by_channel: dict[Channel, str | None] = {"sms": self.phone, "email": self.email}
        return {(channel, address) for channel, address in by_channel.items() if address}


class UserStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def put(self, app: str, user: str, profile: UserProfile) -> None:
        """Replaces the profile. The user's refusal of ads stays on an address that it loses."""
        backend = self._database.backend
        upsert = (
            backend.upsert(users)
            .values(user_digest=digest(app, user), app=app, user_id=user, **asdict(profile))
            .on_conflict_do_update(index_elements=users.primary_key, set_=asdict(profile))
        )

        def put(connection: Connection) -> None:
            lost = _locked_profile(app, user, connection).addresses() - profile.addresses()
            pass_on(backend, connection, app, user, lost)
            connection.execute(upsert)

        await self._database.run(Workload.CHANGES, put)

    async def profiles(self, wanted: Collection[AppUser]) -> dict[AppUser, UserProfile]:
        """Of those that have one."""
        digests = [digest(app, user) for app, user in wanted]
        rows = await self._database.look_up(users.c.user_digest, digests, list(users.c)[1:])
        return {(unescape(app), unescape(user)): UserProfile(*rest) for app, user, *rest in rows}

    async def delete(self, app: str, user: str) -> None:
        """Deletes their profile, their devices and the carrier learned for their number.

        Their refusal of ads stays on the addresses.
        """
        backend = self._database.backend

        def delete(connection: Connection) -> None:
            profile = _locked_profile(app, user, connection)
            pass_on(backend, connection, app, user, profile.addresses())
            if profile.phone:
                connection.execute(carriers.delete().where(carriers.c.id == digest(profile.phone)))
            connection.execute(users.delete().where(*_theirs(app, user)))
            theirs = devices.c.user_digest == digest(app, user)
            delete_devices(backend, connection, app, user, theirs)

        await self._database.run(Workload.CHANGES, delete)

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


def _locked_profile(app: str, user: str, connection: Connection) -> UserProfile:
    """Returns the user's addresses, and keeps other writers from changing them meanwhile."""
    query = select(users.c.phone, users.c.email).where(*_theirs(app, user)).with_for_update()
    return UserProfile(*connection.execute(query).first() or ())


def _theirs(app: str, user: str) -> list[ColumnElement[bool]]:
    return [users.c.user_digest == digest(app, user), users.c.app == app, users.c.user_id == user]
