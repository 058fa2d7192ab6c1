"""Deletes rows that have outlived their use."""

from sqlalchemy import select, tuple_

from pabal.infra.sql.database import Database
from pabal.infra.sql.metadata import metadata

_DELETIONS_AT_ONCE = 5000


async def delete_expired(database: Database, now: float) -> None:
    """Delete the rows whose `keep_until` has passed, from every table that has that column."""
    for table in metadata.tables.values():
        if "keep_until" in table.c:
            expired = select(*table.primary_key).where(table.c.keep_until < now)
            some = tuple_(*table.primary_key).in_(expired.limit(_DELETIONS_AT_ONCE))
            while await database.change(table.delete().where(some)) == _DELETIONS_AT_ONCE:
                pass
