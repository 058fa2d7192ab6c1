"""The dead-letters stage: files each letter in the store, and runs the replays."""

import time
from collections.abc import Sequence

from pabal.consumer import Batch, Record
from pabal.dead_letters.parsing import arrival
from pabal.dead_letters.replays import Replays
from pabal.dead_letters.store import DeadLetterStore
from pabal.framework.wiring import Wiring

_LOOK_FOR_JOBS_EVERY = 1.0


async def add_dead_letters(wiring: Wiring) -> None:
    settings, topics = wiring.settings, wiring.topics
    every = topics.all(
        settings.routes, settings.topics.retention, follow_ups=bool(settings.channels)
    )
    retentions = {topic.name: topic.retention for topic in every}
    keep_for = retentions.pop(topics.dead_letters)

    async def file(records: Sequence[Record[bytes]]) -> None:
        now = time.time()
        arrivals = [arrival(record, topics.prefix, now) for record in records]
        # An older one has been cleared, and with it what was done about it.
        if fresh := [each for each in arrivals if each.letter.died_at + keep_for > now]:
            await DeadLetterStore(wiring.backends.database).add(fresh, keep_for)

    wiring.consume(
        "dead-letters",
        None,
        topics=[topics.dead_letters],
        handler=file,
        dead_letters=None,
        ordering="unordered",
        batch=Batch(size=500, wait=0.02),
        concurrency=1,
    )
    replays = Replays(topics, retentions.keys(), wiring.backends)
    wiring.repeat("replays", _LOOK_FOR_JOBS_EVERY, replays.run)
