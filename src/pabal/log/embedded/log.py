"""The `Log` in one SQLite file, which lets a single process run without Kafka."""

import copy
import fcntl
from collections import defaultdict
from collections.abc import Awaitable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from sqlite3 import Connection
from typing import BinaryIO, Self

from pabal.log.embedded import tables
from pabal.log.embedded.range_reader import EmbeddedRangeReader
from pabal.log.embedded.reader import EmbeddedReader, LogInUse, TopicEnds
from pabal.log.interface import (
    Group,
    Listener,
    LogBroken,
    LogUnavailable,
    Produce,
    Reader,
    RecordRefused,
    Topic,
)
from pabal.log.sqlite import Closed, DiskUnavailable, SqliteFile, create_private

_Append = dict[str, list[tables.Entry]]


class EmbeddedLog:
    """A `Log` with one partition a topic, whose appends are atomic.

    Opens or creates the file at once, or raises `LogInUse` or `pabal.log.sqlite.UnusableFile`.
    """

    def __init__(self, path: Path) -> None:
        with ExitStack() as on_failure:
            self._lock = on_failure.enter_context(lock_log(path))
            self._database = SqliteFile(path, tables.FORMAT, sweep=tables.delete_old_runs)
            on_failure.pop_all()
        self._write = self._database.write_without_timeout
        # Bound once and shared with every view. A transaction merges only equal operations, and
        # two separate appends in it would both start from the same offset.
        self._append_operation = self._append
        with closing(self._database.connect_reader()) as connection:
            self._topic_ends = TopicEnds(tables.end_offsets(connection))

    def with_append_timeout(self) -> Self:
        """Return a view of this log whose appends raise `LogUnavailable` after a few seconds.

        Such an append may still be stored. The log's own appends wait for a slow disk instead.
        """
        view = copy.copy(self)
        view._write = self._database.write
        return view

    async def create_topics(self, topics: Sequence[Topic]) -> None:
        await _translating_errors(self._database.write(self._create_topics, topics))

    async def append(self, records: Sequence[Produce]) -> None:
        by_topic: _Append = defaultdict(list)
        for record in records:
            by_topic[record.topic].append(tables.entry(record))
        for topic in by_topic:
            if topic not in self._topic_ends.ends:
                raise RecordRefused(f"there is no topic {topic}")
        await _translating_errors(self._write(self._append_operation, by_topic))

    async def topic_names(self) -> list[str]:
        return list(self._topic_ends.ends)

    async def ping(self) -> None:
        await _translating_errors(self._database.ping())

    async def close(self) -> None:
        self._topic_ends.closed = True
        if await self._database.close():
            self._lock.close()

    def group(self, name: str) -> Group:
        return _Group(name, self, self._database, self._topic_ends)

    def _create_topics(self, connection: Connection, requests: list[Sequence[Topic]]) -> None:
        tables.create_topics(connection, requests)
        names = {topic.name for topics in requests for topic in topics}
        created = dict.fromkeys(names - self._topic_ends.ends.keys(), 0)
        self._database.after_commit(lambda: self._topic_ends.advance(created))

    def _append(self, connection: Connection, appends: list[_Append]) -> None:
        merged: _Append = defaultdict(list)
        for by_topic in appends:
            for topic, entries in by_topic.items():
                merged[topic] += entries
        ends = {
            topic: tables.append(connection, topic, self._topic_ends.ends[topic], entries)
            for topic, entries in merged.items()
        }
        self._database.after_commit(lambda: self._topic_ends.advance(ends))


@dataclass(frozen=True, slots=True)
class _Group:
    name: str
    log: EmbeddedLog
    database: SqliteFile
    topic_ends: TopicEnds

    def open(self, topics: Sequence[str], listener: Listener) -> Reader:
        return EmbeddedReader(self.database, self.topic_ends, self.name, topics, listener)

    def open_range_reader(self) -> EmbeddedRangeReader:
        return EmbeddedRangeReader(self.database.connect_reader(), self.topic_ends)


async def _translating_errors(answer: Awaitable[None]) -> None:
    try:
        await answer
    except Closed as error:
        raise LogBroken(str(error)) from None
    except DiskUnavailable as error:
        raise LogUnavailable(str(error)) from None


def lock_log(path: Path) -> BinaryIO:
    """Lock the log against other processes, until the result is closed or the process ends."""
    # A file of its own: closing any descriptor of a database would drop SQLite's locks on it.
    lock_path = Path(f"{path.resolve()}.lock")
    create_private(lock_path)
    lock = lock_path.open("r+b")
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        lock.close()
        raise LogInUse(f"{path} is in use by another Pabal process") from None
    return lock
