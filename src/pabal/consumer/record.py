"""The record that a handler receives, and its copy for a dead-letter topic."""

import asyncio
import math
from time import monotonic
from typing import Any, Generic, TypeVar

from pabal.consumer.assignment import Assignment
from pabal.consumer.lease import Lease
from pabal.log.interface import Header, LogMessage, Partition, Produce, StoredMessage

Value = TypeVar("Value")

ORIGIN_PREFIX = "pabal.dead."
_LONGEST_CAUSE = 1000


class Record(Generic[Value]):
    """A record as a handler sees it. `pabal.consumer.testing.record` makes one for a test.

    `value` is what `decode=` made of the bytes; a tombstone's is None and is never decoded.
    `attempt` starts at 1, and starts again when the partition is assigned anew.
    `note` is the handler's own: it starts as None, and is kept from one attempt to the next.

    It can be pickled. The copy has the same content, and its `owned` and `draining` are those of
    that moment; `owned` lapses within seconds on Kafka, since nothing renews it.
    """

    __slots__ = (
        "_assignment",
        "_message",
        "_shielded",
        "attempt",
        "key",
        "note",
        "offset",
        "value",
    )

    offset: int
    key: bytes | None
    value: Value
    attempt: int
    note: Any
    _message: LogMessage
    _assignment: Assignment
    _shielded: bool

    @property
    def topic(self) -> str:
        return self._assignment.topic

    @property
    def partition(self) -> int:
        return self._assignment.partition.number

    @property
    def headers(self) -> list[Header]:
        """Pairs of name and bytes, in order. A name may repeat; one that is not UTF-8 is U+FFFD."""
        return list(self._message.headers() or ())

    @property
    def timestamp(self) -> int:
        """Milliseconds since the epoch."""
        return self._message.timestamp()[1]

    @property
    def owned(self) -> bool:
        """Whether the partition is known to be ours just now, a graceful drain included.

        Check it right before an effect that two consumers must not both have.
        """
        assignment = self._assignment
        return monotonic() < assignment.lease.valid_until and not assignment.lost

    @property
    def draining(self) -> bool:
        """Whether the consumer is stopping or giving up this partition, and waits for this attempt.

        A handler that is only waiting can raise `RetryAfter`, and leave the record to the next
        owner.
        """
        return not self._assignment.open

    async def wait_owned(self) -> None:
        """Return once `owned` holds. If the partition is lost, the handler is cancelled instead."""
        while not self.owned:
            if self._assignment.lost:
                raise asyncio.CancelledError
            await self._assignment.lease.changed.wait()

    def see_through(self) -> None:
        """Protect the rest of this attempt from being cancelled when the partition is taken away.

        Call it before an effect whose outcome the handler must go on to record. The record still
        runs again; if it is ordered, in this process only after this attempt. The time limit and
        the end of `run` still cancel the attempt.
        """
        self._shielded = True

    def __repr__(self) -> str:
        return f"<Record {self.topic}[{self.partition}]@{self.offset} attempt {self.attempt}>"

    def __reduce__(self) -> tuple[Any, ...]:
        # Leaves out the assignment, which leads to every record of the partition.
        message, assignment = self._message, self._assignment
        raw = message.value()
        if type(self.value) is bytes and self.value == raw:
            raw = self.value  # the same object is pickled once
        stored = self.offset, message.key(), raw, message.headers(), self.timestamp
        owned_until = -math.inf if assignment.lost else assignment.lease.valid_until
        fields = {name: getattr(self, name) for name in ("attempt", "key", "note", "value")}
        arguments = stored, tuple(assignment.partition), owned_until, assignment.open
        return _detached_record, arguments, (None, fields)


def _detached_record(
    stored: tuple[Any, ...], partition: tuple[str, int], owned_until: float, is_open: bool
) -> Record[Any]:
    record: Record[Any] = Record()
    record._message = StoredMessage(*stored)
    record._assignment = Assignment(Partition(*partition), Lease())
    record._assignment.lease.valid_until, record._assignment.open = owned_until, is_open
    record._shielded = False
    record.offset = record._message.offset()
    return record


def dead_letter(record: Record[Any], topic: str, cause: str) -> Produce:
    """Return a copy of `record` for `topic`, with its key, bytes and headers as they were read.

    Text headers are added, and replace any from an earlier dead-lettering: `pabal.dead.cause`,
    `.topic`, `.partition`, `.offset`, `.timestamp` and `.attempts`.
    """
    origin = Partition(record.topic, record.partition)
    return message_as_dead_letter(record._message, origin, topic, cause, record.attempt)


def message_as_dead_letter(
    message: LogMessage, origin: Partition, topic: str, cause: str, attempts: int
) -> Produce:
    """Like `dead_letter`, for a message that no consumer has made into a record."""
    headers = without_origin(message) + _origin_headers(message, origin, cause, attempts)
    return Produce(topic, message.value(), message.key(), headers)


def dead_letter_stub(record: Record[Any], topic: str, cause: str) -> Produce:
    """Return a dead letter with no content: the `pabal.dead.*` headers and `pabal.dead.stub`."""
    origin = Partition(record.topic, record.partition)
    headers = _origin_headers(record._message, origin, cause, record.attempt)
    return Produce(topic, None, None, [*headers, (ORIGIN_PREFIX + "stub", b"1")])


def without_origin(message: LogMessage) -> list[Header]:
    """Return a message's headers, less those that dead-lettering has added."""
    return [each for each in message.headers() or () if not each[0].startswith(ORIGIN_PREFIX)]


def _origin_headers(
    message: LogMessage, origin: Partition, cause: str, attempts: int
) -> list[Header]:
    fields = {
        "cause": cause[:_LONGEST_CAUSE],
        "topic": origin.topic,
        "partition": origin.number,
        "offset": message.offset(),
        "timestamp": message.timestamp()[1],
        "attempts": attempts,
    }
    return [
        (ORIGIN_PREFIX + name, str(value).encode(errors="replace"))
        for name, value in fields.items()
    ]


def log_fields(record: Record[Any]) -> dict[str, object]:
    """Return the fields that identify a record in a log line. They include none of its content."""
    return {
        "topic": record.topic,
        "partition": record.partition,
        "offset": record.offset,
        "attempt": record.attempt,
    }
