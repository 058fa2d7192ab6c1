"""The history stage: stores the events topic in the database, without holding up sending."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import suppress

from pabal.consumer import Batch, Record, Reject
from pabal.domain.event_columns import EventColumns, StepColumns
from pabal.domain.events import AcceptedMessage, DeliveryEvent
from pabal.framework.event_records import EventRecord, decode_events
from pabal.framework.records import value_of
from pabal.framework.wiring import Wiring
from pabal.history.erasure import EraseRelated
from pabal.history.retention import RetentionCutoff
from pabal.history.store import HistoryWriter
from pabal.history.writer import Arrivals
from pabal.infra import metrics
from pabal.infra.sql.backend import StoreUnavailable
from pabal.log import Produce
from pabal.usage.store import UsageStore
from pabal.users.device_store import DeviceStore

ChangeRecords = Callable[[StepColumns], Awaitable[list[Produce]]]
"""Returns the records to publish once these events are stored, such as those for callbacks."""


_UPKEEP_INTERVAL = 600
_EVENTS_AT_ONCE = 20_000
"""The size of one write. A writer locks others out, so its transaction must be short."""
_EVENTS_BETWEEN_YIELDS = 1000
_RECORDS_AT_ONCE = 2000
_PAUSE_AN_EVENT = 0.0002
_LONGEST_PAUSE = 0.5


async def add_history(
    wiring: Wiring, change_records: ChangeRecords, erase_related: EraseRelated
) -> None:
    database = wiring.backends.database
    usage = UsageStore(database, wiring.settings)
    history = HistoryWriter(database, erase_related, usage.calendar)
    stage = HistoryStage(
        history, usage, DeviceStore(database), wiring.settings.history.days, change_records
    )
    # First, or today's rows could miss their period. Writing goes on either way.
    with suppress(StoreUnavailable):
        await history.make_periods(time.time())
    wiring.repeat("retention", _UPKEEP_INTERVAL, stage.maintain)
    wiring.consume(
        "history",
        None,
        topics=[wiring.topics.events],
        handler=stage.handle,
        ordering="unordered",
        batch=Batch(size=_RECORDS_AT_ONCE, wait=0.05),
        concurrency=1,
    )


class HistoryStage:
    """Stores batches of events, counts their usage, and retires the dead tokens they report."""

    def __init__(
        self,
        history: HistoryWriter,
        usage: UsageStore,
        devices: DeviceStore,
        days: int,
        change_records: ChangeRecords,
    ) -> None:
        self._devices = devices
        self._history = history
        self._usage = usage
        self._days = days
        self._change_records = change_records

    async def handle(self, records: Sequence[Record[bytes]]) -> list[Produce]:
        retention = RetentionCutoff.at(time.time(), self._days)
        changes, count = [], 0
        async for chunk in _decoded_in_chunks(records):
            count += sum(events.size for events in chunk)
            # First, so that whoever reads of a dead token finds it retired.
            if retirements := [each for events in chunk for each in events.batch.retirements]:
                await self._devices.retire(retirements)
            arrivals = arrivals_of(chunk)
            steps = arrivals.step_columns.extended(arrivals.steps)
            billed_calls = [call for events in chunk for call in events.batch.billed_calls]
            paid = steps.matching("channel", "push".__ne__).events()
            await self._usage.record(billed_calls, paid, time.time())
            await self._history.write_arrivals(arrivals, retention)
            metrics.count_final_statuses(steps)
            changes += await self._change_records(steps)
        await asyncio.sleep(pause_after(count, time.time() - records[0].timestamp / 1000))
        return changes

    async def maintain(self) -> None:
        """Create the coming days' partitions, and delete what is past its retention."""
        now = time.time()
        await self._history.make_periods(now)
        await self._history.drop_old(RetentionCutoff.at(now, self._days))


def pause_after(count: int, age: float) -> float:
    """Return the seconds to wait so that the next batch is larger.

    A transaction costs as much as hundreds of events. The pause grows with the `count` of events,
    and shrinks by `age`, the seconds that they had already waited.
    """
    return max(min(count * _PAUSE_AN_EVENT, _LONGEST_PAUSE - max(age, 0)), 0)


def arrivals_of(records: Sequence[EventRecord]) -> Arrivals:
    return Arrivals(
        [message for events in records for message in events.batch.accepted],
        [step for events in records for step in events.batch.steps],
        EventColumns.joined(AcceptedMessage, [each.accepted for each in records if each.accepted]),
        EventColumns.joined(DeliveryEvent, [each.steps for each in records if each.steps]),
    )


async def _decoded_in_chunks(records: Sequence[Record[bytes]]) -> AsyncIterator[list[EventRecord]]:
    """Decode records as they are needed, since a backlog's batch can hold millions of events."""
    chunk: list[EventRecord] = []
    size = 0
    for record in records:
        if size >= _EVENTS_AT_ONCE:
            yield chunk
            chunk, size = [], 0
        try:
            events = decode_events(value_of(record))
        except (ValueError, RecursionError) as error:
            raise Reject(f"undecodable: {error}") from None
        chunk.append(events)
        before, size = size, size + events.size + len(events.batch.billed_calls)
        if size // _EVENTS_BETWEEN_YIELDS > before // _EVENTS_BETWEEN_YIELDS:
            await asyncio.sleep(0)
    yield chunk
