"""Reading the embedded log. A reader owns partition 0 of each topic that it subscribes to."""

import math
import threading
import time
from collections import deque
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field

from pabal.log.embedded import tables
from pabal.log.interface import (
    Checkpoint,
    CommitResult,
    ConsumerHealth,
    Fetched,
    Listener,
    LogBroken,
    Partition,
    StoredMessage,
)
from pabal.log.sqlite import DISK_TIMEOUT, Closed, DiskUnavailable, SqliteFile

_POLL_BYTES = 4 << 20


class LogInUse(Exception):
    """Another process has the log open, or this group already has a reader of the topic."""


class TopicEnds:
    """Tracks each topic's end offset, and wakes its readers when that moves. Thread-safe."""

    def __init__(self, ends: dict[str, int]) -> None:
        self.ends = ends
        self.closed = False
        self._readers: dict[tuple[str, str], threading.Event] = {}
        self._lock = threading.Lock()

    def register(self, group: str, topics: Sequence[str], wake_up: threading.Event) -> None:
        """Have `wake_up` set when these topics grow, in place of any earlier ones."""
        with self._lock:
            for topic in topics:
                if self._readers.get((group, topic), wake_up) is not wake_up:
                    raise LogInUse(f"group {group} already has a reader of {topic}")
            self._readers = {key: own for key, own in self._readers.items() if own is not wake_up}
            self._readers.update({(group, topic): wake_up for topic in topics})

    def unregister(self, wake_up: threading.Event) -> None:
        with self._lock:
            self._readers = {key: own for key, own in self._readers.items() if own is not wake_up}

    def advance(self, ends: Mapping[str, int]) -> None:
        """Record new end offsets, which must already be on disk."""
        with self._lock:
            self.ends.update(ends)
            for (_, topic), wake_up in self._readers.items():
                if topic in ends:
                    wake_up.set()


@dataclass(slots=True)
class _Cursor:
    partition: Partition
    position: int = 0
    paused: bool = False
    read_ahead: list[StoredMessage] = field(default_factory=list)


class EmbeddedReader:
    """Reads the embedded log for one group. It sleeps until an append wakes it."""

    lease = math.inf

    def __init__(
        self,
        database: SqliteFile,
        topic_ends: TopicEnds,
        group: str,
        topics: Sequence[str],
        listener: Listener,
    ) -> None:
        self._database = database
        self._topic_ends = topic_ends
        self._group = group
        self._opened_at = time.time()
        self._listener = listener
        self._cursors: dict[str, _Cursor] = {}
        self._turns: deque[_Cursor] = deque()
        self._new_topics: Sequence[str] | None = None  # until the next poll
        self._commit: Future[None] | None = None
        self._wake_up = threading.Event()
        self._check_open()
        self._connection = database.connect_reader()
        try:
            self.subscribe(topics)
        except LogInUse:
            self._connection.close()
            raise

    def subscribe(self, topics: Sequence[str]) -> None:
        self._topic_ends.register(self._group, topics, self._wake_up)
        self._new_topics = topics

    def poll(self, timeout: float, limit: int) -> Sequence[Fetched]:
        self._check_open()
        if (topics := self._new_topics) is not None:
            self._new_topics = None
            self._assign(topics)
        if not any(map(self._has_more, self._turns)):
            self._wake_up.wait(timeout)
        self._wake_up.clear()
        if self._commit and self._commit.done():
            finished, self._commit = self._commit, None
            self._listener.committed(_result(finished))
        return self._fetch(limit)

    def wake(self) -> None:
        self._wake_up.set()

    def health(self) -> ConsumerHealth:
        if missing := [topic for topic in self._cursors if topic not in self._topic_ends.ends]:
            reason = f"there is no topic {', '.join(missing)}"
            return ConsumerHealth(fetching=False, since=self._opened_at, reason=reason)
        return ConsumerHealth()

    def check_topic(self, topic: str) -> bool:
        if topic not in self._topic_ends.ends:
            raise ValueError("there is no such topic")
        return True

    def pause(self, partition: Partition) -> None:
        self._cursors[partition.topic].paused = True

    def resume(self, partition: Partition) -> None:
        self._cursors[partition.topic].paused = False

    def seek(self, partition: Partition, offset: int) -> None:
        cursor = self._cursors[partition.topic]
        cursor.position, cursor.read_ahead = offset, []

    def start_offset(self, partition: Partition) -> int:
        return tables.start_offset(self._connection, partition.topic)

    def end_offset(self, partition: Partition, *, fresh: bool) -> int | None:
        return self._topic_ends.ends.get(partition.topic)

    def commit(self, checkpoints: Mapping[Partition, Checkpoint]) -> CommitResult:
        return _result(self._store(checkpoints))

    def start_commit(self, checkpoints: Mapping[Partition, Checkpoint]) -> None:
        self._commit = self._store(checkpoints)
        self._commit.add_done_callback(lambda _: self.wake())

    def close(self) -> None:
        self._topic_ends.unregister(self._wake_up)
        self._connection.close()

    def _check_open(self) -> None:
        if self._topic_ends.closed:
            raise LogBroken("the log is closed")

    def _assign(self, topics: Sequence[str]) -> None:
        if dropped := [topic for topic in self._cursors if topic not in topics]:
            self._listener.revoked([Partition(topic, 0) for topic in dropped])
        stored = tables.checkpoints(self._connection, self._group)
        added = {each: _Cursor(Partition(each, 0)) for each in topics if each not in self._cursors}
        for topic, cursor in added.items():
            if topic in stored and stored[topic].offset <= self._end(cursor):
                cursor.position = stored[topic].offset
        self._cursors = {each: added.get(each) or self._cursors[each] for each in topics}
        self._turns = deque(self._cursors.values())
        if added:
            self._listener.assigned({Partition(topic, 0): stored.get(topic) for topic in added})

    def _end(self, cursor: _Cursor) -> int:
        return self._topic_ends.ends.get(cursor.partition.topic, 0)

    def _has_more(self, cursor: _Cursor) -> bool:
        return not cursor.paused and cursor.position < self._end(cursor)

    def _fetch(self, limit: int) -> list[Fetched]:
        ready = list(filter(self._has_more, self._turns))[:limit]
        self._turns.rotate(-1)
        return [
            self._take(cursor, limit // len(ready), _POLL_BYTES // len(ready)) for cursor in ready
        ]

    def _take(self, cursor: _Cursor, count: int, size: int) -> Fetched:
        end = self._end(cursor)  # Taken first: whatever is below it and not found was deleted.
        available = cursor.read_ahead or tables.read(
            self._connection, cursor.partition.topic, cursor.position, count, size
        )
        messages, cursor.read_ahead = available[:count], available[count:]
        cursor.position = messages[-1].offset() + 1 if messages else end
        return Fetched(cursor.partition, messages, cursor.position)

    def _store(self, checkpoints: Mapping[Partition, Checkpoint]) -> Future[None]:
        commit = self._group, dict(checkpoints)
        try:
            return self._database.start_write(tables.store_checkpoints, commit)
        except Closed as error:
            raise LogBroken(str(error)) from None


def _result(commit: Future[None]) -> CommitResult:
    try:
        commit.result(DISK_TIMEOUT)
    except (DiskUnavailable, TimeoutError):
        return CommitResult.FAILED
    return CommitResult.STORED
