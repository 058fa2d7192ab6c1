"""An unread count and a page of an inbox, with one million entries stored and with ten million.

    python -m benchmarks.inbox [--quick] [--only postgres sqlite]

Every user has 100 entries, a third of them unread, spread over the whole table as time would
spread them. Each figure is the median of calls to the store for users picked at random. The two
sizes are measured in turns. PostgreSQL is measured both before and after a vacuum, which lets it
count from the index alone.
"""

import asyncio
import random
import statistics
import tempfile
import time
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path

import psycopg
from sqlalchemy import Column, Integer, LargeBinary, MetaData, Table

from benchmarks import results
from benchmarks.rig import arguments, progress
from pabal.inbox.tables import inbox_entries, owner_of
from pabal.infra.sql.database import Workload
from tests.support.services import postgres_server
from tests.support.store import Store

SMALL, QUICK_SMALL, PER_USER, CALLS = 1_000_000, 20_000, 100, 2000
UNREAD = len(range(0, PER_USER, 3))
WITHIN = 1.2
_FILL_TIME_LIMIT = 600

_owners = Table("owners", MetaData(), Column("n", Integer), Column("owner", LargeBinary))
_FILL = f"""
    WITH RECURSIVE rounds (r) AS (
        SELECT 0 UNION ALL SELECT r + 1 FROM rounds WHERE r < {PER_USER - 1}
    )
    INSERT INTO inbox_entries
    SELECT owner, '{"0" * 29}' || CAST(100 + r AS TEXT), 1800000000000 + r, NULL,
        '{{"title":"Order","body":"On its way"}}',
        CASE WHEN r / 3 * 3 <> r THEN 1.8e9 END, NULL, 4e9 + r
    FROM rounds CROSS JOIN owners
"""


async def fill(store, entries):
    """Insert the rows in SQL, and build the indexes afterwards, which is several times quicker."""
    backend = store.database.backend
    is_postgres = not backend.has_one_writer
    owners = [(n, owner_of("default", f"user-{n}")) for n in range(entries // PER_USER)]

    def insert(connection):
        _owners.create(connection)
        backend.insert(connection, _owners, sorted(owners, key=lambda each: each[1]))
        for index in inbox_entries.indexes:
            index.drop(connection)
        if is_postgres:
            connection.exec_driver_sql("SET LOCAL maintenance_work_mem = '512MB'")
            connection.exec_driver_sql(
                "ALTER TABLE inbox_entries DROP CONSTRAINT inbox_entries_pkey"
            )
        else:
            connection.exec_driver_sql("PRAGMA cache_size = -800000")
        connection.exec_driver_sql(_FILL)
        for index in inbox_entries.indexes:
            index.create(connection)
        if is_postgres:
            connection.exec_driver_sql("ALTER TABLE inbox_entries ADD PRIMARY KEY (owner, id)")
            connection.exec_driver_sql("ANALYZE inbox_entries")
        else:
            connection.exec_driver_sql("PRAGMA cache_size = -2000")

    await store.migrate()
    await store.database.run(Workload.CHANGES, insert, _FILL_TIME_LIMIT)


async def count(store, user):
    assert await store.inboxes.unread("default", user) == UNREAD


async def page(store, user):
    assert len((await store.inboxes.page("default", user, "active", None, 20)).items) == 20


async def measure(name, stores, calls):
    """`stores` has a filled store for each number of entries."""
    rng, rows = random.Random(1), []
    for label, call in {"Unread count": count, "First page": page}.items():
        taken = {size: [] for size in stores}
        for _ in range(calls):
            for size, store in stores.items():
                user, began = f"user-{rng.randrange(size // PER_USER)}", time.perf_counter()
                await call(store, user)
                taken[size].append((time.perf_counter() - began) * 1000)
        medians = {f"ms, {size:,} entries": statistics.median(taken[size]) for size in stores}
        small, large = medians.values()
        rows.append(progress({"Database": name, "Call": label, **medians, "Ratio": large / small}))
    return rows


@asynccontextmanager
async def filled(stores):
    await asyncio.gather(*(fill(store, size) for size, store in stores.items()))
    yield stores
    for store in stores.values():
        await store.close()


async def on_postgres(urls, calls):
    async with filled({size: Store(url) for size, url in urls.items()}) as stores:
        rows = await measure("PostgreSQL, before a vacuum", stores, calls)
        for url in urls.values():
            with psycopg.connect(url, autocommit=True) as connection:
                connection.execute("VACUUM inbox_entries")
        return rows + await measure("PostgreSQL", stores, calls)


async def on_sqlite(folder, sizes, calls):
    async with filled({size: Store.embedded(folder / f"{size}.db") for size in sizes}) as stores:
        return await measure("SQLite", stores, calls)


def main():
    options = arguments(__doc__, "postgres", "sqlite")
    small, calls = (QUICK_SMALL, CALLS // 10) if options.quick else (SMALL, CALLS)
    sizes, rows = (small, 10 * small), []
    if "postgres" in options.only:
        with postgres_server() as postgres, ExitStack() as stack:
            urls = {size: stack.enter_context(postgres.database()) for size in sizes}
            rows += asyncio.run(on_postgres(urls, calls))
    if "sqlite" in options.only:
        with tempfile.TemporaryDirectory() as folder:
            rows += asyncio.run(on_sqlite(Path(folder), sizes, calls))
    results.publish("inbox", rows)
    targets = [
        results.verdict(
            f"An unread count on {row['Database']} is as quick with ten times the entries",
            f"{row['Ratio']:.2f} times as long",
            row["Ratio"] <= WITHIN,
        )
        for row in rows
        if row["Call"] == "Unread count"
    ]
    results.publish("inbox-targets", targets)


if __name__ == "__main__":
    main()
