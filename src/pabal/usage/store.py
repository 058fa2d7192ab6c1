"""Adds to and reads the monthly usage. Repeated or reordered records change nothing."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import partial

from sqlalchemy import Connection, bindparam, select

from pabal.domain.events import BilledCall, DeliveryEvent
from pabal.infra.sql.backend import SqlBackend
from pabal.infra.sql.columns import digest, escape
from pabal.infra.sql.database import Database, Workload
from pabal.settings import Settings
from pabal.settings.time_zone import default_time_zone
from pabal.usage.rules import (
    BillingCalendar,
    Measure,
    UsageChanges,
    ends_reservation,
    reservation_id,
)
from pabal.usage.tables import budget_reservations, counted_calls, usage

UsageTotals = dict[tuple[str, str, str], Counter[Measure]]
"""One month's measures, by caller, channel and provider."""

_WRITE_TIME_LIMIT = 20.0


def billing_calendar(settings: Settings) -> BillingCalendar:
    return BillingCalendar(default_time_zone(settings))


def add_usage(
    backend: SqlBackend, connection: Connection, changes: UsageChanges, calendar: BillingCalendar
) -> None:
    """Write the changes. Call it last in a transaction: it locks rows that all writers need."""
    if rows := [(*map(escape, row[:-1]), row[-1]) for row in changes.rows(calendar)]:
        backend.add_counts(connection, usage, rows)


class UsageStore:
    """Counts billed calls, each exactly once, and reads a month's totals."""

    def __init__(self, database: Database, settings: Settings) -> None:
        self.calendar = billing_calendar(settings)
        self._database = database
        self._backend = database.backend
        # Twice the retention: Kafka deletes a segment only once its newest record is that old.
        self._replayable_for = 2 * settings.topics.retention

    async def record(
        self, calls: Sequence[BilledCall], events: Sequence[DeliveryEvent], now: float
    ) -> None:
        """Add the calls that are new to usage, and release the budget reservations that are over.

        Both happen in one transaction, so a cost is always either reserved or spent.
        """
        ended: dict[int, float] = {}
        tries: list[BilledCall | DeliveryEvent] = [*calls, *filter(ends_reservation, events)]
        for each in tries:
            key = reservation_id(each.delivery_id, each.earlier_attempts)
            ended[key] = max(each.at, ended.get(key, 0))
        if ended:
            work = partial(self._record, calls, ended, now)
            await self._database.run(Workload.HISTORY_WRITES, work, _WRITE_TIME_LIMIT)

    async def read(self, month: str, caller: str | None = None) -> UsageTotals:
        """Return a month's totals for one caller, or for all."""
        query = select(usage).where(usage.c.month == month)
        if caller is not None:
            query = query.where(usage.c.caller == caller)
        rows = await self._database.run(
            Workload.HISTORY_READS, lambda connection: connection.execute(query).all()
        )
        totals: UsageTotals = defaultdict(Counter)
        for row in rows:
            totals[row.caller, row.channel, row.provider][row.measure] = row.total
        return dict(sorted(totals.items()))

    def _record(
        self,
        calls: Sequence[BilledCall],
        ended: dict[int, float],
        now: float,
        connection: Connection,
    ) -> None:
        changes = UsageChanges()
        for call in self._first_seen(calls, now, connection):
            changes.add_call(call)
        self._release(ended, connection)
        add_usage(self._backend, connection, changes, self.calendar)

    def _first_seen(
        self, calls: Sequence[BilledCall], now: float, connection: Connection
    ) -> list[BilledCall]:
        """Note the calls as counted, and return those that were not already."""
        if not calls:
            return []
        by_id = {digest(call.delivery_id, call.at): call for call in calls}
        insert = self._backend.upsert(counted_calls).on_conflict_do_nothing()
        rows = [{"id": key, "keep_until": now + self._replayable_for} for key in sorted(by_id)]
        inserted = connection.scalars(insert.returning(counted_calls.c.id), rows)
        return [by_id[key] for key in inserted]

    def _release(self, ended: dict[int, float], connection: Connection) -> None:
        """Delete each attempt's reservation, unless it was made again after a wait."""
        c = budget_reservations.c
        found = self._backend.select_among(connection, [c.delivery_id], c.delivery_id, list(ended))
        if tries := [{"key": key, "at": ended[key]} for key in sorted(row[0] for row in found)]:
            is_over = c.delivery_id == bindparam("key"), c.reserved_at <= bindparam("at")
            connection.execute(budget_reservations.delete().where(*is_over), tries)
