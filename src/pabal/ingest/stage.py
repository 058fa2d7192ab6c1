"""The `ingest` role: one consumer for the request topics of all callers."""

import asyncio
import re
from contextlib import suppress
from dataclasses import replace

from pabal.consumer import Batch, ParallelConsumer, Retry
from pabal.consumer.subscription import DISCOVERY_INTERVAL
from pabal.delivery.intake.accepting import Intake
from pabal.delivery.intake.validation import Validator
from pabal.delivery.routing.slots import open_vendors
from pabal.framework.topics import Topics
from pabal.framework.wiring import Wiring
from pabal.ingest.handler import RequestHandler
from pabal.keys.auth import Keyring
from pabal.keys.store import KeyStore
from pabal.log import LogUnavailable
from pabal.log.kafka import KafkaLog

_WHATEVER_THE_SETTINGS = {
    "isolation.level": "read_committed",  # An aborted transaction must send nothing.
    "auto.offset.reset": "earliest",  # Records may come before a new topic is noticed.
}
_BATCHES_A_CALLER = 4
_CALLERS_AT_ONCE = 64


async def add_ingest(wiring: Wiring) -> None:
    settings, backends = wiring.settings, wiring.backends
    if not isinstance(backends.log, KafkaLog):
        return  # No other program can write to the embedded log.
    vendors = await wiring.stack.enter_async_context(open_vendors(settings))
    keyring = Keyring(KeyStore(backends.database), backends.state)
    wiring.stack.push_async_callback(keyring.close)
    await keyring.load()
    # An append that gave up half-way could let a key's later records overtake its earlier ones.
    intake = Intake(settings, replace(backends, intake_log=backends.log))
    handler = RequestHandler(wiring, keyring, Validator(settings, vendors), intake)
    wiring.parts["requests"] = RequestConsumer(backends.log, wiring.topics, handler)


class RequestConsumer(ParallelConsumer):
    """Reads every request topic. It joins its group only once there is one."""

    def __init__(self, log: KafkaLog, topics: Topics, handler: RequestHandler) -> None:
        group = log.group(topics.requests_group)
        super().__init__(
            replace(group, properties=group.properties | _WHATEVER_THE_SETTINGS),
            [f"^{re.escape(topics.requests(''))}."],
            handler.handle,
            ordering="partition",
            batch=Batch(size=500),
            concurrency=_CALLERS_AT_ONCE * _BATCHES_A_CALLER,
            topic_concurrency=_BATCHES_A_CALLER,
            retry=Retry(first_delay=0.1, max_delay=3),
        )
        self._kafka = log
        self._request_topics = topics
        self._is_stopping = asyncio.Event()

    async def run(self) -> None:
        while not await self._has_topics():
            with suppress(TimeoutError):
                await asyncio.wait_for(self._is_stopping.wait(), DISCOVERY_INTERVAL)
                return
        await super().run()

    def stop(self) -> None:
        self._is_stopping.set()
        super().stop()

    async def _has_topics(self) -> bool:
        with suppress(LogUnavailable):
            return any(map(self._request_topics.caller_of, await self._kafka.topic_names()))
        return False
