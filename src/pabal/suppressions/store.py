"""Stores the email addresses that get no more mail, each for one app or for every app."""

from collections.abc import Sequence
from datetime import datetime
from hashlib import blake2b

from msgspec import Struct
from sqlalchemy import BigInteger, Column, Connection, Double, Index, Table, Text, or_, select

from pabal.infra.sql.columns import AnyText, digest, unescape
from pabal.infra.sql.database import Database, Workload
from pabal.infra.sql.metadata import metadata
from pabal.infra.times import utc_datetime_ms
from pabal.suppressions.rules import SuppressionReason

suppressions = Table(
    "suppressions",
    metadata,
    Column("id", Text, primary_key=True),
    Column("address_digest", BigInteger, nullable=False),
    Column("app", AnyText),
    Column("email", Text),
    Column("reason", Text, nullable=False),
    Column("code", AnyText),
    Column("source", AnyText, nullable=False),
    Column("created_at", Double, nullable=False),
    Index("suppressions_by_address", "address_digest"),
    Index("suppressions_by_time", "created_at", "id"),
)


class Suppression(Struct, frozen=True):
    """An address that gets no email from `app`, or from any app if that is null.

    `email` is null once its user has been erased. `source` is `provider:NAME` or `key:NAME`.
    """

    id: str
    app: str | None
    email: str | None
    reason: SuppressionReason
    code: str | None
    source: str
    created_at: datetime


class SuppressionStore:
    """The queries on the `suppressions` table. Addresses are compared in lower case."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def add(
        self,
        email: str,
        app: str | None,
        reason: SuppressionReason,
        code: str | None,
        source: str,
        now: float,
    ) -> str:
        """Suppress an address, and return the entry's id. An existing entry stays as it is."""
        email = email.lower()
        entry_id = blake2b(f"{email} {app or ''}".encode(), digest_size=12).hexdigest()
        await self._database.change(
            self._database.backend.upsert(suppressions)
            .values((entry_id, _digest(email), app, email, reason, code, source, now))
            .on_conflict_do_nothing()
        )
        return entry_id

    async def remove(self, entry_id: str) -> bool:
        """Delete an entry, and return whether there was one."""
        delete = suppressions.delete().where(suppressions.c.id == entry_id)
        return bool(await self._database.change(delete))

    async def page(
        self, email: str | None, app: str | None, before: tuple[float, str] | None, limit: int
    ) -> list[tuple[Suppression, float]]:
        """Return entries, newest first, each with its exact time for the next page's `before`.

        With `app`, only those that apply to it.
        """
        c = suppressions.c
        query = select(c.id, c.app, c.email, c.reason, c.code, c.source, c.created_at)
        if email:
            query = query.where(c.address_digest == _digest(email))
        if app:
            query = query.where(or_(c.app == app, c.app.is_(None)))
        if before:
            at, entry_id = before
            query = query.where(c.created_at <= at, or_(c.created_at < at, c.id < entry_id))
        query = query.order_by(c.created_at.desc(), c.id.desc()).limit(limit)
        rows = await self._database.run(
            Workload.HISTORY_READS, lambda connection: connection.execute(query).all()
        )
        return [
            (Suppression(key, scope, address, reason, code, source, utc_datetime_ms(at)), at)
            for key, scope, address, reason, code, source, at in rows
        ]

    async def are_suppressed(
        self, recipients: Sequence[tuple[str, str]], *, is_urgent: bool
    ) -> list[bool]:
        """Return, for each app and address, whether that app may not mail that address."""
        c, digests = suppressions.c, [_digest(email) for _, email in recipients]

        def read(connection: Connection) -> set[tuple[object, str | None]]:
            rows = self._database.backend.select_among(
                connection, [c.address_digest, c.app], c.address_digest, digests
            )
            return {(address, unescape(app) if app else None) for address, app in rows}

        workload = Workload.RECIPIENT_LOOKUPS if is_urgent else Workload.FOLLOW_UP_READS
        found = await self._database.run(workload, read)
        return [
            (address, app) in found or (address, None) in found
            for (app, _), address in zip(recipients, digests, strict=True)
        ]

    async def erase(self, app: str | None, email: str) -> None:
        """Remove the address from the entries that apply to an app, or with None from all.

        Its hash stays, so that erasing someone who complained does not start their mail again.
        """
        c = suppressions.c
        erase = suppressions.update().where(c.address_digest == _digest(email)).values(email=None)
        await self._database.change(
            erase.where(or_(c.app == app, c.app.is_(None))) if app else erase
        )


def _digest(email: str) -> int:
    return digest("email", email.lower())
