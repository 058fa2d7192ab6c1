"""Runs a record that holds several jobs as one attempt for each. No I/O and no clock.

Such a record stays at the head of its tenant's queue and hands out one `Part` at each of the
tenant's turns. So concurrency limits and fairness count parts, and a slow part holds up no other.
The record counts as started once its last part has, and is finished when all of them are. If some
failed, it is retried with only those. The offset map knows only whole records, so after a crash or
a rebalance every part of an unfinished record runs again.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

from pabal.consumer.backlog import Backlogs
from pabal.consumer.options import ConsumerOptions
from pabal.consumer.partition_buffer import PartitionBuffer
from pabal.consumer.tenant_queue import TenantQueue
from pabal.consumer.tracked_record import Part, TrackedRecord


class _SplitRecord:
    """The parts of one record: still to start, running, and to be retried."""

    __slots__ = ("due", "failed", "running", "waiting")

    def __init__(self, values: Sequence[Any]) -> None:
        self.waiting = list(reversed(values))
        self.running = 0
        self.failed: list[Any] = []
        self.due = 0.0


class SplittingQueue(TenantQueue):
    """A `TenantQueue` that starts a record part by part, where `split` gives it parts."""

    def __init__(
        self,
        tenant: Hashable,
        buffer: PartitionBuffer,
        backlogs: Backlogs,
        options: ConsumerOptions,
        restored_end: int,
        split: Callable[[Any], Sequence[Any] | None],
    ) -> None:
        super().__init__(tenant, buffer, backlogs, options, restored_end)
        self._split = split
        self._started_records: dict[TrackedRecord, _SplitRecord] = {}

    @property
    def startable(self) -> int:
        waiting = self._started_records.get(self.first_ready()) if self.ready else None
        return super().startable + (len(waiting.waiting) if waiting else 0)

    def take(self, now: float) -> TrackedRecord:
        whole = self.first_ready()
        if (parts := self._started_records.get(whole)) is None:
            if not (values := self._parts_of(whole)):
                return super().take(now)
            parts = self._started_records[whole] = _SplitRecord(values)
        part = Part(whole, parts.waiting.pop())
        parts.running += 1
        if parts.waiting:
            self.buffer.running += 1
            if self.tenant_limiter is not None:
                self.tenant_limiter.spend(1, now)
        else:
            super().take(now)
        return part

    def finish(self, record: TrackedRecord, follower_ran: bool) -> None:
        if type(record) is not Part:
            return super().finish(record, follower_ran)
        whole = record.whole
        parts = self._started_records[whole]
        parts.running -= 1
        if parts.running or parts.waiting:
            self.buffer.running -= 1
        elif parts.failed:
            due, parts.due = parts.due, 0.0
            parts.waiting, parts.failed = parts.failed, []
            super().settle([whole], {whole: due})
        else:
            del self._started_records[whole]
            super().finish(whole, False)
        return None

    def settle(self, batch: Sequence[TrackedRecord], again: Mapping[TrackedRecord, float]) -> None:
        if not batch or type(part := batch[0]) is not Part:
            return super().settle(batch, again)
        if part in again:
            parts = self._started_records[part.whole]
            parts.failed.append(part.value)
            parts.due = max(parts.due, again[part])
        return self.finish(part, False)

    def clear(self) -> None:
        super().clear()
        self._started_records.clear()

    def _parts_of(self, record: TrackedRecord) -> Sequence[Any] | None:
        if record.ordering_key is not None or record.value is None:
            return None
        try:
            return self._split(record)
        except Exception:  # The handler gets the whole record, and can say what is wrong with it.
            return None
