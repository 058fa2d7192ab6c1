"""PostgreSQL behind the real PgBouncer, in transaction mode."""

import asyncio
import subprocess
import sys
from contextlib import AsyncExitStack
from pathlib import Path

import psycopg
import pytest

from pabal.infra.sql.backend import StoreUnavailable
from pabal.infra.sql.database import Workload
from tests.infra.state.support import closing
from tests.support.services.pgbouncer import pgbouncer
from tests.support.site import cluster_toml, open_site
from tests.support.store import Store
from tests.support.traffic import Traffic
from tests.support.waiting import until


@pytest.fixture
def pooler(shared_postgres):
    with pgbouncer(shared_postgres, {"default_pool_size": 3}) as server:
        yield server


@pytest.fixture
def url(shared_postgres, pooler):
    with shared_postgres.database(relay=pooler) as pooled:
        yield pooled


def test_the_pooler_of_these_tests_keeps_nothing_of_a_session(url):
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute("CREATE TEMPORARY TABLE kept (n int)")
        with pytest.raises(psycopg.errors.UndefinedTable):
            connection.execute("SELECT * FROM kept")


@pytest.mark.timeout(900)
def test_every_test_of_a_store_passes_through_it():
    command = [sys.executable, "-m", "pytest", "-q", "--pgbouncer", "-k", "postgres", "tests"]
    command += ["--ignore", "tests/infrastructure", "-p", "no:cacheprovider"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-10_000:] + done.stderr


async def test_more_processes_than_sessions_can_migrate_at_once(url):
    async with AsyncExitStack() as stack:
        stores = [await stack.enter_async_context(closing(Store(url))) for _ in range(6)]
        await asyncio.gather(*(store.migrate() for store in stores))
        assert await stores[0].keys.list() == []


async def test_calls_that_overran_free_their_sessions_and_locks(url):
    def hang(connection):
        connection.exec_driver_sql("SELECT pg_advisory_xact_lock(1), pg_sleep(600)")

    def lock(connection):
        return connection.exec_driver_sql("SELECT pg_advisory_xact_lock(1), 7").one()[1]

    async with closing(Store(url)) as store:
        for _ in range(4):
            with pytest.raises(StoreUnavailable):
                await store.database.run(Workload.CHANGES, hang, time_limit=0.3)
        assert await store.database.run(Workload.CHANGES, lock, time_limit=30) == 7


async def test_the_platform_runs_on_three_sessions_and_outlasts_the_poolers_restart(
    url, pooler, kafka, redis_url, tmp_path
):
    async with open_site(tmp_path, cluster_toml(kafka, redis_url, url)) as site:
        traffic = Traffic(site)
        await traffic.add_users(10)
        await traffic.send(traffic.mixed(300, lane="bulk"))
        pooler.kill()
        await traffic.send(traffic.mixed(100))
        await asyncio.to_thread(pooler.start)

        await until(traffic.all_taken, timeout=90)
        for message in traffic.submitted[::10]:
            assert (await site.timeline(message.id))["status"] == "sent"
        assert traffic.taken() == traffic.deliveries
        doctor = await site.pabal("doctor")
        assert doctor.returncode == 0, doctor.stdout


@pytest.mark.parametrize(
    ("settings", "ending", "cause"),
    [
        ({}, "_other", "no such database"),
        ({}, "?options=-csearch_path%3Dx", "unsupported startup parameter"),
        ({"pool_mode": "statement"}, "", "statement pooling mode"),
    ],
)
async def test_what_the_pooler_refuses_for_good_stops_the_start(
    shared_postgres, postgres_url, kafka, redis_url, tmp_path, settings, ending, cause
):
    name = postgres_url.rpartition("/")[2]
    async with open_site(
        tmp_path, cluster_toml(kafka, redis_url, postgres_url), start=False
    ) as site:
        with pgbouncer(shared_postgres, settings, database=name) as pooler:
            direct, pooled = f":{shared_postgres.port}/{name}", f":{pooler.port}/{name}{ending}"
            site.config.write_text(site.config.read_text().replace(direct, pooled))
            done = await site.pabal("serve")
    assert (done.returncode, cause in done.stderr) == (1, True), done.stderr
