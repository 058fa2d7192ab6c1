import time
from types import SimpleNamespace

import pytest

from pabal.operations.checks import redis as redis_check
from pabal.operations.checks.redis import check_redis
from pabal.operations.checks.redis_rules import evaluate_primary
from tests.operations.findings import about, troubles
from tests.support.services import free_port, redis_server

SOUND = {"maxmemory": "100mb"}


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, []),
        ({"maxmemory-policy": "volatile-lru"}, [("redis.policy", "fault")]),
        ({"set-max-intset-entries": 510}, [("redis.encoding", "fault")]),
        ({"hash-max-listpack-value": 32}, [("redis.encoding", "fault")]),
        ({"maxmemory": 0}, [("redis.memory", "warning")]),
        ({"maxmemory": "500kb"}, [("redis.memory", "fault")]),
        ({"appendonly": "no"}, [("redis.persistence", "warning")]),
    ],
    ids=str,
)
async def test_each_planted_fault_is_found_alone(settings, expected):
    with redis_server(settings=SOUND | settings) as redis:
        assert troubles(await check_redis(redis.url)) == expected
        assert redis.call("DBSIZE") == 0


async def test_past_evictions_are_reported():
    with redis_server(settings={"maxmemory": "2mb", "maxmemory-policy": "allkeys-lru"}) as redis:
        for number in range(20):
            redis.call("SET", number, bytes(100_000))
        redis.call("CONFIG SET", "maxmemory-policy", "noeviction", "maxmemory", "100mb")
        assert troubles(await check_redis(redis.url)) == [("redis.evictions", "warning")]


async def test_a_replica_is_a_fault():
    with redis_server(settings=SOUND) as redis:
        redis.call("REPLICAOF", "127.0.0.1", free_port())
        found = troubles(await check_redis(redis.url))
    assert found == [("redis.role", "fault"), ("redis.scripts", "fault")]


async def test_the_policy_is_found_where_config_is_forbidden():
    with redis_server(settings=SOUND | {"maxmemory-policy": "allkeys-lru"}) as redis:
        redis.call("ACL SETUSER", "default", "-config")
        found = troubles(await check_redis(redis.url))
    assert found == [*[("redis.encoding", "warning")] * 2, ("redis.policy", "fault")]


async def test_every_primary_of_a_cluster_is_examined():
    with redis_server(cluster=True, settings=SOUND) as cluster:
        _, second, third = cluster.nodes
        second.call("CONFIG SET", "maxmemory-policy", "allkeys-lru")
        third.kill()
        findings = await check_redis(cluster.url)
    assert about(findings, "redis.policy").detail.endswith(f"(127.0.0.1:{second.port})")
    assert about(findings, "redis.connection").detail.endswith(f"(127.0.0.1:{third.port})")


@pytest.mark.parametrize(("skew", "level"), [(30, "warning"), (-400, "fault")])
async def test_a_clock_that_disagrees_is_reported(redis_url, monkeypatch, skew, level):
    monkeypatch.setattr(redis_check, "time", SimpleNamespace(time=lambda: time.time() + skew))
    assert about(await check_redis(redis_url), "redis.clock").level == level


@pytest.mark.parametrize("url", ["redis://:s3cret@127.0.0.1:{}", "redis://:s3cret/@127.0.0.1:x{}"])
async def test_a_refused_or_malformed_password_is_not_quoted(url):
    with redis_server(settings={"requirepass": "another"}) as redis:
        findings = await check_redis(url.format(redis.port))
    assert troubles(findings) == [("redis.connection", "fault")]
    assert "s3cret" not in str(findings)


def test_an_old_version_and_a_failing_disk_are_faults():
    findings = evaluate_primary({"redis_version": "6.2.14", "aof_last_write_status": "err"}, {})
    assert {("redis.version", "fault"), ("redis.persistence", "fault")} <= set(troubles(findings))
