"""A Kafka consumer that handles thousands of records of one partition at once, in key order.

Two threads share the work. The poller thread (`poller`) makes every call on the log: it fetches,
applies back-pressure (`flow_control`) and commits (`commits`). It posts records to the event loop,
where the `controller` keeps each partition's unfinished records (`work`), the `scheduler` picks
the next one, and `workers` run the handler on it. A commit holds the lowest unfinished offset and
a map of what is finished above it (`offset_map`). A stuck key's waiting records are left in the log
(`backlog`) and read again later (`catch_up`). To learn the design, start with `work`.
"""

from pabal.consumer.consumer import ParallelConsumer
from pabal.consumer.errors import (
    BatchFailure,
    BrakeTripped,
    Reject,
    RetryAfter,
    TimeLimitExceeded,
    WorkerDied,
)
from pabal.consumer.options import Batch, Brake, Buffer, Fairness, Parts, Retry
from pabal.consumer.record import Record, dead_letter
from pabal.consumer.snapshot import PartitionSnapshot, Snapshot
from pabal.log import Produce
from pabal.log.interface import ConsumerHealth

__all__ = [
    "Batch",
    "BatchFailure",
    "Brake",
    "BrakeTripped",
    "Buffer",
    "ConsumerHealth",
    "Fairness",
    "ParallelConsumer",
    "PartitionSnapshot",
    "Parts",
    "Produce",
    "Record",
    "Reject",
    "Retry",
    "RetryAfter",
    "Snapshot",
    "TimeLimitExceeded",
    "WorkerDied",
    "dead_letter",
]
