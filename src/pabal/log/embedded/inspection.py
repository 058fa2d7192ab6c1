"""Reads the embedded log's commits and offsets, even while another process has it open."""

import sqlite3
from collections.abc import Collection, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path

from pabal.log.embedded import tables
from pabal.log.interface import Checkpoint, LogUnavailable, Partition


class EmbeddedInspector:
    """An `Inspector` of a log's file. It only reads, and never holds up the writer."""

    def __init__(self, path: Path) -> None:
        self._path = path.absolute()

    def checkpoints(self, group: str) -> dict[Partition, Checkpoint]:
        with self._connect() as connection:
            stored = tables.checkpoints(connection, group)
        return {Partition(topic, 0): checkpoint for topic, checkpoint in stored.items()}

    def extents(self, topics: Collection[str]) -> dict[Partition, range]:
        extents = {}
        with self._connect() as connection:
            for topic, end in tables.end_offsets(connection).items():
                if topic in topics:
                    extents[Partition(topic, 0)] = range(
                        tables.start_offset(connection, topic), end
                    )
        return extents

    def timestamps(self, group: str, offsets: Mapping[Partition, int]) -> dict[Partition, int]:
        with self._connect() as connection:
            return {
                partition: messages[0].timestamp()[1]
                for partition, offset in offsets.items()
                if (messages := tables.read(connection, partition.topic, offset, count=1, size=1))
            }

    @contextmanager
    def _connect(self) -> Iterator[sqlite3.Connection]:
        try:
            with closing(sqlite3.connect(f"{self._path.as_uri()}?mode=ro", uri=True)) as connection:
                connection.execute("BEGIN")  # so that its queries see one moment
                if connection.execute("PRAGMA user_version").fetchone()[0] != tables.FORMAT.version:
                    raise LogUnavailable(f"{self._path} is not a log that this release can read")
                yield connection
        except sqlite3.DatabaseError as error:
            raise LogUnavailable(f"{self._path} cannot be read: {error}") from None
