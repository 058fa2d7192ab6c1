"""A record together with the consumer's bookkeeping about it."""

from collections.abc import Hashable, Iterable
from typing import Any

from pabal.consumer.assignment import Assignment
from pabal.consumer.record import Record
from pabal.log.interface import LogMessage

# Of a tombstone that the key functions cannot place. It stays in memory; see `tombstones`.
UNKNOWN_TENANT = object()

_ANY_BATCH = 1_000_000_000


class TrackedRecord(Record[Any]):
    """The consumer's own view of a record. Handlers get the same object, typed as `Record`.

    It is a subclass and not a wrapper, so that each record costs one allocation.
    """

    __slots__ = (
        "arrived_at",
        "batch_limit",
        "failed_at",
        "next_in_key",
        "ordering_key",
        "size",
        "tenant",
    )

    arrived_at: float  # when it was read, by `time.monotonic`
    batch_limit: int  # the largest batch that it may be part of
    failed_at: float  # when a batch that it was in last failed as a whole; unset until then
    next_in_key: "TrackedRecord | None"  # the record that waits for this one
    ordering_key: Hashable  # None if it is unordered
    size: int  # bytes of key, value and headers
    tenant: Hashable  # set only with `Fairness`

    @property
    def assignment(self) -> Assignment:
        """The assignment under which the record was read."""
        return self._assignment

    @property
    def message(self) -> LogMessage:
        """The record as the log delivered it, not decoded."""
        return self._message

    @property
    def shielded(self) -> bool:
        """Whether the running attempt has called `see_through`."""
        return self._shielded

    def unshield(self) -> None:
        """Undo `see_through` at the end of an attempt."""
        self._shielded = False

    @staticmethod
    def from_messages(
        messages: Iterable[LogMessage], assignment: Assignment, arrived_at: float
    ) -> list["TrackedRecord"]:
        """Make a record of each message. An `__init__` call for each would take 50% longer."""
        records = []
        for message in messages:
            record = TrackedRecord()
            record.offset = message.offset()
            record.key = record.ordering_key = key = message.key()
            record.value = value = message.value()
            record.attempt = 0
            record.note = record.next_in_key = None
            record._message = message
            record._assignment = assignment
            record._shielded = False
            record.arrived_at = arrived_at
            record.batch_limit = _ANY_BATCH
            record.size = (0 if key is None else len(key)) + (0 if value is None else len(value))
            if (headers := message.headers()) is not None:
                for name, content in headers:
                    record.size += len(name) + len(content or b"")
            records.append(record)
        return records


class Part(TrackedRecord):
    """One of the jobs in a record, as its handler sees it: with a value of its own, and no key."""

    __slots__ = ("whole",)

    def __init__(self, whole: TrackedRecord, value: Any) -> None:
        self.whole = whole
        self.value = value
        self.offset = whole.offset
        self.tenant = whole.tenant
        self.attempt = whole.attempt + 1
        self.key = self.ordering_key = self.note = None
        self._message = whole._message
        self._assignment = whole._assignment
        self._shielded = False
