"""Stores the audit trail: who did what as an admin, and with what outcome."""

import logging
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any

import msgspec
from sqlalchemy import JSON, Column, Connection, Double, Index, Insert, Integer, Table, Text

from pabal.audit.rules import Actor, Via, recordable_fields, redact
from pabal.infra.sql.backend import StoreUnavailable
from pabal.infra.sql.columns import AnyText, digest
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

_RETENTION = 2 * 366 * 86_400


class AuditRecord(msgspec.Struct, frozen=True):
    """One admin action, as it is stored."""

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


def user_target(app: str, user: str) -> str:
    """Return the target of an entry about a user. It can be searched for, but names nobody."""
    return f"user {digest(app, user) % 2**64:016x}"


def record_done(
    connection: Connection, actor: Actor, action: str, target: str, details: dict[str, Any]
) -> None:
    """Record an action in the transaction that performs it. `details` is stored as it is."""
    connection.execute(_entry(actor, action, target, details, "ok"))


def _entry(actor: Actor, action: str, target: str, details: dict[str, Any], outcome: str) -> Insert:
    now = time.time()
    return audit.insert().values(
        at=now,
        actor=redact(actor.name),
        via=actor.via,
        key_id=actor.key_id,
        action=action,
        target=redact(target),
        details=details,
        outcome=outcome,
        keep_until=now + _RETENTION,
    )


class AuditStore:
    """Writes and reads the audit trail, whose entries are kept for two years."""

    def __init__(self, database: Database) -> None:
        self._database = database

    @asynccontextmanager
    async def recording(
        self, actor: Actor, action: str, target: str, code_of: Callable[[Exception], str]
    ) -> AsyncIterator[dict[str, Any]]:
        """Record the action that the `async with` block performs, and its outcome.

        The entry is written first, so an action that cannot be recorded does not start. The block
        adds details to the dictionary that it is given, and the allow-listed ones are kept.
        `code_of` turns an exception into the outcome. After a crash or a cancellation the outcome
        stays `unknown`.
        """
        entry = await self._begin(actor, action, target)
        details: dict[str, Any] = {}
        try:
            yield details
        except Exception as error:
            await self._end(entry, code_of(error), details)
            raise
        await self._end(entry, "ok", details)

    async def page(
        self, before: int | None, limit: int, about: str | None = None, /, **equal: str
    ) -> list[AuditRecord]:
        """Return up to `limit` entries with an id below `before`, newest first.

        `about` is an id that the target or the details must contain.
        Each keyword argument names a column and the value that it must have.
        """
        query = audit.select().filter_by(**equal).order_by(audit.c.id.desc()).limit(limit)
        if about:
            details = audit.c.details.cast(Text)
            query = query.where(audit.c.target.contains(about) | details.contains(about))
        if before is not None:
            query = query.where(audit.c.id < before)
        rows = await self._database.run(Workload.HISTORY_READS, lambda c: c.execute(query).all())
        return msgspec.convert(rows, list[AuditRecord], from_attributes=True)

    async def _begin(self, actor: Actor, action: str, target: str) -> int:
        insert = _entry(actor, action, target, {}, "unknown")
        return await self._database.run(
            Workload.CHANGES, lambda c: int(c.execute(insert.returning(audit.c.id)).scalar_one())
        )

    async def _end(self, entry: int, outcome: str, details: dict[str, Any]) -> None:
        update = audit.update().where(audit.c.id == entry)
        try:
            await self._database.change(
                update.values(outcome=outcome, details=recordable_fields(details))
            )
        # The action has happened, so its caller must still get the result.
        except StoreUnavailable as error:
            fields = {"entry": entry, "outcome": outcome, "cause": str(error)}
            logger.error("could not record the outcome of an audited action", extra=fields)
