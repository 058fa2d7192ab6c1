"""Every version of every template. A version never changes.

The `default` app's templates are shared: every app can use them. Another app's own templates are
stored as `APP/NAME`, which cannot clash, since a template's name has no slash.
"""

import asyncio
from datetime import UTC, datetime
from typing import Any

from msgspec import Struct
from msgspec.json import decode
from msgspec.structs import replace
from sqlalchemy import Connection, Select, func, select

from pabal.domain.messages import DEFAULT_APP
from pabal.infra.sql.columns import as_json
from pabal.infra.sql.database import Database, Workload
from pabal.infra.times import optional_utc_datetime
from pabal.templates.checks import is_layout
from pabal.templates.rules import TemplateContent
from pabal.templates.tables import templates


class StoredTemplate(Struct, frozen=True):
    """One version of a template, with who stored it and when."""

    app: str
    name: str
    version: int
    wording: TemplateContent
    created_by: str
    created_at: datetime
    archived_at: datetime | None = None


class TemplateStore:
    """The queries on the `templates` table."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def put(
        self, name: str, wording: TemplateContent, by: str, now: float, app: str = DEFAULT_APP
    ) -> StoredTemplate:
        """Store a new version unless the latest has the same texts, and return the latest.

        An app's own template continues the version numbers of a shared one that it replaces, so
        that a campaign or a caller who named a version keeps getting the same texts. A
        template that was archived is restored.
        """
        await self.set_archived(name, app, None)
        while True:
            latest = await self.get(name, app=app)
            if latest and latest.app == app and latest.wording == wording:
                return latest
            version = latest.version + 1 if latest else 1
            await self._database.change(
                self._database.backend.upsert(templates)
                .values((_stored_name(app, name), version, as_json(wording), by, now, None))
                .on_conflict_do_nothing()
            )

    async def set_archived(self, name: str, app: str, at: float | None) -> None:
        """Archive every version of an app's own template, or with None restore them."""
        column = templates.c.archived_at
        differs = column.is_not(None) if at is None else column.is_(None)
        rows = templates.update().where(templates.c.name == _stored_name(app, name), differs)
        await self._database.change(rows.values(archived_at=at))

    async def with_layout(self, wording: TemplateContent, app: str) -> TemplateContent:
        """Return a template with the latest version of its layout, if it names a usable one."""
        layout = await self.get(wording.layout, app=app) if wording.layout else None
        if layout is None:
            return wording
        is_usable = await asyncio.to_thread(is_layout, layout.wording)
        return replace(wording, layout_content=layout.wording) if is_usable else wording

    async def get(
        self, name: str, version: int | None = None, app: str = DEFAULT_APP
    ) -> StoredTemplate | None:
        """Return a version (by default the latest): of the app's own template, or else shared."""
        query = select(templates).where(templates.c.name.in_([_stored_name(app, name), name]))
        query = query.order_by(templates.c.name == name)
        if version is not None:
            query = query.where(templates.c.version == version)
        found = await self._read(query.order_by(templates.c.version.desc()).limit(1))
        return found[0] if found else None

    async def latest(self) -> list[StoredTemplate]:
        """Return the latest version of every template, by name."""
        other = templates.alias()
        newest = select(func.max(other.c.version)).where(other.c.name == templates.c.name)
        query = select(templates).where(templates.c.version == newest.scalar_subquery())
        return await self._read(query.order_by(templates.c.name))

    async def _read(self, query: Select[*tuple[Any, ...]]) -> list[StoredTemplate]:
        def read(connection: Connection) -> list[StoredTemplate]:
            return [
                StoredTemplate(
                    name.rpartition("/")[0] or DEFAULT_APP,
                    name.rpartition("/")[2],
                    version,
                    decode(text, type=TemplateContent),
                    by,
                    datetime.fromtimestamp(at, UTC),
                    optional_utc_datetime(archived_at),
                )
                for name, version, text, by, at, archived_at in connection.execute(query)
            ]

        return await self._database.run(Workload.SETTINGS_READS, read)


def _stored_name(app: str, name: str) -> str:
    return name if app == DEFAULT_APP else f"{app}/{name}"
