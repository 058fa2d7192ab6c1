"""How the embedded log is stored. A row holds a run of consecutive records of one topic."""

import io
import pickle
import time
from collections.abc import Iterator, Mapping, Sequence
from sqlite3 import Connection
from typing import NoReturn

from pabal.log.interface import (
    Checkpoint,
    Header,
    Partition,
    Produce,
    RecordRefused,
    StoredMessage,
    Topic,
)
from pabal.log.sqlite import Format

FORMAT = Format(
    name="Pabal's log",
    tag=b"PbLg",
    version=1,
    schema="""
        CREATE TABLE topics (
            name TEXT PRIMARY KEY,
            retention REAL NOT NULL,
            end_offset INTEGER NOT NULL DEFAULT 0
        ) WITHOUT ROWID;

        CREATE TABLE runs (
            topic TEXT NOT NULL,
            end_offset INTEGER NOT NULL,
            appended_ms INTEGER NOT NULL,
            records BLOB NOT NULL
        );
        CREATE UNIQUE INDEX runs_by_offset ON runs (topic, end_offset);
        CREATE INDEX runs_by_age ON runs (topic, appended_ms);

        -- A topic remembers its end, so that offsets go on after every run has been deleted.
        CREATE TRIGGER advance_topic AFTER INSERT ON runs BEGIN
            UPDATE topics SET end_offset = new.end_offset WHERE name = new.topic;
        END;

        CREATE TABLE checkpoints (
            group_name TEXT NOT NULL,
            topic TEXT NOT NULL,
            next_offset INTEGER NOT NULL,
            metadata TEXT NOT NULL,
            PRIMARY KEY (group_name, topic)
        ) WITHOUT ROWID
    """,
)

MAX_RECORD_BYTES = 1 << 20
_RUN_BYTES = 256 << 10
_RUN_RECORDS = 1000
_RUNS_PER_SWEEP = 200

Entry = tuple[bytes | None, bytes | None, list[tuple[bytes, bytes | None]] | None, int]
"""A record's key, value, headers and size, in built-in types alone."""

Commit = tuple[str, Mapping[Partition, Checkpoint]]
"""A group's name, and the checkpoints to store for it."""


def entry(record: Produce) -> Entry:
    """Convert a record to its stored form. Raises `RecordRefused` if it is too large."""
    key, value, headers = record.key, record.value, None
    size = len(key or b"") + len(value or b"")
    if record.headers:
        headers = [(name.encode(), content) for name, content in record.headers]
        size += sum(len(name) + len(content or b"") for name, content in headers)
    if size > MAX_RECORD_BYTES:
        raise RecordRefused(
            f"a record for {record.topic} is too large: {size} bytes, of at most {MAX_RECORD_BYTES}"
        )
    return key, value, headers, size


def create_topics(connection: Connection, requests: list[Sequence[Topic]]) -> None:
    connection.executemany(
        "INSERT INTO topics (name, retention) VALUES (?, ?)"
        " ON CONFLICT (name) DO UPDATE SET retention = max(retention, excluded.retention)",
        [(topic.name, topic.retention) for topics in requests for topic in topics],
    )


def end_offsets(connection: Connection) -> dict[str, int]:
    return dict(connection.execute("SELECT name, end_offset FROM topics"))


def start_offset(connection: Connection, topic: str) -> int:
    """Return the offset of a topic's oldest record, or its end if it has none."""
    oldest = read(connection, topic, position=0, count=1, size=1)
    return oldest[0].offset() if oldest else end_offsets(connection).get(topic, 0)


def append(connection: Connection, topic: str, end: int, entries: list[Entry]) -> int:
    """Store the entries from offset `end` on, and return the topic's new end offset."""
    now_ms = time.time_ns() // 1_000_000
    for run in _runs(entries):
        end += len(run)
        row = topic, end, now_ms, pickle.dumps(run, protocol=5)
        connection.execute("INSERT INTO runs VALUES (?, ?, ?, ?)", row)
    return end


def _runs(entries: list[Entry]) -> Iterator[list[Entry]]:
    start = size = 0
    for stop, stored in enumerate(entries, 1):
        size += stored[3]
        if size >= _RUN_BYTES or stop - start == _RUN_RECORDS or stop == len(entries):
            yield entries[start:stop]
            start, size = stop, 0


def read(
    connection: Connection, topic: str, position: int, count: int, size: int
) -> list[StoredMessage]:
    """Return messages from `position` on, in whole rows, up to about `count` or `size` bytes."""
    rows = connection.execute(
        "SELECT end_offset, appended_ms, records FROM runs"
        " WHERE topic = ? AND end_offset > ? ORDER BY end_offset",
        (topic, position),
    )
    messages: list[StoredMessage] = []
    for end, appended_ms, records in rows:
        run = _BuiltinsOnlyUnpickler(io.BytesIO(records)).load()[position - end :]
        messages += [
            StoredMessage(offset, key, value, headers and _named(headers), appended_ms)
            for offset, (key, value, headers, _) in enumerate(run, end - len(run))
        ]
        size -= len(records)
        if len(messages) >= count or size <= 0:
            break
    rows.close()
    return messages


def _named(headers: list[tuple[bytes, bytes | None]]) -> list[Header]:
    return [(name.decode(), content) for name, content in headers]


class _BuiltinsOnlyUnpickler(pickle.Unpickler):
    """Loads built-in values and nothing else, so that a file cannot run code."""

    def find_class(self, module_name: str, global_name: str, /) -> NoReturn:
        raise pickle.UnpicklingError("the log holds something that is not a record")


def store_checkpoints(connection: Connection, commits: list[Commit]) -> None:
    connection.executemany(
        "INSERT OR REPLACE INTO checkpoints VALUES (?, ?, ?, ?)",
        [
            (group, partition.topic, *checkpoint)
            for group, checkpoints in commits
            for partition, checkpoint in checkpoints.items()
        ],
    )


def group_names(connection: Connection) -> list[str]:
    return [name for (name,) in connection.execute("SELECT DISTINCT group_name FROM checkpoints")]


def checkpoints(connection: Connection, group: str) -> dict[str, Checkpoint]:
    rows = connection.execute(
        "SELECT topic, next_offset, metadata FROM checkpoints WHERE group_name = ?", (group,)
    )
    return {topic: Checkpoint(offset, metadata) for topic, offset, metadata in rows}


def delete_old_runs(connection: Connection) -> bool:
    """Delete some rows that are past their topic's retention. Returns whether more may be."""
    deleted = connection.execute(
        """DELETE FROM runs WHERE rowid IN (
            SELECT runs.rowid FROM topics CROSS JOIN runs
            WHERE topic = name AND appended_ms < (? - retention) * 1000 LIMIT ?
        )""",
        (time.time(), _RUNS_PER_SWEEP),
    )
    return deleted.rowcount == _RUNS_PER_SWEEP
