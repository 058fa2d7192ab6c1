"""Opens the log, the state and the store: all embedded, or all on a cluster."""

from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from confluent_kafka import KafkaException

from pabal.consumer.inspection import Inspector
from pabal.infra.sql.database import Database
from pabal.infra.sql.postgres import Postgres
from pabal.infra.sql.sqlite import Sqlite
from pabal.infra.state.embedded import EmbeddedState
from pabal.infra.state.interface import SharedState
from pabal.infra.state.redis import RedisState
from pabal.log import Log
from pabal.log.embedded import EmbeddedLog
from pabal.log.embedded.inspection import EmbeddedInspector
from pabal.log.interface import Checkpoint, LogUnavailable, Partition
from pabal.log.kafka import KafkaLog
from pabal.log.kafka.checkpoints import read_checkpoints
from pabal.log.kafka.groups import KafkaInspector
from pabal.settings import BadSettings, Settings
from pabal.settings.model import LOG_FILE, STATE_FILE, STORE_FILE

_INTAKE_TIMEOUT = 5.0
_INSPECTION_TIMEOUT = 4.0


@dataclass(frozen=True)
class Backends:
    log: Log
    """Waits out an outage, so that what the stages append has no gaps."""
    intake_log: Log
    """Gives up after a few seconds, since a caller is waiting."""
    state: SharedState
    database: Database


@asynccontextmanager
async def open_database(settings: Settings) -> AsyncIterator[Database]:
    """Open the database alone, which any number of processes may share, embedded or not."""
    if settings.database:
        with _blaming("database.url"):
            database = Database(Postgres(settings.database.url))
    else:
        database = Database(Sqlite(_data_dir(settings) / STORE_FILE))
    try:
        yield database
    finally:
        await database.close()


@asynccontextmanager
async def open_backends(settings: Settings) -> AsyncIterator[Backends]:
    async with AsyncExitStack() as stack:
        log: Log
        intake_log: Log
        state: SharedState
        if settings.kafka and settings.redis:
            with _blaming("kafka"):
                log, intake_log = _kafka(settings, None), _kafka(settings, _INTAKE_TIMEOUT)
            stack.push_async_callback(intake_log.close)
            with _blaming("redis.url"):
                state = RedisState(settings.redis.url, settings.topics.prefix)
        else:
            log = EmbeddedLog(_data_dir(settings) / LOG_FILE)
            intake_log = log.with_append_timeout()
            state = EmbeddedState(_data_dir(settings) / STATE_FILE)
        stack.push_async_callback(log.close)
        stack.push_async_callback(state.close)
        database = await stack.enter_async_context(open_database(settings))
        yield Backends(log, intake_log, state, database)


class _StageInspector(KafkaInspector):
    """Finds a stage's topics by its name, and never asks the admin client for a group's commits.

    librdkafka can abort the process when such a request meets a broker that is going or coming
    (confluentinc/librdkafka#5397).
    """

    def __init__(self, properties: Mapping[str, Any], prefix: str) -> None:
        super().__init__(properties)
        self._stems = {f"{prefix}.history": f"{prefix}.events"}

    def checkpoints(self, group: str) -> dict[Partition, Checkpoint]:
        stem = self._stems.get(group, group)
        topics = [topic for topic in self._topics if f"{topic}.".startswith(f"{stem}.")]
        if not (written := [each for each, held in self.extents(topics).items() if held.stop]):
            return {}
        with self._onlooker(group) as consumer:
            return read_checkpoints(consumer, written, _INSPECTION_TIMEOUT)

    @cached_property
    def _topics(self) -> list[str]:
        """A process creates all that it knows of before it starts."""
        try:
            return list(self._admin.list_topics(timeout=_INSPECTION_TIMEOUT).topics)
        except KafkaException as failure:
            raise LogUnavailable(self._explain(failure.args[0])) from failure


def inspector_of(settings: Settings) -> Inspector:
    """For the groups of Pabal's own stages."""
    if settings.kafka:
        return _StageInspector(settings.kafka, settings.topics.prefix)
    return EmbeddedInspector(settings.data_dir / LOG_FILE)


def _kafka(settings: Settings, append_timeout: float | None) -> KafkaLog:
    properties = dict(settings.kafka or {})
    # Pabal writes in no transaction, and another program's that hangs must not stop a partition.
    properties.setdefault("isolation.level", "read_uncommitted")
    # Until every producer knows of added partitions, one key goes to two of them.
    properties.setdefault("topic.metadata.refresh.interval.ms", 10_000)
    if properties.get("group.protocol") != "consumer":
        # A dead process holds its partitions this long; the client's 45 s outlasts a login code.
        properties.setdefault("session.timeout.ms", 10_000)
        properties.setdefault("heartbeat.interval.ms", 1_000)
    return KafkaLog(
        properties,
        partitions=settings.topics.partitions,
        replication=settings.topics.replication,
        append_timeout=append_timeout,
    )


def _data_dir(settings: Settings) -> Path:
    settings.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    return settings.data_dir


@contextmanager
def _blaming(setting: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise BadSettings(f"{setting}: {error}") from None
