"""Backlogs: records of a stuck or hot key that are left in the log, to be read again later.

The idea
--------
Records that wait behind one key take room in the partition's buffer and in its offset map. Once
either is full, reading stops, and every other key would wait too. But the waiting records are
still in the log. So a key (or a tenant) that fills the room gets a `Backlog`: it keeps its first
records in memory, and the rest are dropped and only counted. The main reader goes on. Whenever the
key has room again, a second reader (see `catch_up`) reads its next records from the log.

    offsets ->   finished  |  loaded: in memory  |  left in the log  |  not read yet
                                               start               end

The offset map describes all of this as one entry, a digest of the key and a range of offsets, so
its size follows the number of keys and not of records.

Invariants
----------
1. Every record of the key in [start, end) is unfinished and not in memory.
2. While that range is not empty, each newer record of the key joins it, which keeps the order.
3. All backlogs of a partition together load less than the level at which its fetching resumes.
4. `count` is the number of records in the range. If the second reader finds fewer, and the log has
   no gaps to explain that, then the key function has changed its answers. The partition is then
   read again from `origin`, which repeats work and loses none.

This module does no I/O and reads no clock.
"""

import pickle
from collections.abc import Collection, Hashable, Iterable, Sequence
from hashlib import blake2b

from pabal.consumer import offset_map
from pabal.consumer.offset_map import DIGEST_SIZE, BacklogKind, StoredBacklog
from pabal.consumer.tracked_record import TrackedRecord

MAX_BACKLOGS = 128  # in one partition
_BUFFER_SHARE = 0.35  # for the loaded records of all backlogs
_REFILL_AT = 0.6
_MAP_SHARE = 0.8
_ENTRY_SIZE = 18  # bytes in the offset map, for a backlog of up to two million records
_MAX_KAFKA_KEYS = 2048  # remembered for a backlog, so that unrelated tombstones need not wait
_MAX_LOADED_FOR_A_KEY = 2048  # one key runs one attempt at a time, so more would only wait


def digest_of(kind: BacklogKind, key: Hashable) -> bytes:
    """Return a short hash that identifies a key in the offset map, the same in every process."""
    return blake2b(bytes([kind]) + _serialize(key), digest_size=DIGEST_SIZE).digest()


def _serialize(key: object) -> bytes:
    if key is None or type(key) in (bytes, str, int):
        return ascii(key).encode()
    if isinstance(key, tuple):
        return b"(%b)" % b",".join(map(_serialize, key))
    try:
        return pickle.dumps(key, protocol=4)
    except Exception:
        # No later owner will match this, and by invariant 4 it then reads the records again.
        return object.__repr__(key).encode()


class RecordSet(dict[int, TrackedRecord]):
    """Records by offset, with their total size."""

    __slots__ = ("bytes",)

    def __init__(self) -> None:
        self.bytes = 0

    def add(self, record: TrackedRecord) -> None:
        self[record.offset] = record
        self.bytes += record.size

    def remove(self, record: TrackedRecord) -> None:
        del self[record.offset]
        self.bytes -= record.size


class Backlog:
    """The unfinished records of one key or tenant: `loaded` in memory, and `count` in the log."""

    def __init__(self, stored: StoredBacklog) -> None:
        self.kind, self.digest, self.start, self.end, self.count = stored
        self.cursor = self.start  # the second reader has searched up to here
        self.origin = self.start  # where the range began, the last time that it was empty
        self.gaps = 0  # offsets searched since `origin` whose records may have been deleted
        self.loaded = RecordSet()
        self.max_records = self.max_bytes = 1
        # Of the records in the log. None if they are too many, or were left by an earlier owner.
        self._kafka_keys: set[bytes | None] | None = None if self.in_log else set()

    @property
    def in_log(self) -> bool:
        """Whether part of the log has yet to be searched for this backlog's records."""
        return self.cursor < self.end

    def load(self) -> float:
        """Return how much of its share of the buffer the backlog uses; 1 is all of it."""
        return max(len(self.loaded) / self.max_records, self.loaded.bytes / self.max_bytes)

    def may_have_left(self, kafka_key: bytes, below: int) -> bool:
        """Whether a record with this Kafka key and a lower offset may be among those in the log."""
        keys = self._kafka_keys
        return self.in_log and self.start < below and (keys is None or kafka_key in keys)

    def needs_refill(self) -> bool:
        """Whether the backlog has enough room to be worth a read of the log."""
        return self.load() <= _REFILL_AT

    def offer(self, record: TrackedRecord) -> bool:
        """Take the key's newest record. Returns True to keep it in memory, False to drop it."""
        offset = record.offset
        if offset < self.end:  # a changed key function has moved it here
            return True
        if self.cursor >= self.end:
            keep = self.load() < 1
            self.start = self.cursor = self.origin = offset + keep
            self.end, self.count, self.gaps = offset + 1, int(not keep), 0
            self._kafka_keys = {record.key}
            return keep
        self.extend((record,))
        return False

    def extend(self, records: Sequence[TrackedRecord]) -> None:
        """Note that the key's newest records join those in the log, which must not be none."""
        self.end = records[-1].offset + 1
        self._count_left(records)

    def evicted(self, record: TrackedRecord) -> None:
        """Note that the last loaded record has been dropped from memory."""
        self.start = self.cursor = record.offset
        self.origin = min(self.origin, record.offset)
        self._count_left((record,))

    def found(self, record: TrackedRecord) -> bool:
        """Take the next record that the second reader found. False if there is no room for it."""
        if self.load() >= 1:
            self.start = self.cursor = record.offset
            return False
        self.start = self.cursor = record.offset + 1
        self.count = max(0, self.count - 1)
        return True

    def to_stored(self, loaded: Collection[int]) -> StoredBacklog | None:
        """Describe the records in the log and the `loaded` offsets before them, if any."""
        if not (loaded or self.in_log):
            return None
        start = min(self.start, min(loaded, default=self.start))
        records = min(self.count + len(loaded), self.end - start)
        return StoredBacklog(self.kind, self.digest, start, self.end, records)

    def _count_left(self, records: Sequence[TrackedRecord]) -> None:
        self.count += len(records)
        if (keys := self._kafka_keys) is not None:
            keys.update([record.key for record in records])
            if len(keys) > _MAX_KAFKA_KEYS:
                self._kafka_keys = None


class Backlogs(list[Backlog]):
    """The backlogs of one partition."""

    def __init__(self, restored: Iterable[StoredBacklog]) -> None:
        super().__init__(map(Backlog, restored))
        # A restored backlog has only a digest, until a record with its key is seen.
        self.unmatched = {backlog.digest: backlog for backlog in self}
        self.limit = 0

    @property
    def map_size(self) -> int:
        """About how many characters of the offset map the backlogs take."""
        return len(self) * _ENTRY_SIZE * 4 // 3

    def resize(self, max_records: int, max_bytes: int, map_budget: int) -> None:
        """Divide the buffer's share equally, and set how many backlogs there may be."""
        records, size = int(max_records * _BUFFER_SHARE), int(max_bytes * _BUFFER_SHARE)
        fit_in_map = int(offset_map.room_in(map_budget) * _MAP_SHARE / _ENTRY_SIZE)
        self.limit = min(MAX_BACKLOGS, records, fit_in_map)
        for backlog in self:
            backlog.max_records = max(1, records // len(self))
            backlog.max_bytes = max(1, size // len(self))
            if backlog.kind is not BacklogKind.TENANT:
                backlog.max_records = min(backlog.max_records, _MAX_LOADED_FOR_A_KEY)

    def create(self, kind: BacklogKind, key: Hashable, end: int) -> Backlog:
        """Add a backlog with nothing in the log yet, for a key whose records end before `end`."""
        self.append(Backlog(StoredBacklog(kind, digest_of(kind, key), end, end, 0)))
        return self[-1]

    def match(self, kind: BacklogKind, key: Hashable) -> Backlog | None:
        """Return the restored backlog of this key, the first time that the key is seen."""
        return self.unmatched.pop(digest_of(kind, key), None) if self.unmatched else None

    def discard(self, backlog: Backlog) -> None:
        self.remove(backlog)
        self.unmatched.pop(backlog.digest, None)
