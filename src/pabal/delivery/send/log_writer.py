"""Batches everything that one lane's sends write to the log into shared appends."""

import logging
from collections import Counter

from pabal.delivery.completion import Completion
from pabal.delivery.records import RecordBuilder
from pabal.domain.events import DeliveryEvent, Event
from pabal.domain.messages import Lane
from pabal.domain.outcomes import Verdict
from pabal.domain.receipts import Awaited, ReceivedReceipt
from pabal.framework.topics import Topics
from pabal.infra import metrics
from pabal.infra.backend_retry import append_until_written
from pabal.infra.batching import Batcher
from pabal.log import Log, Produce

logger = logging.getLogger(__name__)
Item = Completion | Event | Awaited | ReceivedReceipt | Produce


class LogWriter(Batcher[Item, None]):
    """Appends what is submitted, retrying through an outage, and counts the calls in metrics."""

    def __init__(self, lane: Lane, topics: Topics, log: Log, spacing: float) -> None:
        super().__init__(self._append, spacing)
        self._lane = lane
        self._records = RecordBuilder(topics)
        self._log = log

    async def _append(self, items: list[Item]) -> None:
        completions = [item for item in items if type(item) is Completion]
        events = [completion.event for completion in completions]
        other_events: list[Event] = []
        records = []
        if len(completions) < len(items):
            events += [item for item in items if type(item) is DeliveryEvent]
            other_events += [item for item in items if isinstance(item, Event)]
            records += [item for item in items if type(item) is Produce]
            records += self._records.to_receipts(
                [i for i in items if isinstance(i, Awaited | ReceivedReceipt)]
            )
        records += self._records.to_complete(completions, other_events)
        await append_until_written(self._log, records)
        self._count(events)
        metrics.count_calls(events)

    def _count(self, events: list[DeliveryEvent]) -> None:
        calls = Counter([(s.provider, s.verdict, s.code) for s in events if s.verdict])
        for (provider, verdict, code), count in calls.items():
            metrics.ATTEMPTS.labels(self._lane, provider, verdict).inc(count)
            if verdict is Verdict.ACCOUNT:
                fields = {"lane": self._lane, "provider": provider, "code": code, "count": count}
                logger.error("the vendor refuses our account", extra=fields)
