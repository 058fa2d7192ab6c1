"""Reading the embedded log from any offset, outside a group."""

from sqlite3 import Connection

from pabal.log.embedded import tables
from pabal.log.embedded.reader import TopicEnds
from pabal.log.interface import Fetched, LogBroken, Partition

_READ_BYTES = 4 << 20


class EmbeddedRangeReader:
    """A `RangeReader` with its own connection to the log's file."""

    def __init__(self, connection: Connection, topic_ends: TopicEnds) -> None:
        self._connection = connection
        self._topic_ends = topic_ends

    def read(self, partition: Partition, offset: int, limit: int, timeout: float) -> Fetched:
        if self._topic_ends.closed:
            raise LogBroken("the log is closed")
        # Taken first: whatever is below the end and not found has been deleted.
        end = self._topic_ends.ends.get(partition.topic, 0)
        messages = tables.read(self._connection, partition.topic, offset, limit, _READ_BYTES)
        return Fetched(partition, messages, messages[-1].offset() + 1 if messages else end)

    def close(self) -> None:
        self._connection.close()
