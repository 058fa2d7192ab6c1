"""The callbacks stage: moves news from its topic to the store, and sets the couriers going.

No receiver is called while a record is held, so none can fill the topic's buffer.
"""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence

from pabal.callbacks.changes import Changed
from pabal.callbacks.sender import WebhookSender
from pabal.callbacks.store import CallbackStore
from pabal.consumer import Batch, Record
from pabal.framework.records import value_of
from pabal.framework.wiring import Wiring
from pabal.infra import metrics
from pabal.infra.sql.database import Database
from pabal.settings.callbacks import CallbackSettings

logger = logging.getLogger(__name__)

_POLL_INTERVAL = 1
_GIVE_UP_INTERVAL = 60
_DRAIN_TIME = 2


async def add_callbacks(wiring: Wiring) -> None:
    stage = CallbackStage(wiring.settings.callbacks, wiring.backends.database)
    wiring.stack.push_async_callback(stage.close)
    wiring.consume(
        "callbacks",
        Changed,
        topics=[wiring.topics.callbacks],
        handler=stage.handle,
        ordering="unordered",
        batch=Batch(size=10, wait=0),
        concurrency=1,
    )
    wiring.repeat("couriers", _POLL_INTERVAL, stage.poll)
    wiring.repeat("callbacks.give_up", _GIVE_UP_INTERVAL, stage.give_up)


class CallbackStage:
    def __init__(self, settings: CallbackSettings, database: Database) -> None:
        self._settings = settings
        self._database = database
        self._callbacks = CallbackStore(database)
        self._couriers: dict[str, WebhookSender] = {}

    async def handle(self, records: Sequence[Record[Changed]]) -> None:
        ids = defaultdict[str, set[str]](set)
        for changed in map(value_of, records):
            ids[changed.caller].update(changed.ids)
        now = time.time()
        await self._callbacks.note(ids, now, now + self._settings.give_up_after)
        self._wake(ids)

    async def poll(self) -> None:
        """Finds the retries that are due, and what a process that died had in hand."""
        for courier in self._couriers.values():
            courier.check()
        self._wake(await self._callbacks.callers(due_by=time.time()))

    async def give_up(self) -> None:
        """Drops the notices whose time is over, and reports those that were never heard."""
        more = True
        while more:
            unheard, more = await self._callbacks.give_up(time.time())
            for caller, count in unheard.items():
                metrics.CALLBACKS.labels(caller, "given_up").inc(count)
                logger.error("callbacks were given up", extra={"caller": caller, "count": count})

    async def close(self) -> None:
        await asyncio.gather(*(courier.close(_DRAIN_TIME) for courier in self._couriers.values()))

    def _wake(self, callers: Iterable[str]) -> None:
        for caller in callers:
            if caller not in self._couriers:
                self._couriers[caller] = WebhookSender(caller, self._settings, self._database)
            self._couriers[caller].wake()
