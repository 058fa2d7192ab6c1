"""The fallback stage: starts a message's next channel once all its deliveries have failed."""

import time
from collections.abc import Sequence

from pabal.consumer import Record
from pabal.domain.fallback import Miss, Plan
from pabal.log import Log
from pabal.pipeline.records import value_of
from pabal.pipeline.topics import Topics
from pabal.store import Store


class FallbackStage:
    def __init__(self, topics: Topics, log: Log, store: Store) -> None:
        self._topics = topics
        self._log = log
        self._store = store

    async def handle(self, records: Sequence[Record[Plan | Miss]]) -> None:
        notes = list(map(value_of, records))
        now = time.time()
        # Their plans may be gone, so history is told that no more will come.
        late = [miss for miss in notes if isinstance(miss, Miss) and miss.expires_at <= now]
        await self._log.append(self._topics.to_history([miss.too_late(now) for miss in late]))
        due = await self._store.fallbacks.note(
            [note for note in notes if isinstance(note, Plan) and note.message.fallback],
            [note for note in notes if isinstance(note, Miss)],
        )
        if not due:
            return
        # A crash between these two starts the channel again, under ids whose marks absorb it.
        messages = [plan.message.fallen_back(now) for plan in due]
        await self._log.append([r for m in messages for r in self._topics.to_start(m, m.channel)])
        await self._store.fallbacks.finish(due)
