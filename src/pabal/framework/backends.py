"""Opens the log, the shared state and the database: all embedded, or all on a cluster."""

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
from pabal.log.kafka.oauth import shared_tokens
from pabal.settings import BadSettings, Settings
from pabal.settings.model import LOG_FILE, STATE_FILE, STORE_FILE

_INTAKE_TIMEOUT = 5.0
_INSPECTION_TIMEOUT = 4.0


@dataclass(frozen=True)
class Backends:
    """The storage that a process uses: Kafka, Redis and PostgreSQL, or their embedded versions."""

    log: Log
    """The log for stages. Appends wait for an outage to end, so that no record is skipped."""
    intake_log: Log
    """The same log for the API. Appends fail after a few seconds, since a caller is waiting."""
    state: SharedState
    database: Database


@asynccontextmanager
async def open_database(settings: Settings) -> AsyncIterator[Database]:
    """Open the database alone, which any number of processes may share, embedded or not."""
    if settings.database:
        with _as_bad_setting("database.url"):
            database = Database(Postgres(settings.database.url))
    else:
        database = Database(Sqlite(_data_dir(settings) / STORE_FILE))
    try:
        yield database
    finally:
        await database.close()


@asynccontextmanager
async def open_backends(settings: Settings) -> AsyncIterator[Backends]:
    """Open the back ends that the settings name, and close them on exit."""
    async with AsyncExitStack() as stack:
        log: Log
        intake_log: Log
        state: SharedState
        if settings.kafka and settings.redis:
            with _as_bad_setting("kafka"):
                log, intake_log = _kafka(settings, None), _kafka(settings, _INTAKE_TIMEOUT)
            stack.push_async_callback(intake_log.close)
            with _as_bad_setting("redis.url"):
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
    """Reads the committed offsets of Pabal's own stages through a consumer.

    It derives a group's topics from the group's name, and so never has to ask the admin client for
    the group's commits. librdkafka can abort the process when such a request meets a broker that is
    stopping or starting (confluentinc/librdkafka#5397).
    """

    def __init__(self, properties: Mapping[str, Any], prefix: str) -> None:
        super().__init__(properties)
        self._topic_stems = {f"{prefix}.history": f"{prefix}.events"}

    def checkpoints(self, group: str) -> dict[Partition, Checkpoint]:
        stem = self._topic_stems.get(group, group)
        topics = [topic for topic in self._topics if f"{topic}.".startswith(f"{stem}.")]
        if not (written := [each for each, extent in self.extents(topics).items() if extent.stop]):
            return {}
        with self._outside_consumer(group) as consumer:
            return read_checkpoints(consumer, written, _INSPECTION_TIMEOUT)

    @cached_property
    def _topics(self) -> list[str]:
        """All topic names, read once: a process creates its topics before it starts."""
        try:
            return list(self._admin.list_topics(timeout=_INSPECTION_TIMEOUT).topics)
        except KafkaException as failure:
            raise LogUnavailable(self._explain(failure.args[0])) from failure


def inspector_of(settings: Settings) -> Inspector:
    """Return a reader of offsets and lag for the consumer groups of Pabal's own stages."""
    if settings.kafka:
        return _StageInspector(kafka_properties(settings), settings.topics.prefix)
    return EmbeddedInspector(settings.data_dir / LOG_FILE)


def kafka_properties(settings: Settings) -> dict[str, Any]:
    """Return `[kafka]` for opening a client. All the clients of a process share OAuth tokens."""
    properties = dict(settings.kafka or {})
    if source := properties.get("oauth_cb"):
        properties["oauth_cb"] = shared_tokens(source, properties.get("sasl.oauthbearer.config"))
    return properties


def _kafka(settings: Settings, append_timeout: float | None) -> KafkaLog:
    properties = kafka_properties(settings)
    # Pabal uses no transactions, and another program's open one must not block a partition.
    properties.setdefault("isolation.level", "read_uncommitted")
    # Until every producer knows of added partitions, one key goes to two of them.
    properties.setdefault("topic.metadata.refresh.interval.ms", 10_000)
    if properties.get("group.protocol") != "consumer":
        # A dead process holds its partitions this long; the client's 45 s outlasts a login code.
        properties.setdefault("session.timeout.ms", 10_000)
        properties.setdefault("heartbeat.interval.ms", 1_000)
        # A stage reads a busy topic beside idle ones. The consumer's default, cooperative-sticky,
        # evens out only the total, and would give all of the busy one to a single process.
        properties.setdefault("partition.assignment.strategy", "range,roundrobin")
    return KafkaLog(
        properties,
        partitions=settings.topics.partitions,
        replication=settings.topics.replication,
        append_timeout=append_timeout,
        manage_topics=settings.topics.manage,
    )


def _data_dir(settings: Settings) -> Path:
    settings.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    return settings.data_dir


@contextmanager
def _as_bad_setting(setting: str) -> Iterator[None]:
    """Turn a `ValueError` into a `BadSettings` error that names this setting."""
    try:
        yield
    except ValueError as error:
        raise BadSettings(f"{setting}: {error}") from None
