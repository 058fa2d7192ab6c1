"""Opens the log, the state and the store: all embedded, or all on a cluster."""

from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass
from pathlib import Path

from pabal.consumer.inspection import Inspector
from pabal.log import Log
from pabal.log.embedded import EmbeddedLog
from pabal.log.embedded.inspection import EmbeddedInspector
from pabal.log.kafka import KafkaLog
from pabal.log.kafka.groups import KafkaInspector
from pabal.settings import BadSettings, Settings
from pabal.state.embedded import EmbeddedState
from pabal.state.interface import State
from pabal.state.redis import RedisState
from pabal.store import Store

_INTAKE_TIMEOUT = 5.0


@dataclass(frozen=True)
class Backends:
    log: Log
    """Waits out an outage, so that what the stages append has no gaps."""
    intake_log: Log
    """Gives up after a few seconds, since a caller is waiting."""
    state: State
    store: Store


@asynccontextmanager
async def open_store(settings: Settings) -> AsyncIterator[Store]:
    """The store alone, which any number of processes may share, embedded or not."""
    if settings.database:
        with _blaming("database.url"):
            store = Store(settings.database.url)
    else:
        store = Store.embedded(_data_dir(settings) / "store.db")
    try:
        yield store
    finally:
        await store.close()


@asynccontextmanager
async def open_backends(settings: Settings) -> AsyncIterator[Backends]:
    async with AsyncExitStack() as stack:
        log: Log
        intake_log: Log
        state: State
        if settings.kafka and settings.redis:
            with _blaming("kafka"):
                log, intake_log = _kafka(settings, None), _kafka(settings, _INTAKE_TIMEOUT)
            stack.push_async_callback(intake_log.close)
            with _blaming("redis.url"):
                state = RedisState(settings.redis.url, settings.topics.prefix)
        else:
            log = intake_log = EmbeddedLog(_data_dir(settings) / "log.db")
            state = EmbeddedState(_data_dir(settings) / "state.db")
        stack.push_async_callback(log.close)
        stack.push_async_callback(state.close)
        store = await stack.enter_async_context(open_store(settings))
        yield Backends(log, intake_log, state, store)


def inspector_of(settings: Settings) -> Inspector:
    if settings.kafka:
        return KafkaInspector(settings.kafka)
    return EmbeddedInspector(settings.data_dir / "log.db")


def _kafka(settings: Settings, append_timeout: float | None) -> KafkaLog:
    properties = dict(settings.kafka or {})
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
