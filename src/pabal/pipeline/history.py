"""The history stage: writes events to the store, at its own pace."""

from collections.abc import Sequence

from pabal.consumer import Record
from pabal.domain.events import Events
from pabal.pipeline.records import value_of
from pabal.store import Store


class HistoryStage:
    def __init__(self, store: Store) -> None:
        self._store = store

    async def handle(self, records: Sequence[Record[Events]]) -> None:
        batches = list(map(value_of, records))
        # First, so that whoever reads of a dead token finds it retired.
        if retirements := [retirement for events in batches for retirement in events.retirements]:
            await self._store.devices.retire(retirements)
        await self._store.history.write(
            [accepted for events in batches for accepted in events.accepted],
            [step for events in batches for step in events.steps],
        )
