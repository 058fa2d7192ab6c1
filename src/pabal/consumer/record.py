import asyncio
from collections.abc import Hashable, Iterable
from time import monotonic
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from pabal.log.interface import Header, Message, Produce

if TYPE_CHECKING:
    from pabal.consumer.work import PartitionWork

Value = TypeVar("Value")

_ORIGIN_PREFIX = "pabal.dead."
_LONGEST_CAUSE = 1000
_ANY_BATCH = 1_000_000_000


class Record(Generic[Value]):
    """A record as a handler sees it. `pabal.consumer.testing.record` makes one for a test.

    `value` is what `decode=` made of the bytes; a tombstone's is None and is never decoded.
    `attempt` starts at 1, and starts again when the partition is assigned anew.
    `note` is the handler's own: it starts as None, and is kept from one attempt to the next.
    """

    # The underscored fields belong to the engine.
    __slots__ = (
        "_arrived",
        "_batch_limit",
        "_message",
        "_next",
        "_order",
        "_sheltered",
        "_size",
        "_work",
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
    _message: Message
    _work: "PartitionWork"
    _arrived: float
    _order: Hashable  # what it is ordered by; None for nothing
    _next: "Record[Any] | None"  # the record that waits for this one
    _batch_limit: int
    _sheltered: bool
    _size: int

    @property
    def topic(self) -> str:
        return self._work.topic

    @property
    def partition(self) -> int:
        return self._work.partition.number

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
        work = self._work
        return monotonic() < work.lease.valid_until and not work.lost

    @property
    def draining(self) -> bool:
        """The consumer is stopping, or giving this partition up, and waits for this attempt.

        A handler that is only waiting can raise `RetryAfter`, and leave it to the next owner.
        """
        return not self._work.open

    async def wait_owned(self) -> None:
        """Return once `owned` holds. If the partition is lost, the handler is cancelled instead."""
        while not self.owned:
            if self._work.lost:
                raise asyncio.CancelledError
            await self._work.lease.changed.wait()

    def see_through(self) -> None:
        """From here on, let this attempt run to its end even if the partition is taken away.

        Call it before an effect whose outcome the handler must go on to write down. The record
        still runs again; if it is ordered, in this process only after the attempt. The time limit
        and the end of `run` cancel it as ever.
        """
        self._sheltered = True

    def __repr__(self) -> str:
        return f"<Record {self.topic}[{self.partition}]@{self.offset} attempt {self.attempt}>"


def records_of(
    messages: Iterable[Message], work: "PartitionWork", arrived: float
) -> list[Record[Any]]:
    """Where records are made. Calling an `__init__` for each would take half as long again."""
    records = []
    for message in messages:
        record: Record[Any] = Record()
        record.offset = message.offset()
        record.key = record._order = key = message.key()
        record.value = value = message.value()
        record.attempt = 0
        record.note = record._next = None
        record._message = message
        record._work = work
        record._arrived = arrived
        record._batch_limit = _ANY_BATCH
        record._sheltered = False
        record._size = (0 if key is None else len(key)) + (0 if value is None else len(value))
        if (headers := message.headers()) is not None:
            for name, content in headers:
                record._size += len(name) + len(content or b"")
        records.append(record)
    return records


def dead_letter(record: Record[Any], topic: str, cause: str) -> Produce:
    """A copy of `record` for `topic`: its key, bytes and headers as they were read.

    Added headers, all text, replace those of an earlier death: `pabal.dead.cause`, `.topic`,
    `.partition`, `.offset`, `.timestamp` and `.attempts`.
    """
    headers = [header for header in record.headers if not header[0].startswith(_ORIGIN_PREFIX)]
    message = record._message
    return Produce(topic, message.value(), message.key(), headers + _origin(record, cause))


def dead_letter_stub(record: Record[Any], topic: str, cause: str) -> Produce:
    """Only the headers that `dead_letter` adds, and `pabal.dead.stub`."""
    return Produce(topic, None, None, [*_origin(record, cause), (_ORIGIN_PREFIX + "stub", b"1")])


def _origin(record: Record[Any], cause: str) -> list[Header]:
    facts = {
        "cause": cause[:_LONGEST_CAUSE],
        "topic": record.topic,
        "partition": record.partition,
        "offset": record.offset,
        "timestamp": record.timestamp,
        "attempts": record.attempt,
    }
    return [
        (_ORIGIN_PREFIX + name, str(fact).encode(errors="replace")) for name, fact in facts.items()
    ]


def whereabouts(record: Record[Any]) -> dict[str, object]:
    """What a log line may say about a record."""
    return {
        "topic": record.topic,
        "partition": record.partition,
        "offset": record.offset,
        "attempt": record.attempt,
    }
