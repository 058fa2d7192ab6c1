"""Moves a stopped embedded installation's data to a new cluster.

The tables come last, in one transaction. After a failure the cluster's database is therefore
still empty, and the move can be repeated: the stages tolerate records that were appended twice.
"""

import sqlite3
import time
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from pabal.backup import queue_copy, table_copy
from pabal.backup.files import BackupError, connect, open_store, require_sound, set_aside
from pabal.domain.ids import accepted_at
from pabal.erasure.messages import erase_related
from pabal.framework.backends import Backends, open_backends
from pabal.framework.topics import Topics
from pabal.history.retention import PERIOD
from pabal.history.store import HistoryWriter
from pabal.history.tables import message_blocks, messages
from pabal.infra.sql import schema
from pabal.infra.sql.database import Database, Workload
from pabal.infra.state.redis import RedisState
from pabal.log.embedded import tables
from pabal.log.embedded.log import lock_log
from pabal.settings import Settings
from pabal.settings.model import LOG_FILE, STATE_FILE, STORE_FILE

_TIME_TO_CHECK, _TIME_TO_COPY = 60.0, 86_400.0


class Moved(NamedTuple):
    rows: dict[str, int]
    """By table."""
    queued: int
    """Records that wait in Kafka."""
    old_files: Path | None


async def move_to_cluster(
    data_dir: Path, settings: Settings, migrate: Callable[[Settings, Backends], Awaitable[None]]
) -> Moved:
    """Copy all the data, and then set the files aside so that they cannot send it a second time."""
    if not settings.kafka:
        raise BackupError("give the cluster's settings, with [kafka], [redis] and [database]")
    if not (data_dir / LOG_FILE).exists():
        raise BackupError(f"{data_dir} has no {LOG_FILE}; name the embedded data_dir in --from")
    with lock_log(data_dir / LOG_FILE):
        require_sound(data_dir)
        _require_prefix(data_dir, settings.topics.prefix)
        async with open_store(data_dir) as source:
            await schema.migrate(source)
        async with open_backends(settings) as cluster:
            await cluster.state.ping()
            await migrate(settings, cluster)
            unused = partial(table_copy.require_unused, await _initial_rows())
            await cluster.database.run(Workload.SLOW_READS, unused, _TIME_TO_CHECK)
            queued = await _copy_queues(data_dir, settings, cluster)
            rows = await _copy_database(data_dir, settings.history.days, cluster.database)
        return Moved(rows, queued, set_aside(data_dir, "moved"))


def _require_prefix(data_dir: Path, prefix: str) -> None:
    """Refuse a change of `topics.prefix`: dead letters name the topics that they return to."""
    with connect(data_dir / LOG_FILE) as log:
        if Topics(prefix).events not in tables.end_offsets(log):
            raise BackupError(f"topics.prefix is {prefix}; it must be as it was when embedded")


async def _initial_rows() -> dict[str, int]:
    """Return the number of rows that each table of a new database has."""
    with TemporaryDirectory() as folder:
        async with open_store(Path(folder)) as database:
            await schema.migrate(database)
        with connect(Path(folder, STORE_FILE)) as new:
            return table_copy.row_counts(new)


async def _copy_queues(data_dir: Path, settings: Settings, cluster: Backends) -> int:
    assert isinstance(cluster.state, RedisState)
    topics = settings.topics
    with connect(data_dir / STATE_FILE) as state, connect(data_dir / LOG_FILE) as log:
        await queue_copy.copy_state(state, cluster.state)
        # Not the stages' log, whose appends would wait for ever if Kafka went away.
        return await queue_copy.copy_queued(
            log, cluster.intake_log, topics.prefix, topics.retention
        )


async def _copy_database(data_dir: Path, history_days: int, target: Database) -> dict[str, int]:
    with connect(data_dir / STORE_FILE) as store:
        # So that each day of history lands in a partition of its own, and is dropped whole.
        history, now = HistoryWriter(target, erase_related), time.time()
        first = max(_first_message_at(store) or now, now - (history_days + 1) * PERIOD)
        for moment in (*range(int(first), int(now), PERIOD), now):
            await history.make_periods(moment)
        copy = partial(table_copy.copy_tables, store, target.backend)
        return await target.run(Workload.HISTORY_WRITES, copy, _TIME_TO_COPY)


def _first_message_at(store: sqlite3.Connection) -> float | None:
    lowest = (
        store.execute(f"SELECT min(id) FROM {table.name}").fetchone()[0]
        for table in (messages, message_blocks)
    )
    return min((accepted_at(key.hex()) for key in lowest if key), default=None)
