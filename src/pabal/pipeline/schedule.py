"""The schedule stage: keeps long waits in the store, and sets them going when they are due."""

import time
from collections.abc import Sequence

from msgspec.structs import replace

from pabal.consumer import Record
from pabal.domain.endings import Ending
from pabal.domain.events import Step
from pabal.domain.messages import Lane, Message
from pabal.domain.parking import Parked
from pabal.log import Produce
from pabal.pipeline.records import value_of
from pabal.pipeline.wiring import Wiring

_AT_ONCE = 1000


class ScheduleStage:
    def __init__(self, lane: Lane, wiring: Wiring) -> None:
        self._lane = lane
        self._topics, self._log, self._store = (
            wiring.topics,
            wiring.backends.log,
            wiring.backends.store,
        )
        self._routes = set(wiring.settings.routes)
        self._push_routes: dict[tuple[str, str], str] = {
            (table.app, kind): name for name, kind, table in wiring.settings.push_providers
        }

    async def handle(self, records: Sequence[Record[Parked]]) -> None:
        await self._store.waiting.park(self._lane, list(map(value_of, records)))

    async def release(self) -> None:
        """A crash before the removal sets them going again, which the marks absorb."""
        while due := await self._store.waiting.claim_due(self._lane, time.time(), _AT_ONCE):
            await self._log.append([record for parked in due for record in self._resume(parked)])
            await self._store.waiting.remove(due)

    def _resume(self, parked: Parked) -> list[Produce]:
        """In a wait of days, its provider may have been renamed or removed."""
        if parked.start:
            message, route = parked.start
            route = self._push_routes.get((message.app, message.kind), route)
            if message.kind == "user" or route in self._routes:
                return self._topics.to_start(message, route)
            return self._give_up(message, 0)
        if (delivery := parked.delivery) is None:
            return []
        if delivery.route in self._routes:
            return [self._topics.to_send(delivery)]
        return self._give_up(delivery.message, delivery.id, delivery.siblings)

    def _give_up(self, message: Message, delivery_id: int, siblings: int = 1) -> list[Produce]:
        step = Step.ending(message, time.time(), Ending.NO_VENDOR.status, Ending.NO_VENDOR.reason)
        return self._topics.to_history([replace(step, delivery_id=delivery_id, siblings=siblings)])
