"""Stores holds and cancellations."""

import secrets
from collections.abc import Iterable

from msgspec.json import decode
from msgspec.structs import replace
from sqlalchemy import Column, Connection, Double, Executable, Index, Table, Text, func, select

from pabal.domain.ids import CLOCK_SKEW
from pabal.holds.rules import Cancellation, Hold, HoldImpact, HoldState, Selector
from pabal.infra.sql.columns import AnyText, as_json, is_storable_id
from pabal.infra.sql.database import Database, Workload
from pabal.infra.sql.metadata import metadata

holds = Table(
    "holds",
    metadata,
    Column("id", AnyText, primary_key=True),
    Column("selector", Text, nullable=False),
    Column("note", AnyText),
    Column("placed_by", AnyText, nullable=False),
    Column("placed_at", Double, nullable=False),
    Column("state", Text, nullable=False),
    Column("ended_by", AnyText),
    Column("ended_at", Double),
    Column("keep_until", Double),
    Column("impact", Text),
)

cancellations = Table(
    "cancellations",
    metadata,
    Column("message_id", Text, primary_key=True),
    Column("at", Double, nullable=False),
    Column("keep_until", Double, nullable=False),
    Column("cancelled_by", AnyText),
    Column("in_force_until", Double),  # Null in rows of 0.1.1, which are in force while kept.
    Index("cancellations_by_time", "at"),
    Index("cancellations_by_expiry", "keep_until"),
)

_KEEP_ENDED_FOR = 90 * 86_400
"""Seconds to keep an ended hold: longer than the furthest `send_at` plus the longest TTL."""

_NEWEST_FIRST = select(holds).order_by(holds.c.placed_at.desc())
_IN_FORCE = _NEWEST_FIRST.where(holds.c.state != "released")


class HoldStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def place(self, selector: Selector, note: str | None, by: str, now: float) -> Hold:
        hold = Hold(secrets.token_hex(6), selector, note, by, now)
        row = hold.id, as_json(selector), note, by, now, hold.state
        await self._database.change(holds.insert().values(row))
        return hold

    async def end(
        self, hold_id: str, state: HoldState, by: str, now: float, impact: HoldImpact | None = None
    ) -> bool:
        """Release or discard a hold, and return False if it was missing or had already ended."""
        ending = holds.update().where(holds.c.id == hold_id, holds.c.state == "holding")
        values = {"ended_by": by, "ended_at": now, "keep_until": now + _KEEP_ENDED_FOR}
        ending = ending.values(state=state, impact=impact and as_json(impact), **values)
        return await self._database.change(ending) > 0

    async def get(self, hold_id: str) -> Hold | None:
        return next(iter(await self._read(_NEWEST_FIRST.where(holds.c.id == hold_id))), None)

    async def all(self) -> list[Hold]:
        """Return every stored hold, newest first."""
        return await self._read(_NEWEST_FIRST)

    async def in_force(self) -> list[Hold]:
        return await self._read(_IN_FORCE)

    async def not_ended_by(self, moment: float) -> list[Hold]:
        """Return the holds that could have stopped a message accepted then, newest first."""
        not_ended = holds.c.ended_at.is_(None) | (holds.c.ended_at >= moment)
        return await self._read(_NEWEST_FIRST.where(not_ended))

    async def cancel(
        self,
        message_id: str,
        now: float,
        expires_at: float,
        by: str | None = None,
        keep_for: float = 0,
    ) -> None:
        """Cancel a message. Who did so is kept for `keep_for` seconds after the message expires."""
        until = expires_at + CLOCK_SKEW
        row = message_id, now, until + keep_for, by, until
        await self._database.change(
            self._database.backend.upsert(cancellations).values(row).on_conflict_do_nothing()
        )

    async def cancellation_of(self, message_id: str) -> Cancellation | None:
        c = cancellations.c
        query = select(c.at, c.cancelled_by).where(c.message_id == message_id)
        row = await self._database.run(Workload.HISTORY_READS, lambda c: c.execute(query).first())
        return Cancellation(*row) if row else None

    async def cancelled_since(self, since: float, now: float = 0) -> dict[str, float]:
        """Return the messages cancelled since then, each with when it can be forgotten.

        Those that could be forgotten by `now` are left out.
        """
        c = cancellations.c
        until = func.coalesce(c.in_force_until, c.keep_until)
        query = select(c.message_id, until).where(c.at >= since - CLOCK_SKEW, until > now)
        rows = await self._database.run(
            Workload.SETTINGS_READS, lambda c: self._database.backend.select_all(c, query)
        )
        return {row[0]: row[1] for row in rows}

    async def _read(self, query: Executable) -> list[Hold]:
        def read(connection: Connection) -> list[Hold]:
            return [
                replace(
                    Hold(hold_id, decode(selector, type=Selector), *rest),
                    impact=impact and decode(impact, type=HoldImpact),
                )
                for hold_id, selector, *rest, _, impact in connection.execute(query)
            ]

        return await self._database.run(Workload.SETTINGS_READS, read)


def cancelled_among(connection: Connection, message_ids: Iterable[str | None]) -> set[str]:
    key = cancellations.c.message_id
    wanted = {each for each in message_ids if each and is_storable_id(each)}
    return set(connection.scalars(select(key).where(key.in_(wanted))))
