"""A consumer's state at one moment, for people and for metrics."""

from collections import Counter
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from operator import attrgetter
from typing import NamedTuple

from pabal.consumer.tenant_queue import TenantQueue
from pabal.consumer.tracked_record import UNKNOWN_TENANT
from pabal.consumer.work import PartitionWork


class TenantSnapshot(NamedTuple):
    """One tenant's unfinished records in a partition, among those that have been read."""

    records: int
    """In memory or left behind. With `Parts` it counts jobs, and estimates those left behind."""
    oldest_timestamp: int | None
    """Of its first record in memory, in milliseconds since the epoch."""


@dataclass(frozen=True, slots=True)
class PartitionSnapshot:
    """One assigned partition's state at one moment."""

    topic: str
    partition: int
    lag: int | None
    """Records not yet finished: buffered, left behind or unread. None if the end is unknown."""
    buffered: int
    """Unfinished records in memory, whether queued, in flight, retrying or parked."""
    in_flight: int
    retrying: int
    parked: int
    """Records given up with no dead letters to take them. Each holds its key until a restart."""
    held_back: int
    """Records too far ahead of unfinished ones for the commit's map. They start as those finish."""
    blocking_offset: int | None
    """The lowest unfinished offset that has been read, which the commit cannot pass."""
    blocking_age: float
    """Seconds since the oldest buffered record was read."""
    deepest_key: Hashable = field(repr=False)
    deepest_key_depth: int
    """The most unfinished records that share one ordering key, left behind or not."""
    left_behind: int = 0
    """Records of stuck or hot keys and tenants that wait in the log, to be read again."""
    left_behind_keys: int = 0
    """How many keys and tenants those records belong to."""
    tenants: Mapping[Hashable, TenantSnapshot] = field(default_factory=dict, repr=False, hash=False)
    """With `Fairness`, each tenant that has unfinished records."""


@dataclass(frozen=True, slots=True)
class Snapshot:
    """A consumer's state at one moment. Counts of events are since `run` began."""

    group: str
    running: bool
    paused: bool
    concurrency: int
    completed: int = 0
    failures: int = 0
    dead_letters: int = 0
    unreadable_maps: int = 0
    partitions: tuple[PartitionSnapshot, ...] = ()
    removed: int = 0
    """Records that retention or compaction deleted before they were handled."""
    healthy: bool = False
    """Whether `ParallelConsumer.health` is."""

    @property
    def lag(self) -> int:
        return sum(each.lag or each.buffered + each.left_behind for each in self.partitions)

    @property
    def in_flight(self) -> int:
        return sum(each.in_flight for each in self.partitions)

    @property
    def left_behind(self) -> int:
        return sum(each.left_behind for each in self.partitions)

    @property
    def buffered(self) -> int:
        return sum(each.buffered for each in self.partitions)


def describe(work: PartitionWork, now: float) -> PartitionSnapshot:
    """Take a partition's snapshot. Safe from any thread, because it iterates only over copies."""
    records = list(work.pending.values())
    depths = Counter(map(attrgetter("ordering_key"), records))
    depths.pop(None, None)
    for queue in work.queues.copy().values():
        depths.update({key: backlog.count for key, backlog in queue.key_backlogs.copy().items()})
    in_log = [backlog for backlog in work.backlogs.copy() if backlog.in_log]
    left_behind = sum(backlog.count for backlog in in_log)
    oldest = min(records, key=attrgetter("offset"), default=None)
    unfinished = [backlog.start for backlog in in_log] + ([oldest.offset] if oldest else [])
    key, depth = depths.most_common(1)[0] if depths else (None, 0)
    unread = work.unread()
    return PartitionSnapshot(
        topic=work.partition.topic,
        partition=work.partition.number,
        lag=None if unread is None else unread + len(records) + left_behind,
        buffered=len(records),
        in_flight=work.running,
        retrying=work.retrying,
        parked=work.parked,
        held_back=len(work.held),
        blocking_offset=min(unfinished, default=None),
        blocking_age=now - oldest.arrived_at if oldest else 0.0,
        deepest_key=key,
        deepest_key_depth=depth,
        left_behind=left_behind,
        left_behind_keys=len(in_log),
        tenants=_tenants(work),
    )


def _tenants(work: PartitionWork) -> dict[Hashable, TenantSnapshot]:
    tenants = {}
    for tenant, queue in work.queues.copy().items():
        if not isinstance(queue, TenantQueue):
            continue
        loaded, backlogs = queue.records.copy(), list(queue.key_backlogs.values())
        for backlog in backlogs:
            loaded.update(backlog.loaded)
        left_behind = sum(each.count for each in [*backlogs, queue.backlog] if each is not None)
        if loaded or left_behind:
            oldest = loaded[min(loaded)].timestamp if loaded else None
            records = len(loaded) + left_behind
            if work.parts and loaded and tenant not in (None, UNKNOWN_TENANT):
                records = records * sum(map(work.parts.count, loaded.values())) // len(loaded)
            tenants[tenant] = TenantSnapshot(records, oldest)
    return tenants
