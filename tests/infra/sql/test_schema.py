import asyncio
import multiprocessing
import stat
from contextlib import closing

import psycopg
import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import inspect, text

from pabal.infra.sql import migrations, schema
from pabal.infra.sql.backend import StoreUnavailable
from pabal.infra.sql.metadata import metadata
from tests.support.store import Store


def is_not_a_partition(name, kind, _):
    if name and name.startswith("block_terms_index"):  # Its form depends on the database.
        return False
    return kind != "table" or not name.endswith("_other")


@pytest.mark.filterwarnings("ignore:.*expression-based index .?users_by_email")  # On SQLite.
async def test_the_migrations_add_up_to_the_table_definitions(store, engine):
    with engine.connect() as connection:
        options = {"version_table": schema.VERSION_TABLE, "include_name": is_not_a_partition}
        context = MigrationContext.configure(connection, opts=options)
        assert compare_metadata(context, metadata) == []
        for table in metadata.tables.values():
            migrated = inspect(connection).get_pk_constraint(table.name)["constrained_columns"]
            assert migrated == [column.name for column in table.primary_key]


def test_the_file_names_give_the_revisions_that_alembic_finds():
    scripts = ScriptDirectory(migrations.__path__[0]).walk_revisions()
    assert [script.revision for script in scripts][::-1] == schema.REVISIONS


async def test_migrating_again_keeps_the_data(store, open_store):
    key, _ = await store.keys.create("shop", ["send"])

    await open_store().migrate()

    assert await store.keys.list() == [key]


async def test_the_schema_of_a_newer_release_is_left_alone_and_used(store, engine):
    with engine.begin() as connection:
        connection.execute(text("UPDATE pabal_version SET version_num = '9999'"))
        connection.execute(text("ALTER TABLE api_keys ADD COLUMN rate integer"))

    await store.migrate()

    key, _ = await store.keys.create("shop", ["send"])
    assert await store.keys.list() == [key]
    with engine.connect() as connection:
        assert connection.scalar(text("SELECT version_num FROM pabal_version")) == "9999"


async def test_a_migration_that_fails_changes_nothing(open_store, engine):
    store = open_store()
    with engine.begin() as connection:
        connection.execute(text("CREATE TABLE steps (of_another_program integer)"))

    with pytest.raises(StoreUnavailable, match=r"steps.* already exists"):
        await store.migrate()

    assert inspect(engine).get_table_names() == ["steps"]


def start_up(opener, barrier):
    async def main():
        barrier.wait(60)
        store = opener()
        await store.migrate()
        await store.keys.create("shop", ["send"])
        await store.close()

    asyncio.run(main())


async def test_processes_that_start_together_all_migrate(opener, open_store):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["tests.support.store", "pytest"])
    barrier = context.Barrier(4)
    processes = [
        context.Process(target=start_up, args=(opener, barrier), daemon=True) for _ in range(4)
    ]
    for process in processes:
        process.start()
    for process in processes:
        process.join(120)

    assert [process.exitcode for process in processes] == [0] * 4
    assert len(await open_store().keys.list()) == 4


async def test_the_embedded_files_are_for_their_owner_only(tmp_path):
    store = Store.embedded(tmp_path / "store.sqlite")
    await store.migrate()
    modes = {file.name: stat.S_IMODE(file.stat().st_mode) for file in tmp_path.iterdir()}
    await store.close()

    assert modes == dict.fromkeys(["store.sqlite", "store.sqlite-wal", "store.sqlite-shm"], 0o600)


async def test_a_database_that_cannot_hold_all_text_is_refused(postgres_url, unique_name):
    with closing(psycopg.connect(postgres_url, autocommit=True)) as connection:
        connection.execute(f'CREATE DATABASE "{unique_name}" ENCODING LATIN1 TEMPLATE template0')
    store = Store(f"{postgres_url}?dbname={unique_name}")

    with pytest.raises(StoreUnavailable, match="must be UTF8, not LATIN1"):
        await store.migrate()
    await store.close()
