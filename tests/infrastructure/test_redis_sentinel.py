"""Redis under three real Sentinels, which replace its primary."""

import asyncio

import pytest
import trustme
from redis import Redis

from pabal.infra.state.interface import StateUnavailable
from pabal.infra.state.redis import RedisState
from pabal.operations.checks.redis import check_redis
from pabal.server.startup import _WRONG_SETTINGS
from tests.infra.state.support import closing, holds, make_marks, succeeds
from tests.infra.state.test_redis import all_succeed, frozen
from tests.operations.findings import about, troubles
from tests.support.services import free_port, redis_server
from tests.support.services.sentinel import NAME, PASSWORD, Sentinel, watched_redis
from tests.support.services.server import scratch_folder
from tests.support.site import cluster_toml, open_site
from tests.support.traffic import Traffic
from tests.support.waiting import until


@pytest.fixture
def redis():
    with watched_redis({"maxmemory": "100mb"}) as watched:
        yield watched


def is_replicated(redis):
    written = redis.primary.call("INFO", "replication")["master_repl_offset"]
    return until(lambda: redis.replica.call("INFO", "replication")["slave_repl_offset"] >= written)


async def test_the_platform_outlasts_the_primarys_death(redis, kafka, postgres_url, tmp_path):
    async with open_site(tmp_path, cluster_toml(kafka, redis.url, postgres_url)) as site:
        traffic, key = Traffic(site), {"Idempotency-Key": "order-1"}
        requests = traffic.mixed(100, lane="bulk")
        before = await traffic.send(requests, **key)
        await asyncio.gather(*(site.timeline(message.id) for message in before))
        await is_replicated(redis)

        redis.primary.kill()
        await traffic.send(traffic.mixed(100, lane="bulk") + traffic.mixed(100))
        await until(traffic.all_taken, timeout=90)

        assert redis.replica.is_primary()
        assert await site.send(*requests, **key) == [message.id for message in before]
        assert (await site.fate(traffic.to("fcm", 1, lane="bulk")[0]))["status"] == "sent"
        assert traffic.taken() == traffic.deliveries + 1
        assert PASSWORD not in site.log_file.read_text()


async def test_a_primary_that_goes_silent_is_left(redis):
    marks = make_marks(100, buckets=10)
    async with closing(RedisState(redis.url, "pabal")) as state:
        await state.write_markers(marks)
        await is_replicated(redis)
        with frozen(redis.primary):
            await until(lambda: succeeds(state.ping()), timeout=90)
            assert await holds(state, marks)
            assert await all_succeed(state)


async def test_a_planned_failover_is_followed_while_the_old_primary_still_takes_writes(redis):
    async with closing(RedisState(redis.url, "pabal")) as state:
        await state.ping()
        # Otherwise Sentinel would soon make it a replica, and close its connections.
        redis.primary.call("ACL SETUSER", "default", "-slaveof", "-replicaof", "-client")
        redis.sentinels[0].call("SENTINEL FAILOVER", NAME)
        await until(redis.replica.is_primary)

        async def writes_to_the_new_one():
            await succeeds(state.write_markers(make_marks(1)))
            return redis.replica.call("DBSIZE")

        await until(writes_to_the_new_one)
        assert redis.primary.is_primary()


async def test_one_sentinel_is_enough_to_find_the_primary_and_the_doctor_misses_the_others(redis):
    assert troubles(await check_redis(redis.url)) == []
    dead, silent, last = redis.sentinels
    dead.kill()
    with frozen(silent):
        async with closing(RedisState(redis.url, "pabal")) as state:
            await until(lambda: all_succeed(state))
        detail = about(await check_redis(redis.url), "redis.sentinels").detail
    assert f":{dead.port}: " in detail
    assert f":{silent.port}: " in detail

    silent.kill()
    last.kill()
    async with closing(RedisState(redis.url, "pabal")) as state:
        with pytest.raises(StateUnavailable, match="no Sentinel names a live primary") as outage:
            await state.ping()
    assert not _WRONG_SETTINGS.search(str(outage.value))


async def test_mistakes_in_the_url_are_named(redis):
    one = f"redis://:{PASSWORD}@127.0.0.1:{redis.sentinels[0].port}"
    for url, cause, stops_the_start in [
        (redis.url.replace(PASSWORD, "s3cret"), "invalid username-password", True),
        (redis.url.replace(NAME, "another"), "no Sentinel names a live primary 'another'", False),
        (one, "it is a Sentinel", True),
    ]:
        async with closing(RedisState(url, "pabal")) as state:
            with pytest.raises(StateUnavailable, match=cause) as refusal:
                await state.ping()
        findings = await check_redis(url)
        assert cause in about(findings, "redis.connection").detail
        assert bool(_WRONG_SETTINGS.search(str(refusal.value))) == stops_the_start
        assert "s3cret" not in f"{refusal.value} {findings}"


async def test_tls_a_password_and_a_database_are_used(tmp_path):
    authority, ca, pem = trustme.CA(), tmp_path / "ca.pem", tmp_path / "server.pem"
    authority.cert_pem.write_to_path(ca)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    tls = {"tls-cert-file": pem, "tls-key-file": pem, "tls-ca-cert-file": ca}
    tls |= {"tls-auth-clients": "no", "tls-replication": "yes"}
    ports = free_port(), free_port()
    with (
        redis_server(settings=tls | {"tls-port": ports[0], "requirepass": "a/b"}) as primary,
        scratch_folder("sentinel") as folder,
    ):
        lines = [f"{name} {value}" for name, value in (tls | {"tls-port": ports[1]}).items()]
        with Sentinel(folder, ports[0], *lines, f"sentinel auth-pass {NAME} a/b"):
            url = f"rediss+sentinel://:a%2Fb@127.0.0.1:{ports[1]}/{NAME}/3"
            url += f"?sentinel_password={PASSWORD}"
            async with closing(RedisState(f"{url}&ssl_ca_certs={ca}", "pabal")) as state:
                assert await all_succeed(state)
            async with closing(RedisState(url, "pabal")) as state:
                with pytest.raises(StateUnavailable, match="certificate verify failed"):
                    await state.ping()
        with Redis("127.0.0.1", primary.port, password="a/b") as client:
            assert list(client.info("keyspace")) == ["db3"]
