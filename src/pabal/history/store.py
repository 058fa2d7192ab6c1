"""Stores and reads what became of each message. Repeated or reordered events change nothing."""

import asyncio
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import TypeVar

from sqlalchemy import func, select

from pabal.domain.events import AcceptedMessage, DeliveryEvent, Status
from pabal.history import erasure, partitions, pruning, rollups
from pabal.history.block_search import ids_in_blocks
from pabal.history.opens import open_times
from pabal.history.retention import KEEP_ALL, PERIOD, RetentionCutoff
from pabal.history.rows import HistoryRows, MessageWithEvents
from pabal.history.search import MessageSearch, find
from pabal.history.stats import Dimension, OverdueCounter, Stats, usual_step
from pabal.history.tables import ERASED, messages, statuses
from pabal.history.timeline import Timeline, timeline
from pabal.history.writer import Arrivals, in_shards
from pabal.holds.rules import Selector
from pabal.infra.sql.columns import is_storable_id
from pabal.infra.sql.database import TIME_LIMIT, Database, Workload
from pabal.usage.rules import BillingCalendar

T = TypeVar("T")

# A large batch gets longer, or it would run out of time on every replay.
_SLOWEST_ROWS_PER_SECOND = 2000
_UPKEEP_TIME_LIMIT = 60.0
_MOST_IN_A_LOOK_UP = 500
_PERIODS_AHEAD = 3
_UTC = BillingCalendar("UTC")
_SHARDS = 4
"""Processes that write together must agree on this."""


class HistoryStore:
    """Reads messages, their timelines and statistics."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._backend = database.backend

    async def read(self, message_id: str) -> MessageWithEvents | None:
        """Return a message and its events, oldest first, or None if it is not stored yet."""
        return (await self.read_many([message_id])).get(message_id)

    async def read_many(self, message_ids: Collection[str]) -> dict[str, MessageWithEvents]:
        """Return each of these messages that is stored, with its events, by id."""
        wanted = set(filter(is_storable_id, message_ids))
        return (
            await self._read(lambda rows: rows.with_events(wanted), len(wanted)) if wanted else {}
        )

    async def timelines_of(self, message_ids: Sequence[str]) -> list[Timeline]:
        """Return the timelines of those messages that are stored, in the order given."""
        return await self._read(partial(_timelines, message_ids), len(message_ids))

    async def timelines(self, first_id: str, last_id: str, limit: int) -> list[Timeline]:
        """Return the first `limit` timelines from `first_id` to `last_id`, both included."""
        key = messages.c.id
        query = select(self._backend.as_hex(key)).where(key.between(first_id, last_id))
        query = query.order_by(key).limit(limit)

        def read(rows: HistoryRows) -> list[Timeline]:
            found = rows.ids(query) + ids_in_blocks(rows, first_id, last_id, limit)
            return _timelines(sorted(found)[:limit], rows)

        return await self._read(read, limit)

    async def count_erased(self, first_id: str, last_id: str) -> int:
        """Return how many messages in this range of ids have been erased."""
        within = statuses.c.id.between(first_id, last_id)
        query = select(func.count()).where(statuses.c.status == ERASED, within)

        def count(rows: HistoryRows) -> int:
            in_rows = rows.connection.execute(query).scalar_one()
            return in_rows + rows.blocks.count_erased(first_id, last_id)

        return await self._run(Workload.FOLLOW_UP_READS, count, TIME_LIMIT)

    async def search(
        self, search: MessageSearch, limit: int, before: str | None = None
    ) -> list[str]:
        """Return the ids of matching messages, newest first, from below the id `before`."""
        return await self._run(
            _reads_of(limit), lambda rows: find(rows, search, before, limit), _time_for(limit // 10)
        )

    async def is_erased(self, message_id: str) -> bool:
        return await self._read(lambda rows: message_id in rows.erased([message_id]))

    async def stats(
        self,
        since: float,
        until: float,
        step: int | None = None,
        by: Sequence[Dimension] = ("lane",),
        only: Mapping[Dimension, str] | None = None,
        count_overdue: OverdueCounter | None = None,
    ) -> Stats:
        """Return statistics grouped by `by`. `step` is one of `STEPS`, or follows the range."""
        step = step or usual_step(since, until, KEEP_ALL)
        span = range(int(since // step) * step, math.ceil(until / step) * step, step)
        overdue = await count_overdue(span, by, only or {}) if count_overdue else ()
        read = partial(rollups.read_stats, self._backend, span, by, only or {}, overdue)
        return await self._database.run(Workload.HISTORY_READS, read)

    async def campaign_counts(self, campaign: str) -> dict[Status, int]:
        """Count a campaign's messages by status, less erased ones. Counts outlast retention."""
        return await self._read(lambda rows: rollups.read_campaign(campaign, rows.connection))

    async def campaign_reasons(self, campaign: str) -> dict[tuple[Status, str], int]:
        """Count those of a campaign's messages that have a reason, by status and reason."""
        return await self._read(
            lambda rows: rollups.read_campaign_reasons(campaign, rows.connection)
        )

    async def count_sent(
        self, selector: Selector, since: float, split: float, until: float
    ) -> tuple[int, int]:
        """Count the selected messages sent from `since` to `split`, and from then to `until`."""
        return await self._database.run(
            Workload.SLOW_READS, partial(rollups.count_sent, selector, since, split, until)
        )

    async def _read(self, work: Callable[[HistoryRows], T], count: int = 0) -> T:
        return await self._run(_reads_of(count), work, _time_for(count))

    async def _run(self, workload: Workload, work: Callable[[HistoryRows], T], limit: float) -> T:
        return await self._database.run(
            workload, lambda connection: work(HistoryRows(self._backend, connection)), limit
        )


class HistoryWriter(HistoryStore):
    """A `HistoryStore` that can also add events, erase recipients and delete old messages."""

    def __init__(
        self,
        database: Database,
        erase_related: erasure.EraseRelated,
        calendar: BillingCalendar = _UTC,
    ) -> None:
        super().__init__(database)
        self._erase_related = erase_related
        self._calendar = calendar

    async def write(
        self,
        accepted: Sequence[AcceptedMessage],
        steps: Sequence[DeliveryEvent],
        retention: RetentionCutoff = KEEP_ALL,
    ) -> None:
        """Like `write_arrivals`, for events that did not come as columns."""
        await self.write_arrivals(Arrivals(accepted, steps), retention)

    async def write_arrivals(
        self, arrivals: Arrivals, retention: RetentionCutoff = KEEP_ALL
    ) -> None:
        """Store accepted messages and delivery events. After a failure, repeat the whole call.

        An event is identified by its `message_id`, `delivery_id`, `at` and `status`, and the first
        copy stays. Events of a message that was erased, or is past `retention`, are left out.
        """
        limit = _time_for(arrivals.size)
        batches = in_shards(arrivals, 1 if self._backend.has_one_writer else _SHARDS)
        writes = [
            self._run(
                Workload.HISTORY_WRITES,
                partial(b.write, retention, self._erase_related, self._calendar),
                limit,
            )
            for b in batches
        ]
        for outcome in await asyncio.gather(*writes, return_exceptions=True):
            if outcome is not None:
                raise outcome

    async def erase(
        self, scopes: Mapping[erasure.Recipient, str | None], now: float, until: float
    ) -> None:
        """Erase the messages to each recipient in its app, or in every app where that is None.

        Up to `until`, a message that arrives late but was accepted by `now` is erased too. After a
        failure, repeat the whole call.
        """
        await self._change(
            lambda rows: erasure.record_erasures(rows, scopes, now, until), TIME_LIMIT
        )
        for app in set(scopes.values()):
            recipients = [to for to in scopes if scopes[to] == app]
            erase_batch = partial(erasure.erase_batch, app, recipients, now, self._erase_related)
            while await self._change(erase_batch, TIME_LIMIT):
                pass
            naming = partial(erasure.blocks_naming, recipients)
            for keys in await self._run(Workload.HISTORY_WRITES, naming, TIME_LIMIT):
                await self._change(
                    partial(
                        erasure.erase_in_blocks, keys, app, recipients, now, self._erase_related
                    )
                )

    async def make_periods(self, now: float) -> None:
        """Create the partitions for today and the next days. Processes may do so concurrently."""
        today = int(now) // PERIOD * PERIOD
        for group in self._partitioned():
            made = await self._read(group.existing)
            for start in range(today, today + (_PERIODS_AHEAD + 1) * PERIOD, PERIOD):
                if start not in made:
                    await self._change(partial(group.make, start))

    async def drop_old(self, retention: RetentionCutoff) -> None:
        """Delete what is past retention. It is safe to run concurrently, and to interrupt."""
        for group in self._partitioned():
            for start in await self._read(group.existing):
                if start < retention.cutoff:
                    await self._change(partial(group.drop, start, retention))
        for delete_some in (pruning.delete_some, pruning.delete_some_blocks):
            reached: str | None = pruning.START
            while reached:
                reached = await self._change(partial(delete_some, retention, reached))
        while await self._change(partial(pruning.delete_some_counts, retention)):
            pass

    def _partitioned(self) -> Sequence[partitions.PartitionedTables]:
        return partitions.GROUPS if self._backend.has_partitions else ()

    async def _change(
        self, work: Callable[[HistoryRows], T], limit: float = _UPKEEP_TIME_LIMIT
    ) -> T:
        """Run `work` in a transaction that locks out every other writer of history."""
        return await self._run(
            Workload.HISTORY_WRITES, partial(_with_writers_locked_out, work), limit
        )


def _time_for(count: int) -> float:
    return TIME_LIMIT + count / _SLOWEST_ROWS_PER_SECOND


def _reads_of(count: int) -> Workload:
    return Workload.SLOW_READS if count > _MOST_IN_A_LOOK_UP else Workload.HISTORY_READS


def _with_writers_locked_out(work: Callable[[HistoryRows], T], rows: HistoryRows) -> T:
    rows.backend.lock_history(rows.connection)
    return work(rows)


def _timelines(message_ids: Sequence[str], rows: HistoryRows) -> list[Timeline]:
    found = rows.with_events(message_ids)
    opened = open_times(rows.backend, rows.connection, found)
    return [timeline(*found[key], opened.get(key)) for key in message_ids if key in found]
