"""A Kafka consumer that handles thousands of records of one partition at once, in key order.

The poller, one thread, makes every call on the log. It posts records to the controller on the
event loop, which keeps the work of each assigned partition and feeds the workers. A commit holds
the lowest unfinished offset and a map of what is finished above it.
"""

from pabal.consumer.consumer import ParallelConsumer
from pabal.consumer.errors import (
    BatchFailure,
    BrakeTripped,
    Reject,
    RetryAfter,
    TimeLimitExceeded,
)
from pabal.consumer.options import Batch, Brake, Buffer, Retry
from pabal.consumer.record import Record, dead_letter
from pabal.consumer.snapshot import PartitionSnapshot, Snapshot
from pabal.log import Produce

__all__ = [
    "Batch",
    "BatchFailure",
    "Brake",
    "BrakeTripped",
    "Buffer",
    "ParallelConsumer",
    "PartitionSnapshot",
    "Produce",
    "Record",
    "Reject",
    "Retry",
    "RetryAfter",
    "Snapshot",
    "TimeLimitExceeded",
    "dead_letter",
]
