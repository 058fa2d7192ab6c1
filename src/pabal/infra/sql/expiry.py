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
            # Unlocked, a row whose life is being extended at this moment would be deleted too.
            locked = expired.limit(_DELETIONS_AT_ONCE).with_for_update(skip_locked=True)
            some = tuple_(*table.primary_key).in_(locked)
            while await database.change(table.delete().where(some)) == _DELETIONS_AT_ONCE:
                pass
