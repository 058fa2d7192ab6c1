"""One period for which this consumer owns one partition."""

from pabal.consumer.lease import Lease
from pabal.log.interface import Partition


class Assignment:
    """Says whether a partition is still ours. A partition that comes back gets a new assignment.

    Both flags change only once, and either the event loop or the poller thread may change them.
    """

    __slots__ = ("lease", "lost", "open", "partition", "topic")

    def __init__(self, partition: Partition, lease: Lease) -> None:
        self.partition = partition
        self.topic = partition.topic
        self.lease = lease
        self.open = True  # records may start; cleared when a drain begins
        self.lost = False  # results no longer count; set when the assignment has ended
