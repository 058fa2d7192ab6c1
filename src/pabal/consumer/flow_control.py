"""Handing records to the controller, and back-pressure. Runs on the poller's thread."""

from dataclasses import dataclass
from time import monotonic
from typing import Any

from pabal.consumer.offset_map import OffsetMap
from pabal.consumer.options import Options
from pabal.consumer.record import Record, records_of
from pabal.consumer.work import PartitionWork
from pabal.log.interface import Fetched, Partition, Reader

_LARGEST_POLL = 2000
_RESUME_AT = 0.5  # far below full, because a pause throws away what the client has prefetched
_ROOM_AT = 0.9
_LAG_INTERVAL = 0.25
_PAUSED_LAG_INTERVAL = 5.0
_POLLING_PER_ASKING = 20


@dataclass(slots=True)
class Feed:
    """The poller's account of one assignment. It counts what goes in, the work what comes out."""

    work: PartitionWork
    position: int | None
    records: int = 0
    bytes: int = 0
    paused: bool = False
    end_asked_at: float = 0.0
    unchecked: OffsetMap | None = None  # a restored map, until the log is known to be that long

    def wrap(self, fetched: Fetched) -> list[Record[Any]]:
        records = records_of(fetched.messages, self.work, monotonic())
        self.records += len(records)
        self.bytes += sum([record._size for record in records])
        self.position = fetched.position
        return records


class Feeds(dict[Partition, Feed]):
    """The feeds of all assigned partitions. Each is limited and paused on its own."""

    def __init__(self, options: Options, reader: Reader) -> None:
        self._options = options
        self._reader = reader
        self._lag_due = 0.0
        self._most_records, self._most_bytes = self._limits()

    @property
    def poll_limit(self) -> int:
        return max(2, min(_LARGEST_POLL, self._most_records // 4))

    def all_full(self) -> bool:
        """Whether the next `steer` would pause a partition although no other has room."""
        return any(not feed.paused and self._load(feed) >= 1 for feed in self.values()) and (
            not self.has_room()
        )

    def has_room(self) -> bool:
        return any(
            self._load(feed) < (_RESUME_AT if feed.paused else _ROOM_AT) for feed in self.values()
        )

    def may_run_short(self) -> bool:
        """False if two polls' worth is ready to start, and only backlog is there to be read."""
        options, poll = self._options, self.poll_limit
        works = [feed.work for feed in self.values() if not feed.paused]
        # What waits for its topic's cap, or for a batch to fill, cannot keep the workers busy.
        uncapped = [work for work in works if work.topic not in options.topic_concurrency]
        unfilled = options.batch.size if options.batch else 0
        if sum(max(0, work.stock - unfilled) for work in uncapped) < 2 * poll:
            return True
        return any((unread := work.unread()) is not None and unread < poll for work in works)

    def steer(self) -> bool:
        """Pause what is full or closed, and resume what has room. Returns whether any is paused."""
        self._most_records, self._most_bytes = self._limits()
        any_paused = False
        for partition, feed in self.items():
            full = not feed.work.open or self._load(feed) >= (_RESUME_AT if feed.paused else 1)
            if full != feed.paused:
                feed.paused, feed.end_asked_at = full, monotonic()
                (self._reader.pause if full else self._reader.resume)(partition)
            any_paused |= full
        return any_paused

    def measure_lag(self, now: float) -> None:
        due = now >= self._lag_due
        for partition, feed in self.items():
            work = feed.work
            if work.end_offset is None or due:
                heard = self._reader.end_offset(partition, fresh=False)
                if heard is not None:
                    work.end_offset = max(heard, work.end_offset or 0) if feed.paused else heard
        if due:
            self._lag_due = now + _LAG_INTERVAL
            self._ask_for_an_end(now)

    def _ask_for_an_end(self, now: float) -> None:
        """Nothing is heard of a paused partition's end without asking, and asking blocks."""
        paused = [feed for feed in self.values() if feed.paused and feed.work.open]
        feed = min(paused, key=lambda feed: feed.end_asked_at, default=None)
        if feed is not None and now - feed.end_asked_at >= _PAUSED_LAG_INTERVAL:
            work = feed.work
            work.end_offset = self._reader.end_offset(work.partition, fresh=True) or work.end_offset
            feed.end_asked_at = monotonic()
            self._lag_due += _POLLING_PER_ASKING * (feed.end_asked_at - now)

    def _limits(self) -> tuple[int, int]:
        options = self._options
        in_flight = options.concurrency * (options.batch.size if options.batch else 1)
        return options.buffer.limits(len(self), in_flight)

    def _load(self, feed: Feed) -> float:
        records = (feed.records - feed.work.freed_records) / self._most_records
        return max(records, (feed.bytes - feed.work.freed_bytes) / self._most_bytes)
