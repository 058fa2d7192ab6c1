"""Calculates the partitions, processes, memory and disk that a load needs. No I/O."""

from dataclasses import dataclass
from math import ceil, exp

from pabal.domain.ids import CLOCK_SKEW
from pabal.domain.messages import Lane
from pabal.domain.shared_records import MOST_MESSAGES
from pabal.framework.event_records import FEWEST_IN_COLUMNS
from pabal.ingest.rules import MARKERS_A_RECORD, marker_lifetime
from pabal.settings.table import DAY

BUCKET = 256
"""How many messages share one bucket of dedup markers, which expires as a whole."""
SHARDS = 65_536
"""Redis hashes that hold all idempotency keys."""
MARK_MARGIN = CLOCK_SKEW
"""Seconds by which a dedup marker outlives its message."""

# Seconds of CPU for a push, from the API to history: rows of `python -m benchmarks.delivery`.
TOKEN_CPU = 55e-6  # One text to many tokens
USER_CPU = 68e-6  # One text to many users
OWN_TEXT_CPU = 71e-6  # Each message its own text
SEND_CPU = 38e-6  # The send stage's part of each of those: `python -m benchmarks.push`
REQUEST_CPU = 210e-6  # Added for each request: `python -m benchmarks.posts`

# Bytes on disk, which `python -m benchmarks.sizing` compares with a running platform's.
KAFKA_USER, KAFKA_DELIVERY = 17, 198  # A delivery's are mostly its FCM token.
KAFKA_RECORD = 250  # Besides its content and recipients.
KAFKA_EVENT_RECORDS = 400  # For each request, or each 256 of its messages.
KAFKA_LONE_EVENTS = 130  # Added for each message of a request too small for columns.
KAFKA_REQUEST = 200  # An estimate: callers write these records.
ROW_MESSAGE, ROW_DELIVERY = 700, 290
BLOCK, BLOCK_MESSAGE, BLOCK_TOKEN, BLOCK_DELIVERY = 1000, 40, 13, 55

BUSY_SHARE = 0.6
"""The share of a core that a process is planned to use. The rest is for catching up."""
SLOWDOWN = 2
"""How many times slower a vendor may get before sends queue."""
GROWTH = 2
"""How many times over the send processes may grow before partitions must be added."""
MEMORY_HEADROOM = 1.5
REPLICAS = 3

_SHARD_BYTES = 130
_PACKED_KEY_BYTES, _MOST_PACKED, _LOOSE_KEY_BYTES = 70, 512, 125

_BOUNDS = {
    "rate": (0.001, 10_000_000),
    "latency": (0.001, 120),
    "ttl": (1, 365 * DAY),
    "devices": (1, 100),
    "to_users": (0, 1),
    "batch": (1, 1000),
    "own_text": (0, 1),
    "keyed": (0, 1),
    "from_topics": (0, 1),
    "hours_a_day": (0.001, 24),
    "content_bytes": (0, 1_000_000),
}


class OutOfRange(ValueError):
    def __init__(self, field: str, least: float, most: float) -> None:
        super().__init__(f"must be from {least:,} to {most:,}")
        self.field = field


@dataclass(frozen=True)
class Load:
    """The traffic to size an installation for. Raises `OutOfRange` for an implausible value."""

    rate: float
    """Messages a second."""
    latency: float = 0.1
    ttl: float = 600
    devices: float = 1
    """Deliveries a message."""
    to_users: float = 1
    """The share of messages that name a user rather than an address."""
    batch: float = 1
    """Messages a request."""
    lane: Lane = "realtime"
    own_text: float = 1
    """The share of a request's messages that have a text of their own."""
    keyed: float = 0
    """The share of requests with a caller's own idempotency key. The rest have the client's."""
    from_topics: float = 0
    """The share of requests that come from callers' Kafka topics rather than over HTTP."""
    client_key_life: float = 210
    """Seconds for which the Python client's automatic idempotency keys are kept by default."""
    hours_a_day: float = 24
    content_bytes: int = 200
    retention: float = 7 * DAY
    history_days: int = 30

    def __post_init__(self) -> None:
        for field, (least, most) in _BOUNDS.items():
            if not least <= getattr(self, field) <= most:
                raise OutOfRange(field, least, most)

    def messages_within(self, seconds: float) -> float:
        """Return the most messages that a period of this length can contain."""
        days, rest = divmod(seconds, DAY)
        busy = self.hours_a_day * 3600
        return self.rate * (days * busy + min(rest, busy))

    @property
    def shares_records(self) -> bool:
        """Whether a request's messages travel together in the log."""
        return self.lane != "realtime" and self.batch > 1

    @property
    def fills_blocks(self) -> bool:
        """Whether a request is large enough for history to store its messages together."""
        return self.batch >= FEWEST_IN_COLUMNS

    @property
    def groups_a_message(self) -> float:
        """One message's share of a shared record or a block."""
        return ceil(self.batch / MOST_MESSAGES) / self.batch

    @property
    def marks_a_message(self) -> float:
        """Dedup markers per message: one for each delivery, and one for looking up a user."""
        return self.devices + self.to_users

    @property
    def marks(self) -> float:
        # A bucket expires with its newest marker, so up to one extra bucket is always present.
        sent = (self.messages_within(self.ttl + MARK_MARGIN) + BUCKET) * self.marks_a_message
        return sent + self.records_within(marker_lifetime(int(self.retention))) * MARKERS_A_RECORD

    def records_within(self, seconds: float) -> float:
        """Return the most records that callers' topics get in a period of this length."""
        return self.from_topics * self.messages_within(seconds) / self.batch

    @property
    def caller_keys(self) -> float:
        return self.keyed * self.messages_within(DAY) / self.batch

    @property
    def client_keys(self) -> float:
        share = (1 - self.keyed) * (1 - self.from_topics)
        return share * self.messages_within(self.client_key_life) / self.batch

    @property
    def stored_keys(self) -> float:
        """Idempotency keys in Redis, including expired ones, which stay until their shard is
        written.
        """
        live = self.caller_keys + self.client_keys
        return live * (1 + min(0.25, live / SHARDS / 2))


@dataclass(frozen=True)
class Costs:
    """Bytes of Redis memory for one dedup marker, and one idempotency key with its overhead."""

    mark: float
    key: float
    measured: bool


@dataclass(frozen=True)
class Memory:
    """How many dedup markers and idempotency keys Redis will hold, and the bytes that they need."""

    marks: int
    caller_keys: int
    client_keys: int
    expired_keys: int
    mark_bytes: int
    key_bytes: int
    total_bytes: int
    maxmemory: int


@dataclass(frozen=True)
class CapacityPlan:
    """The resources that a load needs, as `pabal plan` prints them."""

    load: Load
    costs: Costs
    partitions: int
    synchronous_partitions: int
    """What one send at a time on each partition would need."""
    in_flight: int
    concurrency: int
    send_processes: int
    other_processes: int
    redis: Memory
    kafka_bytes: int
    """Over all brokers, with every replica."""
    database_bytes: int


def usual_costs(load: Load) -> Costs:
    """Return typical memory costs, those of Redis 7.0 with default settings, without measuring."""
    keys = max(load.stored_keys, 1)
    shards_in_use = SHARDS * (1 - exp(-keys / SHARDS))
    # Redis keeps a small hash in one block, and a large one as a table.
    entry = _PACKED_KEY_BYTES if keys / SHARDS <= _MOST_PACKED else _LOOSE_KEY_BYTES
    key = entry + _SHARD_BYTES * shards_in_use / keys
    return Costs(mark=8.5 + 2.1 / load.marks_a_message, key=key, measured=False)


def plan_for(load: Load, costs: Costs) -> CapacityPlan:
    """Calculate the resources that this load needs, given Redis's memory costs."""
    sends = load.rate * load.devices
    in_flight = sends * load.latency
    senders = ceil(sends * SEND_CPU / BUSY_SHARE)
    other_cpu = load.rate * cpu_seconds(load) - sends * SEND_CPU
    return CapacityPlan(
        load=load,
        costs=costs,
        partitions=max(3, senders * GROWTH),
        synchronous_partitions=_whole(in_flight),
        in_flight=_whole(in_flight),
        concurrency=_whole(in_flight * SLOWDOWN / senders),
        send_processes=senders,
        other_processes=ceil(other_cpu / BUSY_SHARE),
        redis=_memory(load, costs),
        kafka_bytes=round(load.messages_within(load.retention) * kafka_bytes(load) * REPLICAS),
        # History drops a day only once all of it is old enough.
        database_bytes=round(
            load.messages_within((load.history_days + 1) * DAY) * database_bytes(load)
        ),
    )


def cpu_seconds(load: Load) -> float:
    """Return one message's CPU time in all roles, with its share of its request's."""
    own_text = load.own_text if load.shares_records else 1
    return (
        REQUEST_CPU / load.batch
        + load.to_users * (USER_CPU - TOKEN_CPU)
        + own_text * (OWN_TEXT_CPU - TOKEN_CPU)
        + load.devices * TOKEN_CPU
    )


def kafka_bytes(load: Load) -> float:
    """Return one message's bytes in one Kafka replica, over all its records and events."""
    if load.shares_records:
        topics = load.to_users + 1
        records = topics * load.groups_a_message
        contents = max(records, topics * load.own_text)
    else:
        records = contents = load.to_users + load.devices
    requests = load.from_topics / load.batch
    return (
        requests * (KAFKA_REQUEST + load.content_bytes)
        + records * KAFKA_RECORD
        + contents * load.content_bytes
        + load.groups_a_message * KAFKA_EVENT_RECORDS
        + (0 if load.fills_blocks else KAFKA_LONE_EVENTS)
        + load.to_users * KAFKA_USER
        + load.devices * KAFKA_DELIVERY
    )


def database_bytes(load: Load) -> float:
    """Return one message's bytes in the database, including indexes."""
    if not load.fills_blocks:
        return ROW_MESSAGE + load.devices * ROW_DELIVERY
    message = BLOCK_MESSAGE + (1 - load.to_users) * BLOCK_TOKEN
    return load.groups_a_message * BLOCK + message + load.devices * BLOCK_DELIVERY


def _memory(load: Load, costs: Costs) -> Memory:
    marks, keys = round(load.marks * costs.mark), round(load.stored_keys * costs.key)
    return Memory(
        marks=round(load.marks),
        caller_keys=round(load.caller_keys),
        client_keys=round(load.client_keys),
        expired_keys=round(load.stored_keys - load.caller_keys - load.client_keys),
        mark_bytes=marks,
        key_bytes=keys,
        total_bytes=marks + keys,
        maxmemory=round((marks + keys) * MEMORY_HEADROOM),
    )


def _whole(number: float) -> int:
    """Round up to at least 1, ignoring floating-point error in a product such as 30 * 0.1."""
    return max(1, ceil(round(number, 6)))
