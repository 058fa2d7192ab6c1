"""How the state is laid out in Redis, and what happens when Redis fails."""

import asyncio
import os
import signal
import time
from contextlib import contextmanager

import pytest
import trustme

from pabal.infra.state.idempotency_keys import key_digest
from pabal.infra.state.interface import StateUnavailable
from pabal.infra.state.redis import RedisState
from tests.infra.state.support import closing, holds, make_marks, succeeds
from tests.support.services import free_port, redis_server
from tests.support.waiting import until, until_sync


@pytest.fixture
def server():
    with redis_server() as own:
        yield own


@pytest.fixture
async def state(server):
    async with closing(RedisState(server.url, "pabal")) as opened:
        yield opened


@contextmanager
def frozen(server):
    os.kill(server.pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(server.pid, signal.SIGCONT)


def writes(state):
    return [
        state.write_markers(make_marks(3, buckets=3, seed=9)),
        state.reserve("a", "b", b"c", 60),
    ]


def every_call(state):
    return [*writes(state), state.read_markers([("a", 1), ("b", 1)]), state.ping()]


async def assert_unavailable(calls, saying=""):
    for error in await asyncio.gather(*calls, return_exceptions=True):
        assert isinstance(error, StateUnavailable)
        assert saying in str(error)


async def all_succeed(state):
    return all([await succeeds(call) for call in every_call(state)])


@pytest.mark.usefixtures("patience")
@pytest.mark.parametrize("batch", [40, 20_000])
async def test_a_crowded_bucket_is_small_integer_sets_that_all_expire(server, state, batch):
    marks = make_marks(20_000)
    for start in range(0, len(marks), batch):
        await state.write_markers(marks[start : start + batch])

    pages = server.call("KEYS", "*")
    assert 40 <= len(pages) < 80
    for page in pages:
        assert page.startswith(b"pabal:m:{b0}")
        assert server.call("OBJECT", "ENCODING", page) == b"intset"
        assert server.call("SCARD", page) <= 511
        assert 0 <= server.call("EXPIRETIME", page) - marks[0][3] < 1


async def test_no_page_outlives_the_page_above_it(server, state):
    await state.write_markers(make_marks(3000))
    await state.write_markers(make_marks(1, lifetime=9000, seed=1))

    lives = {page: server.call("EXPIRETIME", page) for page in server.call("KEYS", "*")}
    assert len(set(lives.values())) == 2
    assert all(life <= lives[page[:-1]] for page, life in lives.items() if page[-1:] != b"}")


@pytest.mark.parametrize(("keep_until", "kept"), [(0.0, 0), (float("inf"), 1)])
async def test_extreme_times_leave_no_key_without_an_expiry(server, state, keep_until, kept):
    await state.write_markers([("a", 1, 1, keep_until)])
    assert [server.call("TTL", key) > 0 for key in server.call("KEYS", "*")] == [True] * kept


async def test_concurrent_reservations_share_a_round_trip(server, state):
    await state.reserve("shop", "warm-up", b"x", 600)
    server.call("CONFIG RESETSTAT")
    await asyncio.gather(*(state.reserve("shop", f"{n:255}", b"x", 600) for n in range(100)))

    assert server.call("INFO", "commandstats")["cmdstat_evalsha"]["calls"] == 1


async def test_keys_of_one_shard_expire_apart_and_make_room_for_others(server, state, monkeypatch):
    monkeypatch.setattr(
        "pabal.infra.state.redis.key_digest", lambda *pair: bytes(2) + key_digest(*pair)[2:]
    )
    await state.reserve("shop", "brief", b"old", 1)
    await state.reserve("shop", "lasting", b"old", 9000)
    await asyncio.gather(*(state.reserve("shop", f"{n:255}", bytes(30), 1) for n in range(20)))
    await state.reserve("shop", "last", b"old", 1)

    async def has_expired():
        return await state.reserve("shop", "last", b"new", 600) == b"new"

    await until(has_expired)
    assert await state.reserve("shop", "brief", b"new", 600) == b"new"
    await asyncio.gather(*(state.reserve("shop", str(n), bytes(30), 600) for n in range(100)))

    assert await state.reserve("shop", "lasting", b"new", 600) == b"old"
    assert server.call("KEYS", "*") == [b"pabal:k:0000"]
    assert server.call("TTL", "pabal:k:0000") > 8000
    assert server.call("OBJECT", "ENCODING", "pabal:k:0000") == b"listpack"
    assert 103 <= server.call("HLEN", "pabal:k:0000") < 113


async def test_prefixes_and_databases_are_kept_apart(server, state):
    await state.write_markers([("a", 1, 1, time.time() + 600)])
    for url, prefix in [(server.url, "other"), (f"{server.url}/3", "pabal")]:
        async with closing(RedisState(url, prefix)) as other:
            assert await other.read_markers([("a", 1)]) == [0]


@pytest.mark.parametrize("cluster", [False, True], ids=["standalone", "cluster"])
async def test_it_outlasts_flushed_scripts_and_a_killed_server(cluster):
    marks = make_marks(100, buckets=10)
    with redis_server(cluster) as server:
        async with closing(RedisState(server.url, "pabal")) as state:
            await state.write_markers(marks)
            for node in server.nodes[:1] if cluster else [server]:
                node.call("SCRIPT FLUSH")
            assert await all_succeed(state)
            assert await holds(state, marks)

            server.kill()
            await assert_unavailable(every_call(state))

            server.start()
            await until(lambda: all_succeed(state))
            assert await holds(state, marks)


async def test_it_connects_to_a_server_that_was_away_at_first(server, state):
    server.kill()
    await assert_unavailable(every_call(state), str(server.port))
    server.start()
    assert await all_succeed(state)


async def test_a_stalled_server_is_unavailable_and_its_late_answers_mislead_nobody(server, state):
    marks = make_marks(10)
    await state.write_markers(marks)
    with frozen(server):
        await assert_unavailable(every_call(state), "did not answer")
    assert await holds(state, marks)
    assert await state.reserve("shop", "key", b"mine", 60) == b"mine"


async def test_one_time_out_clears_the_pool_of_silent_connections(monkeypatch):
    with redis_server(relayed=True) as server:
        async with closing(RedisState(server.url, "pabal")) as state:
            await asyncio.gather(*(state.ping() for _ in range(5)))
            server.relay.silence()
            with monkeypatch.context() as patch:
                patch.setattr("pabal.infra.state.connection.TIME_LIMIT", 0.1)
                await assert_unavailable([state.ping()], "did not answer")
            await asyncio.gather(*(state.ping() for _ in range(5)))


async def test_marks_can_be_read_when_memory_is_full(server, state):
    marks = make_marks(10)
    await state.write_markers(marks)
    server.call("CONFIG SET", "maxmemory", 1)
    server.call("SCRIPT FLUSH")

    await assert_unavailable(writes(state), "maxmemory")
    assert await holds(state, marks)

    server.call("CONFIG SET", "maxmemory", 0)
    assert await all_succeed(state)


async def test_a_replica_is_unavailable_and_its_connections_are_dropped(server, state):
    await state.ping()
    connected = {client["id"] for client in server.call("CLIENT LIST")}
    with redis_server() as primary:
        server.call("REPLICAOF", "127.0.0.1", primary.port)
        await assert_unavailable(every_call(state))
        assert connected.isdisjoint(client["id"] for client in server.call("CLIENT LIST"))
        server.call("REPLICAOF", "NO", "ONE")
    assert await all_succeed(state)


@pytest.mark.usefixtures("patience")
async def test_a_loading_server_is_unavailable():
    slow_loading = {
        "enable-debug-command": "yes",
        "key-load-delay": 20_000,  # Four seconds in all, unless it is called off.
        "loading-process-events-interval-bytes": 1024,
    }
    with redis_server(settings=slow_loading) as server:
        async with closing(RedisState(server.url, "pabal")) as state:
            marks = make_marks(4000, buckets=200)
            await state.write_markers(marks)
            reload = asyncio.create_task(asyncio.to_thread(server.call, "DEBUG", "RELOAD"))
            with pytest.raises(StateUnavailable, match="loading"):
                await until(state.ping)
            server.call("CONFIG SET", "key-load-delay", 0)
            await reload
            assert await holds(state, marks)


@pytest.mark.usefixtures("patience")
async def test_marks_follow_a_slot_to_another_node(shared_cluster, unique_name):
    slot = shared_cluster.nodes[0].call("CLUSTER KEYSLOT", "b0")
    marks = make_marks(1200, buckets=2)
    async with closing(RedisState(shared_cluster.url, unique_name)) as state:
        await state.write_markers(marks)
        (source,) = [n for n in shared_cluster.nodes if n.call("CLUSTER COUNTKEYSINSLOT", slot)]
        target, bystander = [node for node in shared_cluster.nodes if node is not source]
        target_id = target.call("CLUSTER MYID")

        target.call("CLUSTER SETSLOT", slot, "IMPORTING", source.call("CLUSTER MYID"))
        source.call("CLUSTER SETSLOT", slot, "MIGRATING", target_id)
        keys = source.call("CLUSTER GETKEYSINSLOT", slot, 10_000)
        source.call("MIGRATE", "127.0.0.1", target.port, "", 0, 30_000, "KEYS", *keys)
        assert await holds(state, marks)

        for node in (target, source, bystander):
            node.call("CLUSTER SETSLOT", slot, "NODE", target_id)
        assert await holds(state, marks)


async def test_a_cluster_is_used_again_after_the_node_in_the_url_has_failed_over():
    settings = {"cluster-node-timeout": 500, "repl-diskless-sync-delay": 0}
    member = settings | {"cluster-enabled": "yes", "cluster-port": free_port()}
    marks = make_marks(100, buckets=20)
    with redis_server(True, settings) as cluster, redis_server(settings=member) as replica:
        first = cluster.nodes[0]
        async with closing(RedisState(first.url, "pabal")) as state:
            await state.write_markers(marks)
            first.call("CLUSTER MEET", "127.0.0.1", replica.port, member["cluster-port"])
            everyone = [*cluster.nodes, replica]
            until_sync(
                lambda: all(n.call("CLUSTER INFO")["cluster_known_nodes"] == "4" for n in everyone)
            )
            until_sync(lambda: replica.call("CLUSTER INFO")["cluster_state"] == "ok")
            replica.call("CLUSTER REPLICATE", first.call("CLUSTER MYID"))
            until_sync(lambda: replica.call("INFO").get("master_link_status") == "up")

            with frozen(first):
                await until(lambda: succeeds(holds(state, marks)))
                assert await holds(state, marks)
                assert await all_succeed(state)


async def test_tls_and_a_password_are_used_and_the_password_is_never_told(tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    pem = tmp_path / "server.pem"
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    port = free_port()
    tls = {"tls-port": port, "tls-cert-file": pem, "tls-key-file": pem, "tls-auth-clients": "no"}
    trusted = f"?ssl_ca_certs={tmp_path / 'ca.pem'}"

    async def ping(password, query):
        url = f"rediss://:{password}@127.0.0.1:{port}{query}"
        async with closing(RedisState(url, "pabal")) as state:
            await state.ping()

    with redis_server(settings=tls | {"requirepass": "secret/1"}):
        await ping("secret%2F1", trusted)
        with pytest.raises(StateUnavailable, match="invalid username-password") as wrong:
            await ping("secret2", trusted)
        with pytest.raises(StateUnavailable, match="certificate verify failed") as untrusted:
            await ping("secret%2F1", "")
    assert "secret" not in f"{wrong.value} {untrusted.value}"


@pytest.mark.parametrize("url", ["redis://:secret/1@127.0.0.1", "http://:secret@127.0.0.1", ""])
def test_a_malformed_url_is_refused_without_quoting_it(url):
    with pytest.raises(ValueError, match="the Redis URL must read") as refusal:
        RedisState(url, "pabal")
    assert "secret" not in str(refusal.value)
