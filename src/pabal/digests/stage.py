"""The digests stage: stores the messages that wait for a digest, and sends the digests."""

import time
from collections.abc import Sequence

from pabal.consumer import Batch, Record
from pabal.delivery.intake.preparing import RequestPreparer
from pabal.delivery.intake.validation import Validator
from pabal.delivery.routing.slots import open_vendors
from pabal.digests.rules import waiting_event
from pabal.digests.sender import DigestSender
from pabal.digests.store import DigestStore
from pabal.domain.messages import Message
from pabal.framework.records import value_of
from pabal.framework.wiring import Wiring
from pabal.holds.follower import HoldFollower
from pabal.templates.cache import TemplateCache

_POLL_INTERVAL = 0.5


async def add_digests(wiring: Wiring) -> None:
    """Add the consumer of messages with a digest, and the timer that ends their windows."""
    database, topics = wiring.backends.database, wiring.topics
    store = DigestStore(database)

    async def collect(records: Sequence[Record[Message]]) -> None:
        messages, now = [each for each in map(value_of, records) if each.digest], time.time()
        await store.add(messages, now)
        events = [waiting_event(message, now) for message in messages]
        await wiring.backends.log.append(topics.to_history(events))

    wiring.consume(
        "digests",
        Message,
        topics=[topics.digests],
        handler=collect,
        ordering="unordered",
        batch=Batch(size=500, wait=0),
        concurrency=2,
    )
    await wiring.shared(HoldFollower).start()
    vendors = await wiring.stack.enter_async_context(open_vendors(wiring.settings))
    templates = TemplateCache(database, with_archived=True)
    preparer = RequestPreparer(Validator(wiring.settings, vendors), templates, database)
    wiring.repeat("digests.send", _POLL_INTERVAL, DigestSender(wiring, preparer).send_due)
