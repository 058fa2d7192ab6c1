"""Testing a handler with no broker.

`record` makes one record to call a handler with. `consume` runs the real consumer over a few.
`MemoryLog` is for tests that need more: restarts, rebalances, or several topics.
"""

import asyncio
import math
import threading
import time
import zlib
from collections import defaultdict, deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pabal.consumer.assignment import Assignment
from pabal.consumer.consumer import ParallelConsumer
from pabal.consumer.lease import Lease
from pabal.consumer.record import Record, Value
from pabal.consumer.snapshot import Snapshot
from pabal.consumer.subscription import Subscription
from pabal.consumer.tracked_record import TrackedRecord
from pabal.log.interface import (
    Checkpoint,
    CommitResult,
    ConsumerHealth,
    Fetched,
    Listener,
    Partition,
    Produce,
    StoredMessage,
    Topic,
)


def record(
    value: Value,
    *,
    key: bytes | str | None = None,
    headers: Mapping[str, bytes | str | None] | None = None,
    topic: str = "test",
    partition: int = 0,
    offset: int = 0,
    attempt: int = 1,
) -> Record[Value]:
    """Make a record to call a handler with. `value` is what the handler sees, already decoded."""
    lease = Lease()
    lease.begin(math.inf, 0.0)
    raw = Produce(topic, value if isinstance(value, bytes) else None, key, headers)
    assignment = Assignment(Partition(topic, partition), lease)
    [made] = TrackedRecord.from_messages([_store(raw, offset)], assignment, time.monotonic())
    made.value, made.attempt = value, attempt
    return made


async def consume(
    handler: Callable[[Any], object] | Mapping[str, Callable[[Any], object]],
    records: Sequence[Produce],
    *,
    topics: Sequence[str] | None = None,
    timeout: float = 10.0,
    **options: Any,
) -> "MemoryLog":
    """Run a consumer with these options until all `records` are finished, and return its log.

    It reads the records' topics, or else `topics`, and then waits only for the records in those.
    Raises TimeoutError if some are still unfinished after `timeout` seconds.
    """
    log = MemoryLog()
    await log.append(records)
    if topics is None:
        topics = [
            *(each.topic for each in records),
            *(handler if isinstance(handler, Mapping) else ()),
        ]
    read = Subscription(topics, options.get("dead_letters")).resolve(await log.topic_names())
    records = [each for each in records if each.topic in read]
    consumer = ParallelConsumer(log.group("test"), topics, handler, **{"drain_time": 0, **options})
    run = asyncio.create_task(consumer.run())
    deadline = time.monotonic() + timeout
    try:
        while not run.done() and (left := _unfinished(consumer.snapshot(), len(records))):
            if time.monotonic() > deadline:
                raise TimeoutError(f"{left} records are unfinished: {consumer.snapshot()}")
            await asyncio.sleep(0.005)
    finally:
        consumer.stop()
        await run
    return log


def _unfinished(snapshot: Snapshot, records: int) -> int:
    """Count unfinished records. `completed` alone would not do, since it counts `Parts`."""
    return max(records - snapshot.completed, snapshot.buffered + snapshot.left_behind)


class MemoryLog:
    """A `Log` in memory. Every topic exists, with so many partitions; a group has one member."""

    def __init__(self, partitions: int = 1) -> None:
        self.partitions = partitions
        self.messages: defaultdict[Partition, list[StoredMessage]] = defaultdict(list)
        self.changed = threading.Condition()
        self._groups: dict[str, MemoryGroup] = {}

    def records(self, topic: str) -> list[Produce]:
        """What a topic holds, partition by partition."""
        return [
            Produce(topic, message.value(), message.key(), message.headers())
            for number in range(self.partitions)
            for message in self.messages[Partition(topic, number)]
        ]

    async def append(self, records: Sequence[Produce]) -> None:
        with self.changed:
            for each in records:
                number = zlib.crc32(each.key or b"") % self.partitions
                messages = self.messages[Partition(each.topic, number)]
                messages.append(_store(each, len(messages)))
            self.changed.notify_all()

    def group(self, name: str) -> "MemoryGroup":
        return self._groups.setdefault(name, MemoryGroup(name, self, {}))

    async def create_topics(self, topics: Sequence[Topic]) -> None:
        for topic in topics:
            self.messages.setdefault(Partition(topic.name, 0), [])

    async def topic_names(self) -> list[str]:
        return list({partition.topic for partition in self.messages.copy()})

    async def ping(self) -> None:
        pass

    async def close(self) -> None:
        pass


@dataclass
class MemoryGroup:
    name: str
    log: MemoryLog
    checkpoints: dict[Partition, Checkpoint]
    reader: "MemoryReader | None" = None

    def open(self, topics: Sequence[str], listener: Listener) -> "MemoryReader":
        self.reader = MemoryReader(self, topics, listener)
        return self.reader

    def open_range_reader(self) -> "MemoryRangeReader":
        return MemoryRangeReader(self.log)

    async def rebalance(self, *, lost: bool = False) -> None:
        """Take every partition from the running consumer, gracefully or not, and give it back."""
        if self.reader is None:
            raise RuntimeError("no consumer has joined this group yet")
        await asyncio.to_thread(self.reader.rebalance(lost=lost).wait)


class MemoryReader:
    lease = math.inf

    def __init__(self, group: MemoryGroup, topics: Sequence[str], listener: Listener) -> None:
        self._group = group
        self._log = group.log
        self._listener = listener
        self._partitions: list[Partition] = []
        self.positions: dict[Partition, int] = {}
        self.paused: set[Partition] = set()
        self._events: deque[Callable[[], None]] = deque()
        self._woken = False
        self.subscribe(topics)

    def subscribe(self, topics: Sequence[str]) -> None:
        numbers = range(self._log.partitions)
        partitions = [Partition(topic, number) for topic in topics for number in numbers]
        self._events.append(lambda: self._change_to(partitions))

    def rebalance(self, *, lost: bool) -> threading.Event:
        over = threading.Event()
        withdraw = self._listener.lost if lost else self._listener.revoked
        self._events.append(lambda: withdraw(self._partitions))
        self._events.extend([lambda: self._assign(self._partitions), over.set])
        self.wake()
        return over

    def poll(self, timeout: float, limit: int) -> list[Fetched]:
        while self._events:
            self._events.popleft()()
        with self._log.changed:
            self._log.changed.wait_for(lambda: self._woken or self._behind(), timeout)
            self._woken = False
            behind = self._behind()
            return [self._read(partition, max(1, limit // len(behind))) for partition in behind]

    def wake(self) -> None:
        with self._log.changed:
            self._woken = True
            self._log.changed.notify_all()

    def health(self) -> ConsumerHealth:
        return ConsumerHealth()

    def check_topic(self, topic: str) -> bool:
        return True

    def pause(self, partition: Partition) -> None:
        self.paused.add(partition)

    def resume(self, partition: Partition) -> None:
        self.paused.remove(partition)

    def seek(self, partition: Partition, offset: int) -> None:
        self.positions[partition] = offset

    def start_offset(self, partition: Partition) -> int:
        return 0

    def end_offset(self, partition: Partition, *, fresh: bool) -> int:
        return len(self._log.messages[partition])

    def commit(self, checkpoints: Mapping[Partition, Checkpoint]) -> CommitResult:
        self._group.checkpoints.update(checkpoints)
        return CommitResult.STORED

    def start_commit(self, checkpoints: Mapping[Partition, Checkpoint]) -> None:
        self._listener.committed(self.commit(checkpoints))

    def close(self) -> None:
        pass

    def _change_to(self, partitions: list[Partition]) -> None:
        if dropped := [each for each in self._partitions if each not in partitions]:
            self._listener.revoked(dropped)
        for partition in dropped:
            del self.positions[partition]
        self._partitions = partitions
        if added := [each for each in partitions if each not in self.positions]:
            self._assign(added)

    def _assign(self, partitions: list[Partition]) -> None:
        checkpoints = {each: self._group.checkpoints.get(each) for each in partitions}
        self.paused.difference_update(partitions)
        for partition, checkpoint in checkpoints.items():
            in_range = checkpoint and checkpoint.offset <= len(self._log.messages[partition])
            self.positions[partition] = checkpoint.offset if checkpoint and in_range else 0
        self._listener.assigned(checkpoints)

    def _behind(self) -> list[Partition]:
        return [
            partition
            for partition, position in self.positions.items()
            if partition not in self.paused and position < len(self._log.messages[partition])
        ]

    def _read(self, partition: Partition, limit: int) -> Fetched:
        start = self.positions[partition]
        messages = self._log.messages[partition][start : start + limit]
        self.positions[partition] = start + len(messages)
        return Fetched(partition, messages, self.positions[partition])


@dataclass
class MemoryRangeReader:
    log: MemoryLog

    def read(self, partition: Partition, offset: int, limit: int, timeout: float) -> Fetched:
        messages = self.log.messages[partition][offset : offset + limit]
        return Fetched(partition, messages, offset + len(messages))

    def close(self) -> None:
        pass


def _store(record: Produce, offset: int) -> StoredMessage:
    return StoredMessage(offset, record.key, record.value, record.headers, int(time.time() * 1000))
