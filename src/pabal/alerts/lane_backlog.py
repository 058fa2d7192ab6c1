"""Turns a lane's lag, which counts log records, into the messages that wait.

One shared record holds up to 256 messages. The unread records of a partition are taken to be as
large as those that its consumer has in memory, so a large backlog is an estimate.
"""

from collections.abc import Iterable, Mapping

from pabal.alerts.reports import ProcessReport
from pabal.consumer.inspection import PartitionLag
from pabal.consumer.snapshot import Snapshot


def messages_per_record(snapshots: Mapping[str, Snapshot]) -> list[tuple[str, int, float]]:
    """Return the topic, number and mean record size of each partition with shared records."""
    sizes = []
    for each in (partition for stage in snapshots.values() for partition in stage.partitions):
        messages = sum(count for count, _ in each.tenants.values())
        if messages > (records := each.buffered + each.left_behind) > 0:
            sizes.append((each.topic, each.partition, messages / records))
    return sizes


def waiting_messages(lags: Iterable[PartitionLag], reports: Iterable[ProcessReport]) -> int:
    """Return how many messages wait in these partitions. Where nobody reads, a record is one."""
    sizes = {
        (topic, partition): size
        for report in sorted(reports, key=lambda report: report.at)
        for topic, partition, size in report.messages_per_record
    }
    return sum(round(lag.true_lag * sizes.get((lag.topic, lag.partition), 1)) for lag in lags)
