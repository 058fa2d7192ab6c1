"""Caches templates for intake."""

import asyncio
import time
from collections.abc import Iterable
from typing import Protocol

from msgspec.structs import replace

from pabal.infra.sql.backend import StoreUnavailable
from pabal.infra.sql.database import Database
from pabal.templates.rules import TemplateContent
from pabal.templates.store import TemplateStore

TemplateRef = tuple[str, int | None, str]
"""A template's name, its version or None for the latest, and the app that uses it."""

_FRESH_FOR = 1.0
_LONGEST_WAIT = 0.5
_STALE_FOR = 5.0


class NamesTemplate(Protocol):
    """A request that may name a template."""

    @property
    def app(self) -> str: ...

    @property
    def template(self) -> str | None: ...

    @property
    def template_version(self) -> int | None: ...


class TemplateCache:
    """Serves templates up to a second old, or the last known if the database is unavailable.

    Each comes with its layout, and parsed. Archived ones are left out unless `with_archived`, which
    is for work that was accepted before, such as a running campaign.
    """

    def __init__(self, database: Database, with_archived: bool = False) -> None:
        self._with_archived = with_archived
        self._templates = TemplateStore(database)
        self._known: dict[TemplateRef, tuple[TemplateContent, float]] = {}

    async def wordings(
        self, requests: Iterable[NamesTemplate]
    ) -> dict[TemplateRef, TemplateContent]:
        """Return the texts of the templates that the requests name, less any that do not exist."""
        if not (names := {(r.template, r.template_version, r.app) for r in requests if r.template}):
            return {}
        return {name: wording for name in names if (wording := await self._get(name))}

    def forget(self, name: str) -> None:
        """Drop what is cached of a template or layout that this process has just changed."""
        self._known = {
            ref: known
            for ref, known in self._known.items()
            if name not in (ref[0], known[0].layout)
        }

    async def _get(self, name: TemplateRef) -> TemplateContent | None:
        wording, good_until = self._known.get(name, (None, 0.0))
        now = time.monotonic()
        if now < good_until:
            return wording
        if wording:  # Other calls use the cached copy during the query, and after it if it fails.
            self._known[name] = wording, now + _STALE_FOR
        try:
            async with asyncio.timeout(_LONGEST_WAIT if wording else None):
                latest = await self._read(name)
        except (StoreUnavailable, TimeoutError):
            if wording is None:
                raise
            return wording
        if latest is None:
            self._known.pop(name, None)
            return None
        if latest == wording:
            latest = wording  # It has what was worked out about it.
        elif latest.is_liquid:
            await asyncio.to_thread(latest.variables)  # Parses it, off the event loop.
        self._known[name] = latest, now + _FRESH_FOR
        return latest

    async def _read(self, name: TemplateRef) -> TemplateContent | None:
        template = await self._templates.get(*name)
        if template is None or (template.archived_at and not self._with_archived):
            return None
        wording = replace(template.wording, version=template.version)
        return await self._templates.with_layout(wording, name[2])
