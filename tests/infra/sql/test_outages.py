import asyncio
import os
import signal
import traceback
from contextlib import contextmanager

import psycopg
import pytest
from sqlalchemy import text

from pabal.domain.events import TokenRetirement
from pabal.infra.sql.backend import StoreUnavailable
from pabal.infra.sql.database import Workload
from tests.history.samples import NOW, accepted, message_id, step
from tests.support.services import postgres_server
from tests.support.store import Store
from tests.support.waiting import until

TOKEN = "private-token"


@pytest.fixture(scope="module")
def server():
    with postgres_server() as server:
        yield server


@pytest.fixture
async def served_store(server):
    store = Store(server.url.replace("postgresql://", "postgres://"))
    await store.migrate()
    await asyncio.gather(*every_call(store))
    yield store
    await store.close()


def reads(store):
    return [
        store.ping(),
        store.migrate(),
        store.keys.list(),
        store.devices.of_users([("shop", "ann")]),
        store.history.read(message_id(1)),
    ]


def every_call(store):
    return [
        *reads(store),
        store.keys.create("shop", ["send"]),
        store.keys.revoke("shop"),
        store.devices.register("shop", "ann", "fcm", TOKEN, NOW),
        store.devices.remove("shop", "ann", "fcm", TOKEN),
        store.devices.retire([TokenRetirement(app="shop", kind="fcm", token=TOKEN, dead_at=NOW)]),
        store.history.write([accepted(1)], [step(1)]),
    ]


async def assert_unavailable(store, *secrets):
    for failure in await asyncio.gather(*every_call(store), return_exceptions=True):
        assert isinstance(failure, StoreUnavailable)
        report = "".join(traceback.format_exception(failure))
        assert not [secret for secret in (TOKEN, *secrets) if secret in report]


@contextmanager
def frozen(server):
    """The server's kernel still acknowledges packets, so TCP notices nothing."""
    with psycopg.connect(server.url) as connection:
        ours = "SELECT pid FROM pg_stat_activity WHERE application_name = 'pabal'"
        pids = [server.pid, *(pid for (pid,) in connection.execute(ours))]
    for pid in pids:
        os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        for pid in pids:
            os.kill(pid, signal.SIGCONT)


async def test_calls_fail_while_postgres_is_away_and_work_when_it_is_back(served_store, server):
    server.kill()
    await assert_unavailable(served_store, server.password)

    server.start()

    await asyncio.gather(*every_call(served_store))
    assert await served_store.history.read(message_id(1)) == (accepted(1), [step(1)])


async def test_a_restart_between_calls_goes_unnoticed(served_store, server):
    server.kill()
    server.start()

    await asyncio.gather(*every_call(served_store))
    assert await served_store.history.read(message_id(1)) == (accepted(1), [step(1)])


async def test_a_commit_that_is_refused_fails_the_call_and_quotes_no_row(served_store):
    def break_a_deferred_constraint(connection):
        connection.execute(text("CREATE TABLE twins (name text UNIQUE INITIALLY DEFERRED)"))
        connection.execute(text("INSERT INTO twins VALUES (:name), (:name)"), {"name": TOKEN})

    with pytest.raises(StoreUnavailable, match="unique constraint") as caught:
        await served_store.database.run(Workload.CHANGES, break_a_deferred_constraint)

    assert TOKEN not in "".join(traceback.format_exception(caught.value))


async def test_each_transaction_has_its_own_limits(served_store):
    def limits(connection):
        names = "statement_timeout", "idle_in_transaction_session_timeout", "enable_seqscan"
        return [connection.scalar(text(f"SHOW {name}")) for name in names]

    run = served_store.database.run
    assert await run(Workload.CHANGES, limits, 2, by_key=True) == ["2s", "2s", "off"]
    assert await run(Workload.CHANGES, limits, 3) == ["3s", "3s", "on"]


async def test_a_frozen_postgres_holds_neither_callers_nor_shutdown(served_store, server):
    with frozen(server):
        with pytest.raises(StoreUnavailable, match="no answer in 5 s") as caught:
            await served_store.devices.of_users([("shop", "ann")])

        assert isinstance(caught.value.__cause__, ConnectionError)
        await asyncio.wait_for(served_store.close(), 30)


async def test_a_wrong_password_is_named_but_not_quoted(server):
    store = Store(server.url.replace(server.password, "wrong-guess"))

    with pytest.raises(StoreUnavailable, match="password authentication failed"):
        await store.ping()
    await assert_unavailable(store, "wrong-guess")
    await store.close()


@pytest.mark.parametrize(
    "url",
    [
        "mysql://me:hidden@127.0.0.1/pabal",
        "postgresql://me:a@hidden@127.0.0.1/pabal",
        "postgresql://me:hidden/a@127.0.0.1/pabal",
        "postgresql://me:hidden%zz@127.0.0.1/pabal",
        "postgresql://me:hidden%ff@127.0.0.1/pabal",
        "postgresql://me:hidden@127.0.0.1/pabal?colour=red",
    ],
)
def test_a_malformed_url_is_refused_but_not_quoted(url):
    with pytest.raises(ValueError, match="the database URL must be like") as refusal:
        Store(url)

    assert "hidden" not in "".join(traceback.format_exception(refusal.value))


async def test_reads_go_on_while_history_writes_are_stuck(store, engine):
    with engine.connect() as other:
        is_sqlite = engine.name == "sqlite"
        other.execute(text("BEGIN IMMEDIATE" if is_sqlite else "LOCK messages IN EXCLUSIVE MODE"))
        writes = [asyncio.create_task(store.history.write([accepted(n)], [])) for n in range(30)]

        await asyncio.gather(*reads(store))

        assert not any(write.done() for write in writes)
    await asyncio.gather(*writes)


async def test_a_cancelled_call_leaves_its_thread_free(served_store, server):
    waiting = "SELECT count(*) = 2 FROM pg_locks WHERE NOT granted"
    with psycopg.connect(server.url) as other:
        other.execute("LOCK api_keys")
        stuck = [asyncio.create_task(served_store.keys.list()) for _ in range(2)]
        await until(lambda: other.execute(waiting).fetchone()[0])

        for call in stuck:
            call.cancel()
        await served_store.ping()

        assert other.execute(waiting).fetchone()[0]


async def test_a_damaged_file_is_reported(tmp_path):
    (tmp_path / "store.sqlite").write_text("not a database" * 100)
    store = Store.embedded(tmp_path / "store.sqlite")

    with pytest.raises(StoreUnavailable, match="file is not a database"):
        await store.migrate()
    await store.close()


async def test_a_closed_store_refuses_every_call(store):
    await store.close()

    await assert_unavailable(store)
