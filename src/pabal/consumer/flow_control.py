"""Back-pressure: pauses a partition whose buffer is full. Runs on the poller thread."""

from dataclasses import dataclass, field
from time import monotonic

from pabal.consumer.offset_map import OffsetMap
from pabal.consumer.options import ConsumerOptions
from pabal.consumer.removed_records import RemovalDetector
from pabal.consumer.tracked_record import TrackedRecord
from pabal.consumer.work import RESUME_AT, PartitionWork
from pabal.log.interface import Fetched, Partition, Reader

_LARGEST_POLL = 2000
_ROOM_AT = 0.9
_WORTH_A_SEEK = 10_000  # offsets
_LAG_INTERVAL = 0.25
_PAUSED_LAG_INTERVAL = 5.0
_POLLING_PER_ASKING = 20


@dataclass(slots=True)
class FetchState:
    """The poller's state for one assignment."""

    work: PartitionWork
    position: int | None
    removals: RemovalDetector
    paused: bool = False
    end_asked_at: float = 0.0
    unchecked: OffsetMap | None = None  # a restored map, until the log is known to be that long
    # The restored map's long finished ranges, last first.
    skippable: list[tuple[int, int]] = field(default_factory=list)

    @classmethod
    def starting(cls, work: PartitionWork, restored: OffsetMap | None) -> "FetchState":
        """Return the state for a new assignment, which resumes from the map `restored`."""
        done = restored.done if restored else ()
        skippable = [(start, end) for start, end in reversed(done) if end - start >= _WORTH_A_SEEK]
        unchecked = restored if restored and restored.reach > restored.base else None
        removals = RemovalDetector(restored)
        return cls(work, work.position, removals, unchecked=unchecked, skippable=skippable)

    def skip_finished(self) -> int | None:
        """If reading is in a long range that the restored map accounts for, return its end."""
        while self.skippable and self.position is not None:
            start, end = self.skippable[-1]
            if self.position < start:
                break
            self.skippable.pop()
            if self.position < end:
                self.position = end
                return end
        return None

    def wrap(self, fetched: Fetched) -> list[TrackedRecord]:
        """Turn fetched messages into records, and count them as buffered."""
        records = TrackedRecord.from_messages(fetched.messages, self.work, monotonic())
        self.work.fetched_records += len(records)
        self.work.fetched_bytes += sum([record.size for record in records])
        self.position = fetched.position
        return records


class FlowControl(dict[Partition, FetchState]):
    """The fetch state of every assigned partition. Each is limited and paused on its own."""

    def __init__(self, options: ConsumerOptions, reader: Reader) -> None:
        self._options = options
        self._reader = reader
        self._lag_due = 0.0
        self._max_records, self._max_bytes = self._limits()

    @property
    def poll_limit(self) -> int:
        return max(2, min(_LARGEST_POLL, self._max_records // 4))

    def all_full(self) -> bool:
        """Whether a partition is about to be paused while no other has room."""
        return any(not fetch.paused and fetch.work.load >= 1 for fetch in self.values()) and (
            not self.has_room()
        )

    def has_room(self) -> bool:
        """Whether any partition's buffer has room for another fetch."""
        return any(
            fetch.work.load < (RESUME_AT if fetch.paused else _ROOM_AT) for fetch in self.values()
        )

    def needs_records(self) -> bool:
        """Whether to poll now: under two polls of work can start, or a partition is caught up."""
        options, poll = self._options, self.poll_limit
        works = [fetch.work for fetch in self.values() if not fetch.paused]
        # What waits for its topic's cap, or for a batch to fill, cannot keep the workers busy.
        uncapped = [work for work in works if work.topic not in options.topic_concurrency]
        unfilled = options.batch.size if options.batch else 0
        if sum(max(0, work.startable_soon - unfilled) for work in uncapped) < 2 * poll:
            return True
        return any((unread := work.unread()) is not None and unread < poll for work in works)

    def apply_back_pressure(self) -> bool:
        """Pause full or draining partitions, and resume the rest. True if any is paused."""
        self._max_records, self._max_bytes = self._limits()
        any_paused = False
        for partition, fetch in self.items():
            fetch.work.max_records, fetch.work.max_bytes = self._max_records, self._max_bytes
            full = not fetch.work.open or fetch.work.load >= (RESUME_AT if fetch.paused else 1)
            if full != fetch.paused:
                fetch.paused, fetch.end_asked_at = full, monotonic()
                (self._reader.pause if full else self._reader.resume)(partition)
            any_paused |= full
        return any_paused

    def measure_lag(self, now: float) -> None:
        """Update each partition's end offset, a few times a second."""
        due = now >= self._lag_due
        for partition, fetch in self.items():
            work = fetch.work
            if work.end_offset is None or due:
                heard = self._reader.end_offset(partition, fresh=False)
                if heard is not None:
                    work.end_offset = max(heard, work.end_offset or 0) if fetch.paused else heard
        if due:
            self._lag_due = now + _LAG_INTERVAL
            self._refresh_paused_end(now)

    def _refresh_paused_end(self, now: float) -> None:
        """Ask the broker for one paused partition's end offset, which no fetch reports. Blocks."""
        paused = [fetch for fetch in self.values() if fetch.paused and fetch.work.open]
        fetch = min(paused, key=lambda fetch: fetch.end_asked_at, default=None)
        if fetch is not None and now - fetch.end_asked_at >= _PAUSED_LAG_INTERVAL:
            work = fetch.work
            work.end_offset = self._reader.end_offset(work.partition, fresh=True) or work.end_offset
            fetch.end_asked_at = monotonic()
            self._lag_due += _POLLING_PER_ASKING * (fetch.end_asked_at - now)

    def _limits(self) -> tuple[int, int]:
        options = self._options
        in_flight = options.concurrency * (options.batch.size if options.batch else 1)
        return options.buffer.limits(len(self), in_flight)
