"""Stores the apps' categories."""

import secrets

from sqlalchemy import Connection, func, select

from pabal.categories.rules import MAX_CATEGORIES, CategoryDefinition, DigestWindow, RecipientLimit
from pabal.categories.tables import categories
from pabal.infra.sql.database import Database, Workload

Revision = tuple[int, ...]
"""Stands for the contents of the whole table: any change gives another value."""

_REVISION = select(func.count(), func.coalesce(func.sum(categories.c.revision), 0))
_ALL = select(*categories.c["app", "name", "optional", "limit_count", "limit_per", "digest_window"])


class CategoryStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def put(self, category: CategoryDefinition) -> bool:
        """Add or replace a category. Return False, and add nothing, if its app has no room."""
        app, name, limit = category.app, category.name, category.limit
        values = {
            "optional": category.optional,
            "limit_count": limit and limit.count,
            "limit_per": limit and limit.per,
            "digest_window": category.digest and category.digest.window,
            "revision": secrets.randbits(31),
        }
        upsert = (
            self._database.backend.upsert(categories)
            .values(app=app, name=name, **values)
            .on_conflict_do_update(index_elements=categories.primary_key, set_=values)
        )
        others = select(func.count()).where(categories.c.app == app, categories.c.name != name)

        def put(connection: Connection) -> bool:
            if has_room := connection.execute(others).scalar_one() < MAX_CATEGORIES:
                connection.execute(upsert)
            return has_room

        return await self._database.run(Workload.CHANGES, put)

    async def delete(self, app: str, name: str) -> bool:
        """Delete a category, and return whether it existed."""
        delete = categories.delete().where(categories.c.app == app, categories.c.name == name)
        return await self._database.change(delete) > 0

    async def read_if_changed(
        self, known: Revision
    ) -> tuple[Revision, list[CategoryDefinition]] | None:
        """Return the revision and every category, or None if the revision is still `known`."""

        def read(connection: Connection) -> tuple[Revision, list[CategoryDefinition]] | None:
            if (revision := tuple(connection.execute(_REVISION).one())) == known:
                return None
            return revision, [
                CategoryDefinition(
                    app,
                    name,
                    optional,
                    RecipientLimit(count, per) if count else None,
                    DigestWindow(window) if window else None,
                )
                for app, name, optional, count, per, window in connection.execute(_ALL)
            ]

        return await self._database.run(Workload.SETTINGS_READS, read)
