"""Chooses the partition that starts the next attempt, within the concurrency limits. No I/O."""

import math
from collections import deque
from collections.abc import Mapping, Sequence

from pabal.consumer.options import ConsumerOptions
from pabal.consumer.tracked_record import TrackedRecord
from pabal.consumer.work import PartitionWork
from pabal.log.interface import Partition


class Scheduler:
    """Gives partitions turns in rotation. `claim` takes a slot; `finish` or `settle` returns it."""

    def __init__(self, options: ConsumerOptions) -> None:
        self.works: dict[Partition, PartitionWork] = {}
        self.running = 0  # attempts; a batch is one
        self.done = 0  # records, dead letters included
        self._options = options
        self._topic_slots = dict(options.topic_concurrency)  # those free, of topics with a cap
        self._batch_size = options.batch.size if options.batch else 1
        self._batch_wait = options.batch.wait if options.batch else 0.0
        self._rotation: deque[PartitionWork] = (
            deque()
        )  # includes every partition with a ready record
        self._in_rotation: set[PartitionWork] = set()

    def add(self, work: PartitionWork) -> None:
        self.works[work.partition] = work

    def retire(self, work: PartitionWork) -> None:
        """End an assignment and remove it from the rotation."""
        work.retire()
        if self.works.get(work.partition) is work:
            del self.works[work.partition]
        if work in self._in_rotation:
            self._in_rotation.remove(work)
            self._rotation.remove(work)

    def mark_ready(self, work: PartitionWork) -> None:
        """Put a partition in the rotation. Call it after anything that may make a record ready."""
        if work not in self._in_rotation:
            self._in_rotation.add(work)
            self._rotation.append(work)

    def claim(self, now: float) -> PartitionWork | None:
        """Take a slot and return the next partition with a ready record, if any can start."""
        if self.running >= self._options.concurrency:
            return None
        rotation, topic_slots = self._rotation, self._topic_slots
        passed = 0
        while passed < len(rotation):
            work = rotation[0]
            if not (work.open and (work.arrivals or work.unblocked)):
                self._in_rotation.remove(rotation.popleft())
                continue
            rotation.rotate(-1)
            if self._batch_wait and not self._is_batch_due(work, now):
                passed += 1
                continue
            if work.topic in topic_slots:
                if not topic_slots[work.topic]:
                    passed += 1
                    continue
                topic_slots[work.topic] -= 1
            self.running += 1
            return work
        return None

    def finish(self, work: PartitionWork, record: TrackedRecord) -> None:
        """End a successful attempt on a single record. The assignment must not be lost."""
        self.running -= 1
        self.done += 1
        if work.topic in self._topic_slots:
            self._topic_slots[work.topic] += 1
        if record.next_in_key is not None and work not in self._in_rotation:
            self.mark_ready(work)
        work.finish(record)

    def settle(
        self,
        work: PartitionWork,
        batch: Sequence[TrackedRecord],
        again: Mapping[TrackedRecord, float],
    ) -> None:
        """End any attempt, as `PartitionWork.settle` does. The result of a lost assignment is
        ignored.
        """
        self.running -= 1
        if work.topic in self._topic_slots:
            self._topic_slots[work.topic] += 1
        if not work.lost:
            self.done += len(batch) - len(again)
            work.settle(batch, again)
            self.mark_ready(work)
        elif (successor := self.works.get(work.partition)) is not None:
            successor.unblock_keys_of(batch)
            self.mark_ready(successor)

    def startable(self, now: float) -> int:
        """Estimate how many attempts could start now: zero exactly when `claim` would fail."""
        wanted: dict[str, int] = {}
        for work in self._rotation:
            if work.open and work.ready and (not self._batch_wait or self._is_batch_due(work, now)):
                topic = work.topic
                wanted[topic] = wanted.get(topic, 0) + math.ceil(work.ready / self._batch_size)
        for topic in wanted.keys() & self._topic_slots.keys():
            wanted[topic] = min(wanted[topic], self._topic_slots[topic])
        return max(0, min(sum(wanted.values()), self._options.concurrency - self.running))

    def release_due(self, now: float) -> float:
        """Make due retries ready. Returns when the next retry or unfilled batch falls due."""
        soonest = math.inf
        for work in self.works.values():
            if work.delayed and work.delayed[0][0] <= now:
                work.release_due(now)
                self.mark_ready(work)
            if work.delayed:
                soonest = min(soonest, work.delayed[0][0])
            if self._batch_wait and work.ready and (due_at := self._batch_due_at(work)) > now:
                soonest = min(soonest, due_at)
        return soonest

    def _batch_due_at(self, work: PartitionWork) -> float:
        return work.first_ready().arrived_at + self._batch_wait

    def _is_batch_due(self, work: PartitionWork, now: float) -> bool:
        return self._batch_due_at(work) <= now or work.can_fill(self._batch_size)
