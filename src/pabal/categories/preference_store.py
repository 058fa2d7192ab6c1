"""Stores which categories each user wants on which channels."""

from collections.abc import Collection, Sequence

from msgspec.json import decode
from sqlalchemy import Connection

from pabal.categories.recipients import users_reached
from pabal.categories.rules import Choices
from pabal.categories.tables import preferences
from pabal.domain.messages import Delivery
from pabal.infra.sql.columns import as_json, unescape, user_digest
from pabal.infra.sql.database import Database, Workload
from pabal.users.device_store import AppUser


class PreferenceStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def put(self, app: str, user: str, choices: Choices) -> None:
        """Replace all of a user's preferences."""
        stored = {"choices": as_json(choices)}
        await self._database.change(
            self._database.backend.upsert(preferences)
            .values(user_digest=user_digest(app, user), app=app, user_id=user, **stored)
            .on_conflict_do_update(index_elements=preferences.primary_key, set_=stored)
        )

    async def get(self, app: str, user: str) -> Choices:
        return (await self.of_users([(app, user)])).get((app, user), {})

    async def of_users(self, users: Collection[AppUser]) -> dict[AppUser, Choices]:
        """Return the preferences of those users who have any."""
        return await self._database.run(
            Workload.RECIPIENT_LOOKUPS, lambda connection: self._read(users, connection)
        )

    async def of_recipients(
        self, deliveries: Sequence[Delivery], *, is_urgent: bool
    ) -> list[list[Choices]]:
        """Return, for each delivery, the preferences of every user whom it reaches."""

        def read(connection: Connection) -> list[list[Choices]]:
            users = users_reached(self._database.backend, connection, deliveries)
            reached = [
                [(delivery.message.app, user) for user in its_users]
                for delivery, its_users in zip(deliveries, users, strict=True)
            ]
            found = self._read({user for some in reached for user in some}, connection)
            return [[found[user] for user in some if user in found] for some in reached]

        workload = Workload.RECIPIENT_LOOKUPS if is_urgent else Workload.FOLLOW_UP_READS
        return await self._database.run(workload, read)

    async def erase(self, app: str, user: str) -> None:
        c = preferences.c
        theirs = c.user_digest == user_digest(app, user), c.app == app, c.user_id == user
        await self._database.change(preferences.delete().where(*theirs))

    def _read(self, users: Collection[AppUser], connection: Connection) -> dict[AppUser, Choices]:
        if not users:
            return {}
        rows = self._database.backend.select_among(
            connection,
            list(preferences.c["app", "user_id", "choices"]),
            preferences.c.user_digest,
            [user_digest(app, user) for app, user in users],
        )
        return {(unescape(app), unescape(user)): decode(choices) for app, user, choices in rows}
