"""The schedule stage: keeps long waits in the store, and sets them going when they are due."""

import time
from collections.abc import Sequence

from pabal.consumer import Record
from pabal.domain.messages import Lane
from pabal.domain.parking import Parked
from pabal.log import Log
from pabal.pipeline.records import value_of
from pabal.pipeline.topics import Topics
from pabal.store import Store

_AT_ONCE = 1000


class ScheduleStage:
    def __init__(self, lane: Lane, topics: Topics, log: Log, store: Store) -> None:
        self._lane = lane
        self._topics = topics
        self._log = log
        self._store = store

    async def handle(self, records: Sequence[Record[Parked]]) -> None:
        await self._store.waiting.park(self._lane, list(map(value_of, records)))

    async def release(self) -> None:
        """A crash before the removal sets them going again, which the marks absorb."""
        while due := await self._store.waiting.claim_due(self._lane, time.time(), _AT_ONCE):
            records = [self._topics.to_send(parked.delivery) for parked in due if parked.delivery]
            for message, route in (parked.start for parked in due if parked.start):
                records += self._topics.to_start(message, route)
            await self._log.append(records)
            await self._store.waiting.remove(due)
