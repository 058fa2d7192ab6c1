"""Messages and deliveries that are parked until a time, or until a hold ends."""

import time
from collections.abc import Collection, Sequence
from functools import partial
from itertools import compress
from typing import Any

from msgspec.json import Decoder
from sqlalchemy import (
    BigInteger,
    Column,
    ColumnElement,
    Connection,
    Double,
    Index,
    Select,
    Table,
    Text,
    bindparam,
    exists,
    func,
    select,
    true,
)

from pabal.delivery.schedule.records import Parked
from pabal.domain.messages import LANES, Lane, Message
from pabal.domain.tenants import ShareOf, equal_shares
from pabal.history.rows import HistoryRows
from pabal.holds.store import cancelled_among, holds
from pabal.infra.sql.columns import as_json, escape
from pabal.infra.sql.database import Database, Workload
from pabal.infra.sql.metadata import metadata

waiting = Table(
    "waiting",
    metadata,
    Column("id", BigInteger, primary_key=True, autoincrement=False),
    Column("lane", Text, nullable=False),
    Column("due", Double, nullable=False),
    Column("hold", Text),
    Column("message_id", Text),
    Column("record", Text, nullable=False),
    Column("tenant", Text, nullable=False, server_default=""),
    Index("waiting_by_tenant", "lane", "tenant", "due"),
    Index("waiting_by_time", "lane", "due"),
    Index("waiting_by_hold", "hold", "lane", "tenant"),
    Index("waiting_by_message", "message_id"),
)

_LEASE = 15
_TIME_TO_SPREAD = 1.0
"""Senders learn in this time that a hold has ended, and so do not park its messages again."""
_TIME_TO_LEARN = 3.0
"""Senders learn of a cancellation in this time."""
_decode = Decoder(Parked).decode
_NOW = bindparam("now", type_=Double)


def _ended_holds(lane: Lane) -> Select[Any]:
    """Return a query for the holds that ended some time before `now`, and still have rows."""
    has_rows = exists().where(waiting.c.hold == holds.c.id, waiting.c.lane == lane)
    return select(holds.c.id).where(holds.c.ended_at < _NOW - _TIME_TO_SPREAD, has_rows)


def _any_due(lane: Lane) -> ColumnElement[bool]:
    return exists().where(waiting.c.lane == lane, waiting.c.due <= _NOW)


# Built once, since it is polled and building a statement costs more than running it.
_HAS_WORK = select(*(_any_due(lane) | _ended_holds(lane).exists() for lane in LANES))


class ScheduleStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def park(self, lane: Lane, parked: Sequence[Parked]) -> None:
        """Stores these, except those of a message that has been erased or cancelled."""
        backend = self._database.backend

        def add(connection: Connection) -> None:
            erased = HistoryRows(backend, connection).erased(p.message_id for p in parked)
            rows = [
                (
                    p.id,
                    lane,
                    p.due,
                    p.hold and escape(p.hold),
                    p.message_id,
                    as_json(p),
                    escape(p.tenant),
                )
                for p in parked
                if p.message_id not in erased
            ]
            backend.insert_new(connection, waiting, rows)

        await self._database.run(Workload.FOLLOW_UP_WRITES, add)
        # Read after the commit, so that either this or a cancellation in progress sees the other.
        query = partial(cancelled_among, message_ids=[p.message_id for p in parked])
        if cancelled := await self._database.run(Workload.FOLLOW_UP_READS, query):
            await self._database.run(
                Workload.FOLLOW_UP_WRITES, lambda c: clear_cancelled(c, cancelled, time.time())
            )

    async def due_lanes(self, now: float) -> list[Lane]:
        """Return the lanes in which `claim_due` would find something."""
        found = await self._database.run(
            Workload.FOLLOW_UP_READS, lambda c: c.execute(_HAS_WORK, {"now": now}).one()
        )
        return list(compress(LANES, found))

    async def claim_due(
        self, lane: Lane, now: float, limit: int, share_of: ShareOf = equal_shares
    ) -> list[Parked]:
        """Lease and return rows that are due. They are due again unless `remove`d in time.

        The tenants that have any divide `limit` by their shares, and each gets at least one row.
        """
        # Looking first spares an idle platform the write transactions.
        groups = await self._database.run(Workload.FOLLOW_UP_READS, partial(_due_groups, lane, now))
        if not groups:
            return []
        shares = [share_of(tenant) for tenant, _ in groups]

        def claim(connection: Connection) -> list[Parked]:
            parked = []
            for (_, query), share in zip(groups, shares, strict=True):
                portion = query.limit(max(1, limit * share // sum(shares)))
                locked = portion.with_for_update(skip_locked=True)
                rows = self._database.backend.select_all(connection, locked)
                claimed = waiting.update().where(waiting.c.id.in_([row[0] for row in rows]))
                connection.execute(claimed.values(due=now + _LEASE, hold=None))
                parked += [_decode(record) for _, record in rows]
            return parked

        return await self._database.run(Workload.FOLLOW_UP_WRITES, claim)

    async def page(self, lane: Lane, after: int, limit: int) -> list[Parked]:
        """Return a lane's rows in order of id, from the first past `after`."""
        query = select(waiting.c.record).where(waiting.c.lane == lane, waiting.c.id > after)
        query = query.order_by(waiting.c.id).limit(limit)
        return await self._database.run(
            Workload.SLOW_READS, lambda c: list(map(_decode, c.scalars(query)))
        )

    async def bring_forward(self, parked: Sequence[Parked], now: float) -> None:
        """Make these rows due as soon as every sender can know that they were discarded."""
        if parked:
            soon, theirs = now + _TIME_TO_LEARN, waiting.c.id.in_([p.id for p in parked])
            not_leased = waiting.c.due > now + _LEASE
            await self._database.change(waiting.update().where(theirs, not_leased).values(due=soon))

    async def remove(self, parked: Sequence[Parked]) -> None:
        await self._database.change(
            waiting.delete().where(waiting.c.id.in_([p.id for p in parked]))
        )

    async def overdue(self, now: float) -> dict[Lane, float]:
        """Return, by lane, the most seconds that a row has stayed past its time or hold's end."""

        def longest(lane: Lane, connection: Connection) -> float:
            in_lane = waiting.c.lane == lane
            has_rows = exists().where(waiting.c.hold == holds.c.id, in_lane)
            due = connection.scalar(select(func.min(waiting.c.due)).where(in_lane))
            ended = connection.scalar(select(func.min(holds.c.ended_at)).where(has_rows))
            return now - min(float(at) for at in (due, ended, now) if at is not None)

        return await self._database.run(
            Workload.FOLLOW_UP_READS, lambda c: {lane: longest(lane, c) for lane in LANES}
        )

    async def held_by(self, hold_id: str) -> int:
        """Return how many deliveries are parked for this hold."""
        query = select(func.count()).where(waiting.c.hold == hold_id)
        return await self._database.run(
            Workload.SLOW_READS, lambda c: c.execute(query).scalar_one()
        )


def _due_groups(
    lane: Lane, now: float, connection: Connection
) -> list[tuple[str, Select[Any, Any]]]:
    """Return a query for each tenant's rows that are due, and for those whose hold has ended."""
    in_lane, is_due = waiting.c.lane == lane, waiting.c.due <= now
    rows, groups = select(waiting.c.id, waiting.c.record).where(in_lane), []
    if connection.scalar(select(_any_due(lane)), {"now": now}):
        for tenant in _tenants(connection, in_lane, having=is_due):
            theirs = rows.where(waiting.c.tenant == tenant, is_due)
            groups.append((tenant, theirs.order_by(waiting.c.due)))
    for hold in connection.scalars(_ended_holds(lane), {"now": now}).all():
        is_released = waiting.c.hold == hold
        for tenant in _tenants(connection, in_lane & is_released, having=true()):
            groups.append((tenant, rows.where(waiting.c.tenant == tenant, is_released)))
    return groups


def _tenants(
    connection: Connection, among: ColumnElement[bool], having: ColumnElement[bool]
) -> Sequence[str]:
    """Return the tenants of some rows by a loose index scan: `DISTINCT` would read every row."""
    lowest = select(waiting.c.tenant).where(among).order_by(waiting.c.tenant).limit(1)
    found = select(lowest.scalar_subquery().label("name")).cte(recursive=True)
    following = lowest.where(waiting.c.tenant > found.c.name).correlate(found).scalar_subquery()
    found = found.union_all(select(following).where(found.c.name.is_not(None)))
    earliest = select(waiting.c.id).where(among, having, waiting.c.tenant == found.c.name).limit(1)
    query = select(found.c.name).where(earliest.scalar_subquery().is_not(None))
    return connection.scalars(query).all()


def erase_parked(connection: Connection, message_ids: Collection[str]) -> None:
    connection.execute(waiting.delete().where(waiting.c.message_id.in_(message_ids)))


def parked_messages(connection: Connection, message_ids: Collection[str]) -> list[Message]:
    """Returns those of the messages that are waiting for their `send_at`."""
    return [parked.start[0] for parked in _parked_of(connection, message_ids) if parked.start]


def clear_cancelled(
    connection: Connection, message_ids: Collection[str], now: float, ended: Collection[int] = ()
) -> None:
    """Deletes the rows of cancelled messages, except those whose end is not yet on record.

    The API records the end of a message that is scheduled for later, and of the deliveries in
    `ended`. Any other row becomes due in a few seconds, for a sender to record its end.
    """
    soon, done = now + _TIME_TO_LEARN, []
    for parked in _parked_of(connection, message_ids):
        if parked.delivery.id in ended if parked.delivery else parked.due > soon:
            done.append(parked.id)
    connection.execute(waiting.delete().where(waiting.c.id.in_(done)))
    rest = waiting.update().where(waiting.c.message_id.in_(message_ids), waiting.c.due > soon)
    connection.execute(rest.values(due=soon, hold=None))


def _parked_of(connection: Connection, message_ids: Collection[str]) -> list[Parked]:
    query = select(waiting.c.record).where(waiting.c.message_id.in_(message_ids))
    return list(map(_decode, connection.scalars(query)))
