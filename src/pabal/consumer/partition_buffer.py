"""The records of one assignment that are in memory, and how much room they take."""

from pabal.consumer.assignment import Assignment
from pabal.consumer.lease import Lease
from pabal.consumer.options import Buffer
from pabal.consumer.tracked_record import TrackedRecord
from pabal.log.interface import Partition


class PartitionBuffer(Assignment):
    """Holds the pending records and counts them. Each counter is written by only one thread."""

    __slots__ = ("__dict__", "freed_bytes", "freed_records", "pending", "running")  # the hot ones

    def __init__(self, partition: Partition, lease: Lease) -> None:
        super().__init__(partition, lease)
        # Written by the poller.
        self.max_records, self.max_bytes = Buffer().limits(partitions=1, in_flight=0)
        self.fetched_records = 0
        self.fetched_bytes = 0
        # Written on the event loop.
        self.pending: dict[int, TrackedRecord] = {}  # by offset
        self.reloaded_records = 0
        self.reloaded_bytes = 0
        self.freed_records = 0  # finished, or left behind in the log
        self.freed_bytes = 0
        self.running = 0
        self.retrying = 0
        self.parked = 0

    @property
    def load(self) -> float:
        """How full the buffer is, in records or in bytes; 1 is full."""
        records = self.fetched_records + self.reloaded_records - self.freed_records
        size = self.fetched_bytes + self.reloaded_bytes - self.freed_bytes
        return max(records / self.max_records, size / self.max_bytes)

    def add_reloaded(self, record: TrackedRecord) -> None:
        """Make a record pending that did not come from the poller's fetch."""
        self.pending[record.offset] = record
        self.reloaded_records += 1
        self.reloaded_bytes += record.size

    def free(self, *records: TrackedRecord) -> None:
        """Remove pending records from memory."""
        pending, size = self.pending, 0
        for record in records:
            del pending[record.offset]
            size += record.size
        self.freed_records += len(records)
        self.freed_bytes += size
