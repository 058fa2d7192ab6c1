import asyncio
import sys
from collections.abc import Hashable
from time import monotonic
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from pabal.log.interface import Header, Message, Produce

if TYPE_CHECKING:
    from pabal.consumer.work import PartitionWork

Value = TypeVar("Value")

_ORIGIN_PREFIX = "pabal.dead."
_LONGEST_CAUSE = 1000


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
        "_size",
        "_work",
        "attempt",
        "key",
        "note",
        "offset",
        "value",
    )

    def __init__(self, message: Message, work: "PartitionWork", arrived: float) -> None:
        key = message.key()
        value: Any = message.value()
        self.offset: int = message.offset()
        self.key: bytes | None = key
        self.value: Value = value
        self.attempt: int = 0
        self.note: Any = None
        self._message = message
        self._work = work
        self._arrived = arrived
        self._order: Hashable = key  # what it is ordered by; None for nothing
        self._next: Record[Any] | None = None  # the record that waits for this one
        self._batch_limit = sys.maxsize
        self._size = (len(key) if key else 0) + (len(value) if value else 0)
        if headers := message.headers():
            self._size += sum([len(name) + len(content or b"") for name, content in headers])

    @property
    def topic(self) -> str:
        return self._work.partition.topic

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

    def __repr__(self) -> str:
        return f"<Record {self.topic}[{self.partition}]@{self.offset} attempt {self.attempt}>"


def dead_letter(record: Record[Any], topic: str, cause: str) -> Produce:
    """A copy of `record` for `topic`: its key, bytes and headers as they were read.

    Added headers, all text, replace those of an earlier death: `pabal.dead.cause`, `.topic`,
    `.partition`, `.offset`, `.timestamp` and `.attempts`.
    """
    origin = {
        "cause": cause[:_LONGEST_CAUSE],
        "topic": record.topic,
        "partition": record.partition,
        "offset": record.offset,
        "timestamp": record.timestamp,
        "attempts": record.attempt,
    }
    headers = [header for header in record.headers if not header[0].startswith(_ORIGIN_PREFIX)]
    for name, fact in origin.items():
        headers.append((_ORIGIN_PREFIX + name, str(fact).encode(errors="replace")))
    return Produce(topic, record._message.value(), record._message.key(), headers)


def whereabouts(record: Record[Any]) -> dict[str, object]:
    """What a log line may say about a record."""
    return {
        "topic": record.topic,
        "partition": record.partition,
        "offset": record.offset,
        "attempt": record.attempt,
    }
