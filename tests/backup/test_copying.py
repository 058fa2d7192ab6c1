"""What a move to a cluster copies. `tests/infrastructure` has the whole move, under traffic."""

import shutil
from functools import partial
from uuid import UUID

import pytest
from sqlalchemy import text

from pabal.backup.files import BackupError, connect
from pabal.backup.queue_copy import copy_queued
from pabal.backup.table_copy import copy_tables, require_unused, row_counts
from pabal.consent.store import ConsentStore
from pabal.consumer import offset_map
from pabal.consumer.offset_map import BacklogKind, OffsetMap, StoredBacklog
from pabal.infra.sql.database import Workload
from pabal.log import Produce, Topic
from pabal.log.embedded import EmbeddedLog, tables
from pabal.log.interface import Checkpoint, Partition

on_postgres = pytest.mark.parametrize("location", ["postgres"], indirect=True)
SAMPLES = {
    "BLOB": (b"\0\xff\\" + bytes(13),) * 2,
    "BOOLEAN": (1, True),
    "INTEGER": (41, 41),
    "BIGINT": (-(2**62), -(2**62)),
    "DOUBLE": (1_800_000_000.1234567,) * 2,
    "JSON": ('{"한": [1.5, null]}', {"한": [1.5, None]}),
    "TEXT": ("7", "7"),
}
"""For each type of column, a value as SQLite holds it and as PostgreSQL returns it."""


@pytest.fixture
def source(tmp_path, migrated_sqlite):
    with connect(shutil.copytree(migrated_sqlite, tmp_path / "a") / "store.sqlite", "rw") as file:
        file.execute("PRAGMA synchronous = OFF")
        yield file


def copy(source, store):
    work = partial(copy_tables, source, store.database.backend)
    return store.database.run(Workload.CHANGES, work, 60)


@on_postgres
async def test_every_column_of_every_table_arrives(source, store, engine):
    initial, expected = row_counts(source), {}
    await store.database.run(Workload.CHANGES, partial(require_unused, initial), 60)
    for table in initial:
        kinds = dict(source.execute("SELECT name, type FROM pragma_table_info(?)", [table]))
        source.execute(f"DELETE FROM {table}")
        values = [SAMPLES[kind][0] for kind in kinds.values()]
        source.execute(f"INSERT INTO {table} VALUES ({','.join('?' * len(kinds))})", values)
        expected[table] = {name: SAMPLES[kind][1] for name, kind in kinds.items()}

    await copy(source, store)
    with engine.connect() as target:
        ours = "relnamespace = 'public'::regnamespace AND relkind IN ('r', 'p')"
        names = target.scalars(
            text(f"SELECT relname FROM pg_class WHERE {ours} AND NOT relispartition")
        )
        found = {
            table: dict(target.execute(text(f"SELECT * FROM {table}")).mappings().one())
            for table in set(names) - {"pabal_version"}
        }
        assert target.scalar(text("SELECT nextval(pg_get_serial_sequence('audit', 'id'))")) == 42
    for row in found.values():
        row |= {name: value.bytes for name, value in row.items() if isinstance(value, UUID)}
    assert found == expected
    with pytest.raises(BackupError, match="is in use"):
        await store.database.run(Workload.CHANGES, partial(require_unused, initial), 60)


@on_postgres
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("CREATE TABLE newer (id)", "has no table newer"),
        ("ALTER TABLE users ADD COLUMN newer", "users has other columns"),
    ],
)
async def test_what_has_no_place_in_the_cluster_stops_the_copy(source, store, change, cause):
    before = await store.consents.unsubscribe_key()
    source.execute(change)
    with pytest.raises(BackupError, match=cause):
        await copy(source, store)
    assert await ConsentStore(store.database).unsubscribe_key() == before


async def test_unfinished_records_are_copied_with_those_that_wait_behind_a_key(tmp_path):
    old, new = EmbeddedLog(tmp_path / "old"), EmbeddedLog(tmp_path / "new")
    await old.create_topics([Topic(name, 600) for name in ("p.send", "p.unread", "p.empty")])
    await old.append([Produce("p.send", str(n), "key", {"n": "1"}) for n in range(12)])
    await old.append([Produce("p.unread", "a")])
    await old.close()
    backlog = StoredBacklog(BacklogKind.KAFKA_KEY, bytes(6), 7, 9, 2)
    state = OffsetMap(2, ((3, 5), (6, 10)), (backlog,))
    commits = [
        ("p.stage", {Partition("p.send", 0): Checkpoint(2, offset_map.encode(state))}),
        ("someone-else", {Partition("p.unread", 0): Checkpoint(1)}),
    ]
    with connect(tmp_path / "old", "rw") as source:
        tables.store_checkpoints(source, commits)
        assert await copy_queued(source, new, "p", 600) == 7
    await new.close()
    with connect(tmp_path / "new") as target:
        records = tables.read(target, "p.send", 0, 100, 1 << 20)
    assert [int(record.value()) for record in records] == [2, 5, 7, 8, 10, 11]
    assert (records[0].key(), records[0].headers()) == (b"key", [("n", b"1")])
