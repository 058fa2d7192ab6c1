"""Commits the offset maps that the controller publishes. Runs on the poller thread."""

import logging
import math
from collections.abc import Iterable
from time import monotonic
from typing import NamedTuple

from pabal.consumer import offset_map
from pabal.consumer.lease import Lease
from pabal.consumer.offset_map import METADATA_BUDGET, OffsetMap, UnreadableMap
from pabal.consumer.throttled_log import ThrottledLogger
from pabal.consumer.work import PartitionWork
from pabal.log.interface import Checkpoint, CommitResult, Partition, Reader

COMMIT_SPACING = 0.1
_SILENT_LEASES = 5  # after so many without an answer, the group may have moved on without us


class _Commit(NamedTuple):
    states: dict[PartitionWork, OffsetMap]
    checkpoints: dict[Partition, Checkpoint]
    sent_at: float


class Committer:
    """Commits each partition's published offset map until the log has stored it.

    At most one routine (asynchronous) commit is in flight.
    """

    def __init__(self, reader: Reader, lease: Lease, throttled: ThrottledLogger) -> None:
        self.unreadable_maps = 0
        self._reader = reader
        self._lease = lease
        self._logger = throttled
        self._stored: dict[PartitionWork, OffsetMap | None] = {}
        self._in_flight: _Commit | None = None
        self._last_sent = -math.inf
        self._unanswered_since: float | None = None
        self._budget = METADATA_BUDGET

    @property
    def awaits_answer(self) -> bool:
        return self._in_flight is not None

    def restore(self, partition: Partition, checkpoint: Checkpoint | None) -> OffsetMap | None:
        """Decode a checkpoint. An unreadable map is logged and ignored, which only repeats work."""
        if checkpoint is None:
            return None
        try:
            return offset_map.decode(*checkpoint)
        except UnreadableMap as error:
            self.note_unreadable(partition, str(error))
            return OffsetMap(checkpoint.offset)

    def note_unreadable(self, partition: Partition, reason: str) -> None:
        self.unreadable_maps += 1
        fields = {"topic": partition.topic, "partition": partition.number, "reason": reason}
        self._logger.log(logging.WARNING, "Starting without the commit's metadata", fields)

    def track(self, work: PartitionWork, *, stored: bool) -> None:
        """Begin to commit a partition. `stored` says that the log has its published state."""
        work.budget = self._budget
        self._stored[work] = work.published if stored else None

    def forget(self, work: PartitionWork) -> None:
        del self._stored[work]

    def start_if_due(self, now: float) -> bool:
        """Start a routine commit if one is due. Returns whether any state is still uncommitted."""
        silent_since = self._unanswered_since
        if silent_since is not None and now - silent_since > _SILENT_LEASES * self._reader.lease:
            self._lease.doubt(now)
        if not (states := self._dirty(self._stored)):
            return False
        if self._in_flight is None and now - self._last_sent >= COMMIT_SPACING:
            self._in_flight = commit = self._prepare(states)
            self._reader.start_commit(commit.checkpoints)
        return True

    def answered(self, result: CommitResult) -> None:
        """Record the result of the routine commit in flight."""
        commit, self._in_flight = self._in_flight, None
        if commit is not None:
            self._apply(commit, result)

    def commit_now(self, works: Iterable[PartitionWork] | None = None) -> CommitResult:
        """Commit these partitions, or all, and block until the log stores or refuses the commit."""
        result = CommitResult.STORED
        while states := self._dirty(self._stored if works is None else works):
            commit = self._prepare(states)
            result = self._reader.commit(commit.checkpoints)
            self._apply(commit, result)
            if result is not CommitResult.TOO_LARGE or not _longest(commit):
                break
        return result

    def _dirty(self, works: Iterable[PartitionWork]) -> dict[PartitionWork, OffsetMap]:
        doubted = self._lease.doubted
        return {
            work: state
            for work in works
            if (state := work.published) and (doubted or state is not self._stored[work])
        }

    def _prepare(self, states: dict[PartitionWork, OffsetMap]) -> _Commit:
        checkpoints = {
            work.partition: Checkpoint(state.base, offset_map.encode(state, self._budget))
            for work, state in states.items()
        }
        self._last_sent = monotonic()
        if self._unanswered_since is None:
            self._unanswered_since = self._last_sent
        return _Commit(states, checkpoints, self._last_sent)

    def _apply(self, commit: _Commit, result: CommitResult) -> None:
        if result is not CommitResult.FAILED:
            self._unanswered_since = None
        if result is CommitResult.STORED:
            self._lease.confirm(commit.sent_at, monotonic())
            for work in commit.states.keys() & self._stored.keys():
                self._stored[work] = commit.states[work]
        elif result is CommitResult.TOO_LARGE:
            self._budget = min(self._budget, _longest(commit) * 3 // 4)
            for work in self._stored:
                work.budget = self._budget
            message = "The broker takes less commit metadata than usual; shortening offset maps"
            self._logger.log(logging.WARNING, message, {"characters": self._budget})


def _longest(commit: _Commit) -> int:
    return max(len(checkpoint.metadata) for checkpoint in commit.checkpoints.values())
