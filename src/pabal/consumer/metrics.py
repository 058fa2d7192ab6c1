"""Prometheus metrics, read from snapshots at each scrape, so that they cost nothing per record."""

from collections.abc import Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from pabal.consumer.consumer import ParallelConsumer

_PREFIX = "pabal_consumer_"

# Keyed by the fields of `Snapshot` and `PartitionSnapshot`.
_COUNTERS = {
    "completed": "Records finished, dead letters included",
    "failures": "Failed attempts on a record, not counting RetryAfter",
    "dead_letters": "Records written to the dead letters",
    "unreadable_maps": "Assignments whose commit metadata could not be used",
    "removed": "Records that retention or compaction deleted before they were handled",
}
_GAUGES = {
    "running": "1 while the consumer runs",
    "healthy": "1 while it is connected, in its group and fetching",
    "paused": "1 while it is paused",
    "concurrency": "The most attempts at once",
}
_PARTITION_GAUGES = {
    "lag": "Records not yet finished, read or unread",
    "buffered": "Unfinished records in memory",
    "in_flight": "Records in a handler",
    "retrying": "Records waiting for their next attempt",
    "parked": "Records given up with no dead letters to take them",
    "held_back": "Records waiting for room in the commit's offset map",
    "left_behind": "Records of stuck or hot keys and tenants that wait in the log",
    "left_behind_keys": "Keys and tenants that have records left behind",
    "blocking_offset": "The lowest unfinished offset read",
    "blocking_age": "Seconds since that record was read",
    "deepest_key_depth": "The most unfinished records of one key",
}
_UNITS = {"blocking_age": "seconds"}


class ConsumerCollector(Collector):
    """Exports consumers' snapshots to Prometheus. Register one for all consumers of a process."""

    def __init__(self, *consumers: ParallelConsumer) -> None:
        self._consumers = consumers

    def collect(self) -> Iterator[Metric]:
        snapshots = [consumer.snapshot() for consumer in self._consumers]
        for kind, fields in ((CounterMetricFamily, _COUNTERS), (GaugeMetricFamily, _GAUGES)):
            for name, meaning in fields.items():
                family = kind(_PREFIX + name, meaning, labels=["group"])
                for snapshot in snapshots:
                    family.add_metric([snapshot.group], float(getattr(snapshot, name)))
                yield family
        labels = ["group", "topic", "partition"]
        for name, meaning in _PARTITION_GAUGES.items():
            gauge = GaugeMetricFamily(
                _PREFIX + name, meaning, labels=labels, unit=_UNITS.get(name, "")
            )
            for snapshot in snapshots:
                for each in snapshot.partitions:
                    if (value := getattr(each, name)) is not None:
                        gauge.add_metric([snapshot.group, each.topic, str(each.partition)], value)
            yield gauge
