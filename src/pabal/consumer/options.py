"""The consumer's options, checked when they are made."""

import inspect
import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, get_args

from pabal.consumer.subscription import ByTopic
from pabal.log.backoff import exponential_backoff

Ordering = Literal["key", "partition", "unordered"]

_MEGABYTE = 1024 * 1024


def require_count(name: str, value: int | None) -> None:
    if value is not None and (not isinstance(value, int) or value < 1):
        raise ValueError(f"{name} must be a whole number of at least 1, not {value!r}")


def _require_amount(name: str, value: float | None, *, zero: bool = False) -> None:
    if value is None or (zero and value == 0):
        return
    if not isinstance(value, int | float) or not 0 < value < math.inf:
        least = "zero or more" if zero else "above zero"
        raise ValueError(f"{name} must be a finite number {least}, not {value!r}")


@dataclass(frozen=True, slots=True)
class Retry:
    """How a failing record is run again: `attempts` in all (None: for ever).

    The delay starts at `first_delay` seconds and doubles, with jitter, up to `max_delay`.
    """

    attempts: int | None = None
    first_delay: float = 0.25
    max_delay: float = 30.0

    def __post_init__(self) -> None:
        require_count("attempts", self.attempts)
        _require_amount("first_delay", self.first_delay, zero=True)
        _require_amount("max_delay", self.max_delay, zero=True)

    def delay(self, attempt: int, jitter: float) -> float:
        """Return the seconds to wait after the given attempt. `jitter` is random, from 0 to 1."""
        ceiling = max(self.max_delay * (1 - jitter / 4), min(self.first_delay, self.max_delay))
        return exponential_backoff(attempt, self.first_delay * (1 + jitter / 4), ceiling)

    def allows_after(self, attempt: int) -> bool:
        return self.attempts is None or attempt < self.attempts


@dataclass(frozen=True, slots=True)
class Batch:
    """Hand the handler lists of up to `size` records of one partition, by rising offset.

    A batch that is not full starts once its oldest record has waited `wait` seconds. A batch that
    fails while others succeed is retried in halves, so that one bad record does not take the others
    along. While all of them fail, as in an outage, only one at a time is split.
    """

    size: int = 100
    wait: float = 0.0

    def __post_init__(self) -> None:
        require_count("size", self.size)
        _require_amount("wait", self.wait, zero=True)


@dataclass(frozen=True, slots=True)
class Buffer:
    """How much unfinished work a partition may hold before its fetching pauses.

    Queued, running and retrying records all count, and the last fetch may overshoot. Left out, the
    limits are 50,000 records and 64 MB, and less where many partitions share the process.
    """

    records: int | None = None
    bytes: int | None = None

    def __post_init__(self) -> None:
        require_count("records", self.records)
        require_count("bytes", self.bytes)

    def limits(self, partitions: int, in_flight: int) -> tuple[int, int]:
        """Return each partition's record and byte limits, with room for `in_flight` records."""
        share = min(1.0, max(0.1, 4 / max(partitions, 1)))
        records = max(int(50_000 * share), min(2 * in_flight, 50_000))
        return self.records or records, self.bytes or int(64 * _MEGABYTE * share)


@dataclass(frozen=True, slots=True)
class Brake:
    """Stop the consumer when dead letters outnumber successes by more than `after`.

    At most the last `memory` successes count, so a good past does not excuse a bad present.
    """

    after: int = 100
    memory: int = 10_000

    def __post_init__(self) -> None:
        require_count("after", self.after)
        require_count("memory", self.memory)


@dataclass(frozen=True, slots=True)
class Parts:
    """Describes records that each hold several jobs, such as one text for many recipients.

    `count` maps a decoded record to its number of jobs, for the snapshot. `split` maps a record
    with no ordering key to its jobs' values, or to None to leave it whole. The handler is then
    called for each value, and turns and concurrency limits count those calls. After a crash, every
    part of an unfinished record runs again. A part's dead letter is the whole record.
    """

    count: Callable[[Any], int]
    split: Callable[[Any], Sequence[Any] | None] | None = None


@dataclass(frozen=True, slots=True)
class Fairness:
    """Share the consumer between tenants, so that one tenant's backlog does not delay another.

    `key` maps a decoded record to its tenant, and must always give a record the same answer.
    Tenants take turns. Each may run `concurrency` attempts at once and start `rate` records a
    second in this consumer; None is no cap. Order holds among the records of one tenant and key,
    and a batch holds one tenant's records.

    `share` maps a tenant to the attempts that it starts in one turn; by default, one. It is asked
    at every turn, so its answers may change. See `Parts` for `parts`.
    """

    key: Callable[[Any], Hashable]
    concurrency: int | None = None
    rate: float | None = None
    share: Callable[[Any], int] | None = None
    parts: Parts | None = None

    def __post_init__(self) -> None:
        if not (self.share is None or callable(self.share)):
            raise TypeError("share must be a function from a tenant to a whole number")
        if not callable(self.key) or inspect.iscoroutinefunction(self.key):
            raise TypeError("Fairness needs a plain function from a record to its tenant")
        require_count("concurrency", self.concurrency)
        _require_amount("rate", self.rate)


@dataclass(slots=True)
class ConsumerOptions:
    """The arguments of `ParallelConsumer`. `concurrency` and the flags change while it runs."""

    handler: ByTopic[Callable[[Any], Any]]
    ordering: Ordering
    concurrency: int
    topic_concurrency: ByTopic[int]
    processes: int | None
    time_limit: float | None
    retry: Retry
    dead_letters: str | None
    dead_letter_stubs: bool
    brake: Brake | None
    batch: Batch | None
    decode: ByTopic[Callable[..., Any]]
    key: ByTopic[Callable[[Any], Hashable]] | None
    rate: float | None
    key_rate: float | None
    fairness: Fairness | None
    buffer: Buffer
    drain_time: float
    stuck_after: float
    paused: bool = False
    stopped: bool = False

    def __post_init__(self) -> None:
        if self.ordering not in get_args(Ordering):
            raise ValueError(f"ordering must be one of {get_args(Ordering)}, not {self.ordering!r}")
        if self.key is not None and self.ordering != "key":
            raise ValueError('key= needs ordering="key"')
        if self.key_rate is not None and self.ordering == "unordered":
            raise ValueError('key_rate= needs ordering keys, and ordering="unordered" has none')
        if self.fairness is not None and self.ordering == "partition":
            raise ValueError('fairness= lets tenants overtake, which ordering="partition" forbids')
        if self.batch and self.fairness and self.fairness.parts and self.fairness.parts.split:
            raise ValueError("batch= cannot be combined with records that are split into parts")
        if self.dead_letters == "":
            raise ValueError("dead_letters must be the name of a topic")
        require_count("processes", self.processes)
        require_count("concurrency", self.concurrency)
        for cap in self.topic_concurrency.values:
            require_count("topic_concurrency", cap or 0)
        for name in ("time_limit", "rate", "key_rate", "stuck_after"):
            _require_amount(name, getattr(self, name))
        _require_amount("drain_time", self.drain_time, zero=True)
        for name, kind in _KINDS.items():
            value = getattr(self, name)
            if not isinstance(value, kind) and value is not None:
                raise TypeError(f"{name} must be a {kind.__name__}, not {type(value).__name__}")


_KINDS: dict[str, Any] = {
    "retry": Retry,
    "brake": Brake,
    "batch": Batch,
    "buffer": Buffer,
    "fairness": Fairness,
    "dead_letters": str,
}
