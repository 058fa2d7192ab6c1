"""The callbacks stage: queues changed messages in the database, and wakes their senders.

No webhook is called while a record is being handled, so a slow one cannot block the topic.
"""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence

from pabal.callbacks.changes import ChangedMessages
from pabal.callbacks.sender import WebhookSender
from pabal.callbacks.store import CallbackStore
from pabal.consumer import Batch, Record
from pabal.framework.records import value_of
from pabal.framework.reloading import Reloader
from pabal.framework.wiring import Wiring
from pabal.infra import metrics
from pabal.infra.sql.database import Database
from pabal.providers.credentials import check_ca_file
from pabal.providers.vendor import BadCredentials
from pabal.settings.callbacks import CallbackSettings

logger = logging.getLogger(__name__)

_POLL_INTERVAL = 1
_GIVE_UP_INTERVAL = 60
_DRAIN_TIME = 2


async def add_callbacks(wiring: Wiring) -> None:
    stage = CallbackStage(wiring.settings.callbacks, wiring.backends.database)
    wiring.stack.push_async_callback(stage.close)
    wiring.shared(Reloader).on_change("callbacks", stage.check_new_ca_file)
    wiring.consume(
        "callbacks",
        ChangedMessages,
        topics=[wiring.topics.callbacks],
        handler=stage.handle,
        ordering="unordered",
        batch=Batch(size=10, wait=0),
        concurrency=1,
    )
    wiring.repeat("callbacks.poll", _POLL_INTERVAL, stage.poll)
    wiring.repeat("callbacks.give_up", _GIVE_UP_INTERVAL, stage.give_up)


class CallbackStage:
    """Queues callbacks, and keeps one `WebhookSender` for each caller."""

    def __init__(self, settings: CallbackSettings, database: Database) -> None:
        self._settings = settings
        self._database = database
        self._callbacks = CallbackStore(database)
        self._senders: dict[str, WebhookSender] = {}

    async def handle(self, records: Sequence[Record[ChangedMessages]]) -> None:
        ids = defaultdict[str, set[str]](set)
        for changed in map(value_of, records):
            ids[changed.caller].update(changed.ids)
        now = time.time()
        await self._callbacks.enqueue(ids, now, now + self._settings.give_up_after)
        self._wake(ids)

    async def poll(self) -> None:
        """Wake the senders that have a retry due, or a lease left by a process that died."""
        for sender in self._senders.values():
            sender.check()
        self._wake(await self._callbacks.callers(due_by=time.time()))

    async def give_up(self) -> None:
        """Delete pending callbacks whose time is over, and report those never acknowledged."""
        more = True
        while more:
            undelivered, more = await self._callbacks.give_up(time.time())
            for caller, count in undelivered.items():
                metrics.CALLBACKS.labels(caller, "given_up").inc(count)
                logger.error("callbacks were given up", extra={"caller": caller, "count": count})

    def check_new_ca_file(self, settings: CallbackSettings) -> None:
        """Raise `BadCredentials` unless it is usable. New connections read it by themselves."""
        if settings.ca_file != self._settings.ca_file:
            raise BadCredentials("ca_file names another file, which needs a restart")
        check_ca_file(settings.ca_file)

    async def close(self) -> None:
        await asyncio.gather(*(sender.close(_DRAIN_TIME) for sender in self._senders.values()))

    def _wake(self, callers: Iterable[str]) -> None:
        for caller in callers:
            if caller not in self._senders:
                self._senders[caller] = WebhookSender(caller, self._settings, self._database)
            self._senders[caller].wake()
