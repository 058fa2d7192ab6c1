"""Whose turn it is among the assigned partitions, within the caps. No I/O and no clock."""

import math
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any

from pabal.consumer.options import Options
from pabal.consumer.record import Record
from pabal.consumer.work import PartitionWork
from pabal.log.interface import Partition


class Schedule:
    """Every `claim` takes one slot, which `finish` or `settle` gives back."""

    def __init__(self, options: Options) -> None:
        self.works: dict[Partition, PartitionWork] = {}
        self.running = 0  # attempts; a batch is one
        self.done = 0  # records, dead letters included
        self._options = options
        self._topic_slots = dict(options.topic_concurrency)  # those free, of topics with a cap
        self._batch_size = options.batch.size if options.batch else 1
        self._batch_wait = options.batch.wait if options.batch else 0.0
        self._turns: deque[PartitionWork] = deque()  # every work with a ready record is here
        self._enlisted: set[PartitionWork] = set()

    def add(self, work: PartitionWork) -> None:
        self.works[work.partition] = work

    def retire(self, work: PartitionWork) -> None:
        work.retire()
        if self.works.get(work.partition) is work:
            del self.works[work.partition]
        if work in self._enlisted:
            self._enlisted.remove(work)
            self._turns.remove(work)

    def enlist(self, work: PartitionWork) -> None:
        """Call after anything that may have made a record ready."""
        if work not in self._enlisted:
            self._enlisted.add(work)
            self._turns.append(work)

    def claim(self, now: float) -> PartitionWork | None:
        """Take a slot for the next partition in turn. The caller then takes records from it."""
        if self.running >= self._options.concurrency:
            return None
        turns, topic_slots = self._turns, self._topic_slots
        passed = 0
        while passed < len(turns):
            work = turns[0]
            if not (work.open and (work._fresh or work._released)):
                self._enlisted.remove(turns.popleft())
                continue
            turns.rotate(-1)
            if self._batch_wait and not self._is_ripe(work, now):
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

    def finish(self, record: Record[Any]) -> None:
        """A record that ran alone is done, and its assignment has not been retired."""
        work = record._work
        self.running -= 1
        self.done += 1
        if work.topic in self._topic_slots:
            self._topic_slots[work.topic] += 1
        if record._next is not None and work not in self._enlisted:
            self.enlist(work)
        work.finish(record)

    def settle(self, batch: Sequence[Record[Any]], again: Mapping[Record[Any], float]) -> None:
        """End any attempt; see `PartitionWork.settle`. A late result counts for nothing."""
        work = batch[0]._work
        self.running -= 1
        if work.topic in self._topic_slots:
            self._topic_slots[work.topic] += 1
        if not work.lost:
            self.done += len(batch) - len(again)
            work.settle(batch, again)
            self.enlist(work)
        elif (heir := self.works.get(work.partition)) is not None:
            heir.disinherit(batch)
            self.enlist(heir)

    def startable(self, now: float) -> int:
        """About how many attempts could start now. It is zero exactly when `claim` would fail."""
        wanted: dict[str, int] = {}
        for work in self._turns:
            if work.open and work.ready and (not self._batch_wait or self._is_ripe(work, now)):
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
                self.enlist(work)
            if work.delayed:
                soonest = min(soonest, work.delayed[0][0])
            if self._batch_wait and work.ready and (ripe_at := self._ripe_at(work)) > now:
                soonest = min(soonest, ripe_at)
        return soonest

    def _ripe_at(self, work: PartitionWork) -> float:
        return work.first_ready()._arrived + self._batch_wait

    def _is_ripe(self, work: PartitionWork, now: float) -> bool:
        return self._ripe_at(work) <= now or work.can_fill(self._batch_size)
