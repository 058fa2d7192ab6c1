"""The schedule stage: keeps long waits in the store, and resumes them when they are due."""

import asyncio
import time
from collections.abc import Sequence
from functools import partial

from pabal.consumer import Batch, Record
from pabal.delivery.completion import complete_message
from pabal.delivery.dispatch import Dispatcher
from pabal.delivery.records import RecordBuilder
from pabal.delivery.schedule.records import Parked
from pabal.delivery.schedule.store import ScheduleStore
from pabal.domain.final_outcomes import FinalOutcome
from pabal.domain.messages import LANES, Lane, Message
from pabal.framework.records import value_of
from pabal.framework.wiring import Wiring
from pabal.holds.follower import HoldFollower
from pabal.holds.rules import HoldsAndCancellations
from pabal.holds.store import HoldStore
from pabal.infra.sql.expiry import delete_expired
from pabal.keys.shares import CallerShares
from pabal.log import Produce
from pabal.users.device_store import DeviceStore

_BATCH_SIZE = 1000
_DISCARD_IS_RECENT_FOR = 3600
"""Seconds. A process that starts later than this does not search the schedule for it."""


class ScheduleStage:
    def __init__(self, lane: Lane, wiring: Wiring) -> None:
        self._lane = lane
        self._log = wiring.backends.log
        self._waiting = ScheduleStore(wiring.backends.database)
        self._devices = DeviceStore(wiring.backends.database)
        self._share_of = wiring.shared(CallerShares).share_of
        self._dispatcher = Dispatcher(wiring.settings)
        self._records = RecordBuilder(wiring.topics)
        self._holds = HoldStore(wiring.backends.database)
        self._known_holds = wiring.shared(HoldFollower).in_force
        self._searched_for: set[str] = set()

    async def handle(self, records: Sequence[Record[Parked]]) -> None:
        parked = list(map(value_of, records))
        await self._waiting.park(self._lane, parked)
        await self._bring_discarded_forward(parked)

    async def find_discarded(self) -> None:
        """After a hold is discarded, make its rows due, so that they end and their text goes."""
        since = time.time() - _DISCARD_IS_RECENT_FOR
        recent = {hold.id for hold in self._known_holds.holds if (hold.ended_at or 0) > since}
        if recent - self._searched_for:
            after = -1
            while page := await self._waiting.page(self._lane, after, _BATCH_SIZE):
                await self._bring_discarded_forward(page)
                after = page[-1].id
        self._searched_for = recent

    async def release(self) -> None:
        """Resume all that is due. Dedup markers absorb any that a crash makes resume twice."""
        while due := await self._waiting.claim_due(
            self._lane, time.time(), _BATCH_SIZE, self._share_of
        ):
            await self._log.append(await self._resume(due))
            await self._waiting.remove(due)

    async def _bring_discarded_forward(self, parked: Sequence[Parked]) -> None:
        discarded = [each for each in parked if _is_discarded(each.message, self._known_holds)]
        await self._waiting.bring_forward(discarded, time.time())

    async def _resume(self, due: Sequence[Parked]) -> list[Produce]:
        dispatcher, now = self._dispatcher, time.time()
        deliveries = [parked.delivery for parked in due if parked.delivery]
        unrouted = [each.message for each in deliveries if not dispatcher.has_route(each)]
        devices = await self._devices.of_users(
            {(m.app, m.to) for m in unrouted if m.kind == "user"}
        )
        kinds = {device.token: device.kind for theirs in devices.values() for device in theirs}
        # Read afresh: a message that another process brought forward must not start early.
        holds = HoldsAndCancellations()
        holds.set_holds(await self._holds.in_force())
        records, discarded = [], []
        for message, route in (parked.start for parked in due if parked.start):
            if _is_discarded(message, holds):
                discarded.append(complete_message(message, FinalOutcome.DISCARDED, now))
            else:
                records += dispatcher.start(message, route, now)
        records += self._records.to_complete(discarded)
        for delivery in deliveries:
            records += dispatcher.resume(delivery, now, kinds.get(delivery.address))
        return records


def _is_discarded(message: Message | None, holds: HoldsAndCancellations) -> bool:
    hold = holds.matching_hold(message) if message else None
    return hold is not None and hold.state == "discarded"


class _DueLanes:
    """Looks for due rows of every lane in one query, so that an idle process makes only that."""

    def __init__(self, waiting: ScheduleStore) -> None:
        self._waiting = waiting
        self._is_due = {lane: asyncio.Event() for lane in LANES}

    async def poll(self) -> None:
        for lane in await self._waiting.due_lanes(time.time()):
            self._is_due[lane].set()

    async def release_when_due(self, lane: Lane, schedule: ScheduleStage) -> None:
        await self._is_due[lane].wait()
        self._is_due[lane].clear()
        await schedule.release()


async def add_schedule(wiring: Wiring) -> None:
    """Add each lane's schedule consumer and release timer, and the deletion of expired rows."""
    await wiring.shared(HoldFollower).start()
    due = _DueLanes(ScheduleStore(wiring.backends.database))
    wiring.repeat("due-lanes", 0.5, due.poll)
    for lane in wiring.lanes:
        schedule = ScheduleStage(lane, wiring)
        wiring.consume(
            f"schedule.{lane}",
            Parked,
            topics=[wiring.topics.schedule(lane)],
            handler=schedule.handle,
            ordering="unordered",
            batch=Batch(size=1000, wait=0),
            fairness=wiring.shared(CallerShares).fairness(lambda r: r.value.tenant, 1),
            concurrency=4,
        )
        wiring.repeat(f"release.{lane}", 0, partial(due.release_when_due, lane, schedule))
        wiring.repeat(f"discards.{lane}", 1, schedule.find_discarded)
    wiring.repeat("clear", 60, lambda: delete_expired(wiring.backends.database, time.time()))
