"""Chooses the queue that starts the next attempt, within the concurrency limits. No I/O."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from heapq import heapify, heappop, heappush
from itertools import count

from pabal.consumer.lease import Lease
from pabal.consumer.offset_map import OffsetMap
from pabal.consumer.options import ConsumerOptions
from pabal.consumer.tracked_record import TrackedRecord
from pabal.consumer.work import PartitionWork
from pabal.consumer.work_queue import WorkQueue
from pabal.log.interface import Partition


class Scheduler:
    """Gives partitions turns in rotation. `claim` takes a slot; `finish` or `settle` returns it."""

    def __init__(self, options: ConsumerOptions) -> None:
        self.works: dict[Partition, PartitionWork] = {}
        self.running = 0  # attempts; a batch is one
        self.done = 0  # records, dead letters included
        self.wake_at: Callable[[float], None] = lambda due: None  # asks for a `release_due` call
        self._options = options
        self._topic_slots: dict[str, int] = {}  # those free, of topics with a cap
        self._batch_size = options.batch.size if options.batch else 1
        self._batch_wait = options.batch.wait if options.batch else 0.0
        self._rotation: deque[WorkQueue] = deque()  # includes every queue with a ready record
        self._timers: list[tuple[float, int, WorkQueue]] = []  # a heap
        self._tie_breaker = count()

    def create_work(
        self, partition: Partition, lease: Lease, restored: OffsetMap | None
    ) -> PartitionWork:
        """Make the work state of a new assignment, on any thread. `add` starts to schedule it."""
        return PartitionWork(partition, lease, restored, self._options)

    def add(self, work: PartitionWork) -> None:
        self.works[work.partition] = work
        if (cap := self._options.topic_concurrency.get(work.topic)) is not None:
            self._topic_slots.setdefault(work.topic, cap)

    def retire(self, work: PartitionWork) -> None:
        """End an assignment. Its queues leave the rotation when their turn comes."""
        work.retire()
        if self.works.get(work.partition) is work:
            del self.works[work.partition]
        self._timers = [timer for timer in self._timers if timer[2].buffer is not work]
        heapify(self._timers)

    def mark_ready(self, work: PartitionWork) -> None:
        """Put a partition in the rotation. Call it after anything that may make a record ready."""
        for queue in work.take_changed_queues():
            self._update(queue)

    def claim(self, now: float) -> WorkQueue | None:
        """Take a slot and return the next queue with a ready record, if any can start."""
        if self.running >= self._options.concurrency:
            return None
        rotation = self._rotation
        if rotation and not (self._batch_wait or self._topic_slots):  # the usual case, for speed
            queue = rotation[0]
            if (queue.arrivals or queue.unblocked) and queue.buffer.open:
                if rotation[-1] is not queue:
                    rotation.rotate(-1)
                self.running += 1
                return queue
        return self._claim_from(rotation, now)

    def finish(self, queue: WorkQueue, record: TrackedRecord) -> None:
        """End a successful attempt on a single record. The assignment must not be lost."""
        self.running -= 1
        self.done += 1
        if self._topic_slots and queue.topic in self._topic_slots:
            self._topic_slots[queue.topic] += 1
        queue.finish(record, False)
        if (queue.unblocked and not queue.in_rotation) or queue.key_limiter is not None:
            self._update(queue)

    def settle(
        self, queue: WorkQueue, batch: Sequence[TrackedRecord], again: Mapping[TrackedRecord, float]
    ) -> None:
        """End any attempt, as `WorkQueue.settle` does. A lost assignment's result is ignored."""
        self.running -= 1
        if queue.topic in self._topic_slots:
            self._topic_slots[queue.topic] += 1
        if not queue.buffer.lost:
            self.done += len(batch) - len(again)
            queue.settle(batch, again)
            self._update(queue)
        elif (successor := self.works.get(queue.buffer.partition)) is not None:
            queue = successor.queue_of(batch[0])
            queue.unblock_keys_of(batch)
            self._update(queue)

    def wake(self, queue: WorkQueue, record: TrackedRecord) -> None:
        """Make a record ready that was put back `UNTIL_WOKEN`."""
        heappush(queue.unblocked, record.offset)
        self._update(queue)

    def startable(self, now: float) -> int:
        """Estimate how many attempts could start now: zero exactly when `claim` would fail."""
        wanted = self._startable_in(self._rotation, now)
        return max(0, min(wanted, self._options.concurrency - self.running))

    def release_due(self, now: float) -> float:
        """Make delayed records ready that are due. Returns when to call it next."""
        timers = self._timers
        while timers and timers[0][0] <= now:
            due, _, queue = heappop(timers)
            if due == queue.timer:  # else an earlier timer has replaced this one
                queue.timer = math.inf
                queue.release_due(now)
                self._update(queue)
        soonest = timers[0][0] if timers else math.inf
        if self._batch_wait:
            for queue in self._queues_in_rotation():
                if queue.ready and (due := self._batch_due_at(queue)) > now:
                    soonest = min(soonest, due)
        return soonest

    def _claim_from(self, rotation: deque[WorkQueue], now: float) -> WorkQueue | None:
        passed = 0
        while passed < len(rotation):
            queue = rotation[0]
            if not ((queue.arrivals or queue.unblocked) and queue.buffer.open):
                rotation.popleft().in_rotation = False
                continue
            rotation.rotate(-1)
            if self._batch_wait and not self._is_batch_due(queue, now):
                passed += 1
                continue
            if queue.topic in self._topic_slots:
                if not self._topic_slots[queue.topic]:
                    passed += 1
                    continue
                self._topic_slots[queue.topic] -= 1
            self.running += 1
            return queue
        return None

    def _update(self, queue: WorkQueue) -> None:
        """Take note of a queue's ready records and of its next due time."""
        if queue.ready and not queue.in_rotation:
            queue.in_rotation = True
            self._enter_rotation(queue)
        if (due := queue.next_due) < queue.timer:
            queue.timer = due
            heappush(self._timers, (due, next(self._tie_breaker), queue))
            self.wake_at(due)

    def _enter_rotation(self, queue: WorkQueue) -> None:
        self._rotation.append(queue)

    def _queues_in_rotation(self) -> Iterable[WorkQueue]:
        return self._rotation

    def _startable_in(self, queues: Iterable[WorkQueue], now: float) -> int:
        wanted: dict[str, int] = {}
        for queue in queues:
            if not (queue.buffer.open and queue.ready):
                continue
            if not self._batch_wait or self._is_batch_due(queue, now):
                attempts = math.ceil(queue.startable / self._batch_size)
                wanted[queue.topic] = wanted.get(queue.topic, 0) + attempts
        return sum(min(n, self._topic_slots.get(topic, n)) for topic, n in wanted.items())

    def _batch_due_at(self, queue: WorkQueue) -> float:
        return queue.first_ready().arrived_at + self._batch_wait

    def _is_batch_due(self, queue: WorkQueue, now: float) -> bool:
        return self._batch_due_at(queue) <= now or queue.can_fill(self._batch_size)
