"""The history stage: writes events to the store, at its own pace."""

from collections.abc import Awaitable, Callable, Sequence

from pabal.consumer import Batch, Record
from pabal.domain.events import Events, Step
from pabal.log import Produce
from pabal.pipeline.records import value_of
from pabal.pipeline.wiring import Wiring
from pabal.store import Store

Notices = Callable[[Sequence[Step]], Awaitable[list[Produce]]]
"""What others must be told of steps that history now holds."""


async def add_history(wiring: Wiring, notices: Notices) -> None:
    wiring.consume(
        "history",
        Events,
        topics=[wiring.topics.events],
        handler=HistoryStage(wiring.backends.store, notices).handle,
        ordering="unordered",
        batch=Batch(size=200, wait=0.02),
        concurrency=1,
    )


class HistoryStage:
    def __init__(self, store: Store, notices: Notices) -> None:
        self._store = store
        self._notices = notices

    async def handle(self, records: Sequence[Record[Events]]) -> list[Produce]:
        batches = list(map(value_of, records))
        # First, so that whoever reads of a dead token finds it retired.
        if retirements := [retirement for events in batches for retirement in events.retirements]:
            await self._store.devices.retire(retirements)
        steps = [step for events in batches for step in events.steps]
        accepted = [accepted for events in batches for accepted in events.accepted]
        await self._store.history.write(accepted, steps)
        return await self._notices(steps)
