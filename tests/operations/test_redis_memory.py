import asyncio
import itertools

import pytest
from redis.asyncio import Redis

from benchmarks.sizing import Case, estimated, used
from pabal.infra.state.interface import StateUnavailable
from pabal.operations import redis_memory
from pabal.operations.redis_memory import measure_costs
from pabal.operations.sizing import Load, usual_costs
from tests.support.services import redis_server
from tests.support.site import cluster_toml, open_site

BUSY = Load(rate=50, keyed=1)


@pytest.mark.parametrize("cluster", [False, True], ids=["standalone", "cluster"])
async def test_the_estimate_is_within_15_percent_of_a_real_load(
    cluster, shared_kafka, postgres_url, tmp_path
):
    case = Case(requests=100, batch=20, devices=2)
    with redis_server(cluster) as redis:
        toml = cluster_toml(shared_kafka.address, redis.url, postgres_url)
        async with open_site(tmp_path, toml, providers={"android": {}}) as site:
            real = await used(site, redis, shared_kafka, case)
            assert await estimated(redis.url, case.load) == pytest.approx(real.redis, rel=0.15)


async def test_other_writers_neither_show_in_the_costs_nor_lose_anything(redis_url):
    alone = await measure_costs(redis_url, BUSY)
    async with Redis.from_url(redis_url) as other:
        measuring = asyncio.create_task(measure_costs(redis_url, BUSY))
        for written in itertools.count(1):
            await other.set(f"theirs:{written}", bytes(5000))
            if measuring.done():
                break
        assert await other.dbsize() == written
    costs = await measuring
    assert (costs.mark, costs.key) == pytest.approx((alone.mark, alone.key), rel=0.02)
    usual = usual_costs(BUSY)
    assert (costs.mark, costs.key) == pytest.approx((usual.mark, usual.key), rel=0.15)


async def test_a_server_with_small_integer_sets_is_seen_to_cost_more():
    with redis_server(settings={"set-max-intset-entries": 64}) as redis:
        assert (await measure_costs(redis.url, Load(1))).mark > 30


async def test_the_largest_load_is_measured_in_little_memory():
    with redis_server(settings={"appendonly": "no"}) as redis:
        redis.call("CONFIG SET", "maxmemory", redis.call("INFO")["used_memory"] + 1_500_000)
        costs = await measure_costs(redis.url, Load(rate=1e6, keyed=1))
        assert costs.key > 100
        assert redis.call("DBSIZE") == 0


async def test_what_a_failed_measurement_leaves_expires_soon(redis_url, shared_redis, monkeypatch):
    async def lose_the_connection(*_):
        raise StateUnavailable

    monkeypatch.setattr(redis_memory, "_measure_and_delete", lose_the_connection)
    with pytest.raises(StateUnavailable):
        await measure_costs(redis_url, BUSY)
    left = shared_redis.call("KEYS", "*")
    assert {key.partition(b":")[0] for key in left} == {b"pabal-plan"}
    assert all(0 < shared_redis.call("TTL", key) <= 60 for key in left)
