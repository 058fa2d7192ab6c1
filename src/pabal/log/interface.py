"""The contract between a log and those who write and read it.

Writers use `Log`, on the event loop. The parallel consumer reads through a `Reader`, which blocks
and belongs to one thread.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple, Protocol

Header = tuple[str, bytes | None]


class AppendFailed(Exception):
    """The base of the errors after which a caller may want to append again."""

    unwritten: "Sequence[Produce] | None" = None
    """If set, the append has ended, and all its records but these are stored."""


class LogUnavailable(AppendFailed):
    """The log cannot be reached now. Records of a failed append may have been written or not."""


class RecordRefused(AppendFailed):
    """The log will never accept this record: it is too large, or its topic does not exist."""


class LogBroken(Exception):
    """This client of the log is closed or has failed for good. Its owner should stop."""


@dataclass(frozen=True, slots=True)
class Topic:
    """A topic that keeps its records for at least `retention` seconds."""

    name: str
    retention: float


@dataclass(slots=True, init=False)
class Produce:
    """A record to append. Text is stored as UTF-8; headers may be a mapping or pairs."""

    topic: str
    value: bytes | None
    key: bytes | None
    headers: list[Header] | None

    def __init__(
        self,
        topic: str,
        value: bytes | str | None,
        key: bytes | str | None = None,
        headers: Mapping[str, bytes | str | None]
        | Iterable[tuple[str, bytes | str | None]]
        | None = None,
    ) -> None:
        self.topic = topic
        self.value = value if type(value) is bytes else _as_bytes("value", value)
        self.key = key if type(key) is bytes else _as_bytes("key", key)
        self.headers = None
        if headers:
            pairs = headers.items() if isinstance(headers, Mapping) else headers
            self.headers = [(_name(name), _as_bytes("header", content)) for name, content in pairs]


def _name(header: str) -> str:
    str.encode(header)  # A lone surrogate must raise here: Kafka's client crashes on it.
    return header


def _as_bytes(field: str, content: object) -> bytes | None:
    if content is None:
        return None
    if isinstance(content, str):
        return content.encode()
    if isinstance(content, bytes | bytearray | memoryview):
        return bytes(content)
    raise TypeError(f"a record's {field} must be bytes, str or None, not {type(content).__name__}")


class Partition(NamedTuple):
    """One partition of a topic."""

    topic: str
    number: int


class Checkpoint(NamedTuple):
    """What a group commits: the next offset to read, and a text that is stored with it."""

    offset: int
    metadata: str = ""


class LogMessage(Protocol):
    """A stored record. It has the methods of `confluent_kafka.Message`, which avoids a copy."""

    def offset(self) -> int: ...
    def key(self) -> bytes | None: ...
    def value(self) -> bytes | None: ...
    def headers(self) -> list[Header] | None: ...

    def timestamp(self) -> tuple[int, int]:
        """Return Kafka's timestamp type (1 is "create time"), and ms since the epoch."""


class StoredMessage:
    """A `LogMessage` for logs that have no class of their own. `timestamp` is in milliseconds."""

    __slots__ = ("_headers", "_key", "_offset", "_timestamp", "_value")

    def __init__(
        self,
        offset: int,
        key: bytes | None,
        value: bytes | None,
        headers: list[Header] | None,
        timestamp: int,
    ) -> None:
        self._offset = offset
        self._key = key
        self._value = value
        self._headers = headers
        self._timestamp = timestamp

    def offset(self) -> int:
        return self._offset

    def key(self) -> bytes | None:
        return self._key

    def value(self) -> bytes | None:
        return self._value

    def headers(self) -> list[Header] | None:
        return self._headers

    def timestamp(self) -> tuple[int, int]:
        return 1, self._timestamp


class Fetched(NamedTuple):
    """The next messages of one partition, by rising offset.

    `position` is the offset that reading goes on from. Offsets below it that were not delivered
    hold no record. `messages` is empty when only the position has moved.
    """

    partition: Partition
    messages: Sequence[LogMessage]
    position: int


class CommitResult(Enum):
    """How the log answered a commit."""

    STORED = "stored"  # which also proves that the reader still owned the partitions
    REBALANCING = "rebalancing"  # the group is changing; try again later
    TOO_LARGE = "too large"  # try again with shorter metadata
    FAILED = "failed"  # no answer, or any other refusal


@dataclass(frozen=True, slots=True)
class ConsumerHealth:
    """Whether a consumer is connected, in its group and fetching. It is true if all three hold.

    A member that has no partitions, or has paused them for back-pressure, counts as fetching.
    """

    connected: bool = True
    in_group: bool = True
    fetching: bool = True
    since: float | None = None
    """When it stopped being healthy, in seconds since the epoch."""
    reason: str | None = None

    @classmethod
    def failing(cls, reason: str, since: float) -> "ConsumerHealth":
        """Return the health of a consumer that is not even connected."""
        return cls(False, False, False, since, reason)

    @property
    def ok(self) -> bool:
        return self.connected and self.in_group and self.fetching

    def __bool__(self) -> bool:
        return self.ok


class Listener(Protocol):
    """Receives a reader's rebalance and commit callbacks, from inside calls on that reader.

    Lists of partitions are changes, never the whole assignment. A listener may call the reader's
    `commit` and `end_offset`, and never raises.
    """

    def assigned(self, checkpoints: Mapping[Partition, Checkpoint | None]) -> None:
        """These partitions will be read, unpaused, from their checkpoints (None: never committed).

        Comes before any of their messages.
        """

    def revoked(self, partitions: Sequence[Partition]) -> None:
        """These partitions go to another member once this returns. Blocks to drain and commit."""

    def lost(self, partitions: Sequence[Partition]) -> None:
        """These partitions may belong to another member already."""

    def committed(self, result: CommitResult) -> None:
        """Receive the outcome of `Reader.start_commit`."""


class Reader(Protocol):
    """One member of a group. Only `wake` and `health` may be called from other threads.

    A log with no membership assigns every partition in the first `poll`, and never revokes or
    loses one. An exception from any method stops the consumer.
    """

    @property
    def lease(self) -> float:
        """Seconds for which this process can be frozen and still be sure to own its partitions.

        It is `math.inf` on a log where no other member can take them.
        """

    def subscribe(self, topics: Sequence[str]) -> None:
        """Read these topics in place of the earlier ones. The listener hears of it from `poll`."""

    def poll(self, timeout: float, limit: int) -> Sequence[Fetched]:
        """Return about `limit` messages at most, from partitions that are owned and not paused.

        Returns as soon as there is any, and otherwise with none after `timeout` seconds or a
        `wake`; it may do so sooner. Partitions with a backlog take turns, and a poll of large
        records stops at a few megabytes. With no checkpoint, or one that retention has passed,
        reading starts at the oldest record.
        """

    def wake(self) -> None:
        """Make the current `poll`, or else the next, return soon. Any thread, also after close."""

    def health(self) -> ConsumerHealth:
        """Return how reading is going. It does no I/O, and may be called from any thread."""

    def check_topic(self, topic: str) -> bool:
        """Raise ValueError, with the cause, if a topic does not exist or may not be used.

        Returns False if the log cannot be asked now.
        """

    def pause(self, partition: Partition) -> None:
        """Deliver nothing from this partition until `resume`."""

    def resume(self, partition: Partition) -> None:
        """Deliver from this partition again, after the last message that was delivered."""

    def seek(self, partition: Partition, offset: int) -> None:
        """Read from `offset` next, in a partition that has delivered messages. A pause stays."""

    def start_offset(self, partition: Partition) -> int | None:
        """Return the lowest offset that retention has left, as of the last fetch, if known."""

    def end_offset(self, partition: Partition, *, fresh: bool) -> int | None:
        """Return the offset that the next appended record will get, or None if unknown.

        Without `fresh` it may be the cached value from the last fetch, and must be cheap.
        """

    def commit(self, checkpoints: Mapping[Partition, Checkpoint]) -> CommitResult:
        """Store checkpoints for the group and wait for the answer. An offset may move backwards."""

    def start_commit(self, checkpoints: Mapping[Partition, Checkpoint]) -> None:
        """Like `commit`, but the answer goes to `Listener.committed`, now or in a later `poll`.

        Not called again before that answer.
        """

    def close(self) -> None:
        """Leave the group, committing nothing. May call `Listener.revoked`."""


class RangeReader(Protocol):
    """Reads any partition from any offset, outside the group. Used by one thread."""

    def read(self, partition: Partition, offset: int, limit: int, timeout: float) -> Fetched | None:
        """Return about `limit` messages at most from `offset` on, or None after `timeout` seconds.

        It skips what retention has deleted, and stops at a few megabytes. `offset` is below the end
        of the partition; if it is not, the result may have a position that is no higher.
        """

    def close(self) -> None: ...


class Group(Protocol):
    """A named set of checkpoints in a log: what a parallel consumer is given to read."""

    @property
    def name(self) -> str: ...

    @property
    def log(self) -> "Log":
        """Where the consumer appends what its handler returns. The consumer does not close it."""

    def open(self, topics: Sequence[str], listener: Listener) -> Reader:
        """Join the group. Blocks, and is called on the thread that will use the reader."""

    def open_range_reader(self) -> RangeReader:
        """Open a reader that sees what the group's members see. Called on its own thread."""


class Log(Protocol):
    """Topics of records, kept in order for each key. Used from one event loop."""

    async def create_topics(self, topics: Sequence[Topic]) -> None:
        """Create what is missing, raise retentions that are too short, and return once usable.

        Safe to repeat, and for several processes to do at once. Raises `LogUnavailable`.
        """

    async def append(self, records: Sequence[Produce]) -> None:
        """Return once every record is durable.

        Records of one topic and key are stored in the order given, and across calls in the order
        that the calls began. Concurrent calls share round trips. It is not atomic: after an error
        or a cancellation, any of the records may be stored. Raises `LogUnavailable`,
        `RecordRefused` or `LogBroken`.
        """

    async def topic_names(self) -> list[str]:
        """Return the topics that exist. Raises `LogUnavailable`."""

    async def ping(self) -> None:
        """Return if the log answers within a few seconds; else `LogUnavailable` or `LogBroken`."""

    async def close(self) -> None:
        """Wait a few seconds for appends under way, and disconnect. Stop consumers first."""

    def group(self, name: str) -> Group:
        """Return a consumer group of this log, to pass to `ParallelConsumer`. Does no I/O."""
