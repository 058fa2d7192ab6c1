"""The schedule stage: keeps long waits in the store, and resumes them when they are due."""

import time
from collections.abc import Sequence

from pabal.consumer import Batch, Record
from pabal.delivery.dispatch import Dispatcher
from pabal.delivery.schedule.records import Parked
from pabal.delivery.schedule.store import ScheduleStore
from pabal.domain.messages import Lane
from pabal.framework.records import value_of
from pabal.framework.wiring import Wiring
from pabal.infra.sql.expiry import delete_expired
from pabal.keys.shares import CallerShares
from pabal.log import Produce
from pabal.users.device_store import DeviceStore

_BATCH_SIZE = 1000


class ScheduleStage:
    def __init__(self, lane: Lane, wiring: Wiring) -> None:
        self._lane = lane
        self._log = wiring.backends.log
        self._waiting = ScheduleStore(wiring.backends.database)
        self._devices = DeviceStore(wiring.backends.database)
        self._share_of = wiring.shared(CallerShares).share_of
        self._dispatcher = Dispatcher(wiring.settings)

    async def handle(self, records: Sequence[Record[Parked]]) -> None:
        await self._waiting.park(self._lane, list(map(value_of, records)))

    async def release(self) -> None:
        """Resume all that is due. Dedup markers absorb any that a crash makes resume twice."""
        while due := await self._waiting.claim_due(
            self._lane, time.time(), _BATCH_SIZE, self._share_of
        ):
            await self._log.append(await self._resume(due))
            await self._waiting.remove(due)

    async def _resume(self, due: Sequence[Parked]) -> list[Produce]:
        dispatcher, now = self._dispatcher, time.time()
        deliveries = [parked.delivery for parked in due if parked.delivery]
        unrouted = [each.message for each in deliveries if not dispatcher.has_route(each)]
        devices = await self._devices.of_users(
            {(m.app, m.to) for m in unrouted if m.kind == "user"}
        )
        kinds = {device.token: device.kind for theirs in devices.values() for device in theirs}
        records = []
        for parked in due:
            if parked.start:
                records += dispatcher.start(*parked.start, now)
        for delivery in deliveries:
            records += dispatcher.resume(delivery, now, kinds.get(delivery.address))
        return records


def add_schedule(wiring: Wiring) -> None:
    """Add each lane's schedule consumer and release timer, and the deletion of expired rows."""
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
        wiring.repeat(f"release.{lane}", 0.5, schedule.release)
    wiring.repeat("clear", 60, lambda: delete_expired(wiring.backends.database, time.time()))
