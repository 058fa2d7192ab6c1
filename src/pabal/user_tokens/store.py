"""Reads what issuing and checking a user token needs from the database."""

from sqlalchemy import Column, Connection, Table, Text, select

from pabal.infra.sql.database import Database, Workload
from pabal.infra.sql.metadata import metadata
from pabal.users.erasure_times import last_erased

# One row, made by the migration, so that all processes share it with nothing to set up.
user_token_keys = Table("user_token_keys", metadata, Column("secret", Text, primary_key=True))


class UserTokenStore:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._secret: bytes | None = None

    async def secret(self) -> bytes:
        """Return the key that signs tokens. It never changes, so it is cached."""
        if self._secret is None:
            stored = await self._database.run(
                Workload.SETTINGS_READS, lambda c: c.execute(select(user_token_keys)).scalar_one()
            )
            self._secret = bytes.fromhex(stored)
        return self._secret

    async def erased_at(self, app: str, user: str) -> float:
        """Return when the user was last erased, or 0."""

        def read(connection: Connection) -> float:
            times = last_erased(self._database.backend, connection, [(app, user)])
            return times.get((app, user), 0.0)

        return await self._database.run(Workload.HISTORY_READS, read)
