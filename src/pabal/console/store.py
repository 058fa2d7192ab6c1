"""Stores the console's sessions. Only a digest of each cookie is kept."""

import time

from sqlalchemy import Boolean, Column, ColumnElement, Double, Table, Text, select

from pabal.infra.sql.database import Database, Workload
from pabal.infra.sql.metadata import metadata

console_sessions = Table(
    "console_sessions",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("is_open", Boolean, nullable=False),
    Column("keep_until", Double, nullable=False),
)


class SessionStore:
    """Records in the database which console sessions are open and which are signed out."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def open(self, digest: str, expires_at: float) -> None:
        """Record a sign-in. A session that has already been closed stays closed."""
        insert = self._database.backend.upsert(console_sessions).values((digest, True, expires_at))
        await self._database.change(insert.on_conflict_do_nothing())

    async def close(self, digest: str, expires_at: float) -> None:
        """Record a sign-out, even of a session whose sign-in was never recorded here."""
        insert = self._database.backend.upsert(console_sessions).values((digest, False, expires_at))
        await self._database.change(
            insert.on_conflict_do_update(index_elements=["digest"], set_={"is_open": False})
        )

    async def get(self, digest: str) -> dict[str, bool]:
        """Return `{digest: is_open}` for one session, or an empty dictionary if it is unknown."""
        return await self._read(console_sessions.c.digest == digest)

    async def all(self) -> dict[str, bool]:
        """Return whether each unexpired session is open, by its digest."""
        return await self._read(console_sessions.c.keep_until > time.time())

    async def _read(self, condition: ColumnElement[bool]) -> dict[str, bool]:
        query = select(console_sessions.c.digest, console_sessions.c.is_open).where(condition)
        rows = await self._database.run(Workload.SETTINGS_READS, lambda c: c.execute(query).all())
        return {row.digest: row.is_open for row in rows}
