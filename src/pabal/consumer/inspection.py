"""Measures a group's progress from its commits alone. The group need not be running."""

import time
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Protocol

from pabal.consumer import offset_map
from pabal.consumer.offset_map import OffsetMap, UnreadableMap
from pabal.log.interface import Checkpoint, Partition


class Inspector(Protocol):
    """Reads a log without joining or changing a group. Calls block, and raise `LogUnavailable`."""

    def checkpoints(self, group: str) -> Mapping[Partition, Checkpoint]: ...

    def extents(self, topics: Collection[str]) -> Mapping[Partition, range]:
        """The offsets that each partition of these topics holds. Unknown topics are left out."""

    def timestamps(self, group: str, offsets: Mapping[Partition, int]) -> Mapping[Partition, int]:
        """Milliseconds of the first record at or after each offset, where that can be read soon."""


@dataclass(frozen=True, slots=True)
class PartitionLag:
    """A group's progress in one partition.

    Counts are of offsets, so they include unread transaction markers and compacted records.
    """

    topic: str
    partition: int
    committed: int | None
    end: int
    naive_lag: int
    """The end less the committed offset, which is what other tools show."""
    true_lag: int
    """Offsets in the log that are not finished. With no usable commit, that is all of them."""
    done: tuple[tuple[int, int], ...]
    """The offset map: half-open ranges that are finished, above the committed offset."""
    blocking_offset: int | None
    """The lowest unfinished offset."""
    blocking_age: float | None
    """Seconds since that record's timestamp."""
    remarks: tuple[str, ...]
    left_behind: int = 0
    """Unfinished records of stuck or hot keys and tenants. They lie inside `done`."""
    left_behind_keys: int = 0


@dataclass(frozen=True, slots=True)
class GroupLag:
    """A group's progress in all of its partitions."""

    group: str
    partitions: tuple[PartitionLag, ...]

    @property
    def naive_lag(self) -> int:
        return sum(each.naive_lag for each in self.partitions)

    @property
    def true_lag(self) -> int:
        return sum(each.true_lag for each in self.partitions)

    @property
    def oldest_age(self) -> float | None:
        """Seconds since the timestamp of the oldest blocking record, if any is known."""
        ages = [each.blocking_age for each in self.partitions if each.blocking_age is not None]
        return max(ages, default=None)


def inspect_group(inspector: Inspector, group: str, topics: Iterable[str] = ()) -> GroupLag:
    """Measure a group's lag in every topic that it has committed to, and in `topics`.

    An unknown group has no partitions. Blocks, for seconds if the log is unavailable, and then
    raises `LogUnavailable`.
    """
    # Commits first: the ends can only have grown since, so no sound map reaches past them.
    checkpoints = inspector.checkpoints(group)
    extents = inspector.extents({*topics, *(partition.topic for partition in checkpoints)})
    lags = {each: measure(each, checkpoints.get(each), extents[each]) for each in sorted(extents)}
    blocking = {
        each: lag.blocking_offset for each, lag in lags.items() if lag.blocking_offset is not None
    }
    for partition, timestamp in inspector.timestamps(group, blocking).items():
        age = max(0.0, round(time.time() - timestamp / 1000, 3))
        lags[partition] = replace(lags[partition], blocking_age=age)
    return GroupLag(group, tuple(lags.values()))


def measure(partition: Partition, checkpoint: Checkpoint | None, extent: range) -> PartitionLag:
    """Compute a partition's lag from its commit and offset range, leaving `blocking_age` unset."""
    state, remarks = starting_state(checkpoint, extent)
    gaps = zip(
        [state.base, *(stop for _, stop in state.done)],
        [*(start for start, _ in state.done), extent.stop],
        strict=True,
    )
    unfinished = [range(start, stop) for start, stop in gaps]
    kept = [range(max(gap.start, extent.start), gap.stop) for gap in unfinished]
    true_lag = sum(map(len, kept))
    if deleted := sum(map(len, unfinished)) - true_lag:
        remarks.append(f"{deleted} unfinished records were deleted from the log")
    backlogs = [each for each in state.backlogs if each.end > extent.start]
    left_behind = sum(min(each.records, each.end - extent.start) for each in backlogs)
    if any(each.start < extent.start for each in state.backlogs):
        remarks.append("records that were left behind have been deleted from the log")
    starts = [max(each.start, extent.start) for each in backlogs]
    return PartitionLag(
        topic=partition.topic,
        partition=partition.number,
        committed=None if checkpoint is None else checkpoint.offset,
        end=extent.stop,
        naive_lag=len(extent) if checkpoint is None else max(0, extent.stop - checkpoint.offset),
        true_lag=true_lag + left_behind,
        done=state.done,
        blocking_offset=min(starts + [gap.start for gap in kept if gap], default=None),
        blocking_age=None,
        remarks=tuple(remarks),
        left_behind=left_behind,
        left_behind_keys=len(backlogs),
    )


def starting_state(checkpoint: Checkpoint | None, extent: range) -> tuple[OffsetMap, list[str]]:
    """Return the state that a consumer would start from, with remarks if the commit is unusable."""
    if checkpoint is None:
        return OffsetMap(extent.start), []
    if checkpoint.offset > extent.stop:
        return OffsetMap(extent.start), ["the commit is past the end of the log"]
    try:
        state = offset_map.decode(*checkpoint)
        if state.reach > extent.stop:
            raise UnreadableMap("it reaches past the end of the log")
    except UnreadableMap as error:
        return OffsetMap(checkpoint.offset), [f"the metadata is not an offset map: {error}"]
    return state, []
