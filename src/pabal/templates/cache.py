"""Templates for intake: about a second old, and the last known while the database is away."""

import asyncio
import time
from collections.abc import Iterable
from typing import Protocol

from pabal.infra.sql.backend import StoreUnavailable
from pabal.infra.sql.database import Database
from pabal.templates.rules import TemplateContent
from pabal.templates.store import TemplateStore

Name = tuple[str, int | None]
"""With a version, or None for the latest."""

_FRESH_FOR = 1.0
_LONGEST_WAIT = 0.5
_STALE_FOR = 5.0


class NamesTemplate(Protocol):
    """A request that may name a template."""

    @property
    def template(self) -> str | None: ...

    @property
    def template_version(self) -> int | None: ...


class TemplateCache:
    def __init__(self, database: Database) -> None:
        self._templates = TemplateStore(database)
        self._known: dict[Name, tuple[TemplateContent, float]] = {}

    async def wordings(self, requests: Iterable[NamesTemplate]) -> dict[Name, TemplateContent]:
        """Of the templates that these name and that exist."""
        if not (names := {(r.template, r.template_version) for r in requests if r.template}):
            return {}
        return {name: wording for name in names if (wording := await self._get(name))}

    def forget(self, name: str) -> None:
        self._known.pop((name, None), None)

    async def _get(self, name: Name) -> TemplateContent | None:
        wording, good_until = self._known.get(name, (None, 0.0))
        now = time.monotonic()
        if now < good_until:
            return wording
        if wording:  # Others use it while this call finds out, and for a while if it cannot.
            self._known[name] = wording, now + _STALE_FOR
        try:
            async with asyncio.timeout(_LONGEST_WAIT if wording else None):
                template = await self._templates.get(*name)
        except (StoreUnavailable, TimeoutError):
            if wording is None:
                raise
            return wording
        if template is None:
            return None
        self._known[name] = template.wording, now + _FRESH_FOR
        return template.wording
