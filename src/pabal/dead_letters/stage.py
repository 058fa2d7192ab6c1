"""The dead-letters stage: stores each dead letter in the database, and runs the replay jobs."""

import time
from collections.abc import Sequence

from pabal.consumer import Batch, Record
from pabal.dead_letters.parsing import parse_dead_letter
from pabal.dead_letters.replays import ReplayRunner
from pabal.dead_letters.store import DeadLetterStore
from pabal.framework.wiring import Wiring

_JOB_POLL_INTERVAL = 1.0


async def add_dead_letters(wiring: Wiring) -> None:
    settings, topics = wiring.settings, wiring.topics
    every = topics.all(
        settings.routes, settings.topics.retention, follow_ups=bool(settings.channels)
    )
    retentions = {topic.name: topic.retention for topic in every}
    keep_for = retentions.pop(topics.dead_letters)
    store = DeadLetterStore(wiring.backends.database)

    async def handle(records: Sequence[Record[bytes]]) -> None:
        now = time.time()
        arrivals = [parse_dead_letter(record, topics.prefix, now) for record in records]
        # An older one's row has expired, so storing it again would undo its replay or discard.
        if fresh := [each for each in arrivals if each.letter.died_at + keep_for > now]:
            await store.add(fresh, keep_for)

    wiring.consume(
        "dead-letters",
        None,
        topics=[topics.dead_letters],
        handler=handle,
        dead_letters=None,
        ordering="unordered",
        batch=Batch(size=500, wait=0.02),
        concurrency=1,
    )
    replays = ReplayRunner(topics, retentions.keys(), wiring.backends)
    wiring.repeat("replays", _JOB_POLL_INTERVAL, replays.run)
