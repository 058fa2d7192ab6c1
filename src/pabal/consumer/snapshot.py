"""A consumer's state at one moment, for people and for metrics."""

from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field
from operator import attrgetter

from pabal.consumer.work import PartitionWork


@dataclass(frozen=True, slots=True)
class PartitionSnapshot:
    """One assigned partition's state at one moment."""

    topic: str
    partition: int
    lag: int | None
    """Records not yet finished: buffered or unread. None until the log's end is known."""
    buffered: int
    """Records read and not finished, whether queued, in flight, retrying or parked."""
    in_flight: int
    retrying: int
    parked: int
    """Records given up with no dead letters to take them. Each holds its key until a restart."""
    held_back: int
    """Records too far ahead of unfinished ones for the commit's map. They start as those finish."""
    blocking_offset: int | None
    """The lowest unfinished offset that has been read, which the commit cannot pass."""
    blocking_age: float
    """Seconds since that record was read."""
    deepest_key: Hashable = field(repr=False)
    deepest_key_depth: int
    """The most unfinished records that share one ordering key."""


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

    @property
    def lag(self) -> int:
        return sum(each.buffered if each.lag is None else each.lag for each in self.partitions)

    @property
    def in_flight(self) -> int:
        return sum(each.in_flight for each in self.partitions)

    @property
    def buffered(self) -> int:
        return sum(each.buffered for each in self.partitions)


def describe(work: PartitionWork, now: float) -> PartitionSnapshot:
    """Take a partition's snapshot. Safe from any thread, because it iterates only over copies."""
    records = list(work.pending.values())
    depths = Counter(map(attrgetter("ordering_key"), records))
    depths.pop(None, None)
    key, depth = depths.most_common(1)[0] if depths else (None, 0)
    unread = work.unread()
    return PartitionSnapshot(
        topic=work.partition.topic,
        partition=work.partition.number,
        lag=None if unread is None else unread + len(records),
        buffered=len(records),
        in_flight=work.running,
        retrying=len(work.delayed),
        parked=work.parked,
        held_back=len(work.held),
        blocking_offset=records[0].offset if records else None,
        blocking_age=now - records[0].arrived_at if records else 0.0,
        deepest_key=key,
        deepest_key_depth=depth,
    )
