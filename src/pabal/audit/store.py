"""The audit trail: who did what as an admin, and how it ended."""

import logging
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any

import msgspec
from sqlalchemy import JSON, Column, Double, Index, Integer, Table, Text

from pabal.audit.rules import Actor, Via, harmless, scrubbed
from pabal.infra.sql.backend import StoreUnavailable
from pabal.infra.sql.columns import AnyText
from pabal.infra.sql.database import Database, Workload
from pabal.infra.sql.metadata import metadata

logger = logging.getLogger(__name__)

audit = Table(
    "audit",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("at", Double, nullable=False),
    Column("actor", AnyText, nullable=False),
    Column("via", Text, nullable=False),
    Column("key_id", Text),
    Column("action", AnyText, nullable=False),
    Column("target", AnyText, nullable=False),
    Column("details", JSON, nullable=False),
    Column("outcome", Text, nullable=False),
    Column("keep_until", Double, nullable=False),
    Index("audit_by_expiry", "keep_until"),
)

_KEEP_FOR = 2 * 366 * 86_400


class AuditRecord(msgspec.Struct, frozen=True):
    id: int
    at: float
    actor: str
    via: Via
    key_id: str | None
    action: str
    target: str
    details: dict[str, Any]
    outcome: str
    """`ok`, an error's code, or `unknown` until the action has ended."""


class AuditStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    @asynccontextmanager
    async def recording(
        self, actor: Actor, action: str, target: str, code_of: Callable[[Exception], str]
    ) -> AsyncIterator[dict[str, Any]]:
        """Writes the entry first: an action that cannot be recorded does not start.

        The block puts what it learns in the dictionary, of which harmless fields are kept.
        After a crash or a cancellation the outcome stays `unknown`.
        """
        entry = await self._begin(actor, action, target)
        details: dict[str, Any] = {}
        try:
            yield details
        except Exception as error:
            await self._end(entry, code_of(error), details)
            raise
        await self._end(entry, "ok", details)

    async def page(self, before: int | None, limit: int, **equal: str) -> list[AuditRecord]:
        """Newest first. Each keyword names a field, and the value that it must have."""
        query = audit.select().filter_by(**equal).order_by(audit.c.id.desc()).limit(limit)
        if before is not None:
            query = query.where(audit.c.id < before)
        rows = await self._database.run(Workload.HISTORY_READS, lambda c: c.execute(query).all())
        return msgspec.convert(rows, list[AuditRecord], from_attributes=True)

    async def _begin(self, actor: Actor, action: str, target: str) -> int:
        now = time.time()
        insert = audit.insert().values(
            at=now,
            actor=scrubbed(actor.name),
            via=actor.via,
            key_id=actor.key_id,
            action=action,
            target=scrubbed(target),
            details={},
            outcome="unknown",
            keep_until=now + _KEEP_FOR,
        )
        return await self._database.run(
            Workload.CHANGES, lambda c: int(c.execute(insert.returning(audit.c.id)).scalar_one())
        )

    async def _end(self, entry: int, outcome: str, details: dict[str, Any]) -> None:
        update = audit.update().where(audit.c.id == entry)
        try:
            await self._database.change(update.values(outcome=outcome, details=harmless(details)))
        except StoreUnavailable as error:  # The action stands, and its caller must hear of it.
            fields = {"entry": entry, "outcome": outcome, "cause": str(error)}
            logger.error("an audit entry lacks its outcome", extra=fields)
