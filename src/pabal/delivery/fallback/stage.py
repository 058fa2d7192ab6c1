"""The fallback stage: starts a message's next channel once all its deliveries have failed."""

import time
from collections.abc import Sequence

from pabal.consumer import Batch, Record
from pabal.delivery.completion import complete
from pabal.delivery.dispatch import Dispatcher
from pabal.delivery.fallback.rules import FallbackNotice, FallbackPlan
from pabal.delivery.fallback.store import FallbackStore
from pabal.delivery.records import RecordBuilder
from pabal.domain.messages import Lane
from pabal.domain.tenants import tenant_for
from pabal.framework.records import value_of
from pabal.framework.wiring import Wiring
from pabal.keys.shares import CallerShares


class FallbackStage:
    def __init__(self, lane: Lane, wiring: Wiring) -> None:
        self._lane = lane
        self._records = RecordBuilder(wiring.topics)
        self._dispatcher = Dispatcher(wiring.settings)
        self._log, self._fallbacks = wiring.backends.log, FallbackStore(wiring.backends.database)

    async def handle(self, records: Sequence[Record[FallbackPlan | FallbackNotice]]) -> None:
        values = list(map(value_of, records))
        plans = [
            each for each in values if isinstance(each, FallbackPlan) and each.message.fallback
        ]
        notices = [each for each in values if isinstance(each, FallbackNotice)]
        misses = [notice for notice in notices if not notice.drops_plan]
        now = time.time()

        # Their plans may be gone, so history is told that no fallback will come.
        late = [
            complete(miss.too_late(self._lane, now), miss.expires_at, has_fallback=False)
            for miss in misses
            if miss.expires_at <= now
        ]
        await self._log.append(self._records.to_complete(late))

        await self._fallbacks.drop([notice for notice in notices if notice.drops_plan])
        if due := await self._fallbacks.note(plans, misses):
            # A crash between these two starts the channel again, which dedup markers absorb.
            messages = [plan.message.fallen_back(now) for plan in due]
            start = self._dispatcher.start
            await self._log.append([r for m in messages for r in start(m, m.channel, now)])
            await self._fallbacks.finish(due)


def _tenant(record: Record[FallbackPlan | FallbackNotice]) -> str:
    """Return one tenant for a message's plan and all its notices, so that they keep their order."""
    note = record.value
    about = note.message if isinstance(note, FallbackPlan) else note
    return tenant_for(about.caller or "", about.campaign)


async def add_fallback(wiring: Wiring) -> None:
    """Add a fallback consumer for each lane."""
    for lane in wiring.lanes:
        wiring.consume(
            f"fallback.{lane}",
            FallbackPlan | FallbackNotice,
            topics=[wiring.topics.fallback(lane)],
            handler=FallbackStage(lane, wiring).handle,
            batch=Batch(size=500, wait=0),
            fairness=wiring.shared(CallerShares).fairness(_tenant, 2),
            concurrency=8,
        )
