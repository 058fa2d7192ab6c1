"""Redis sharded behind the real twemproxy, where a script may touch only one hash slot."""

import asyncio

import pytest

from pabal.alerts.shared_state import RedisAlertStore
from pabal.infra.rate_limits import Charge, RateLimit
from pabal.infra.state.interface import StateUnavailable, Tokens
from pabal.infra.state.redis import RedisState
from pabal.operations.checks.redis import check_redis
from pabal.operations.redis_memory import measure_costs
from pabal.operations.sizing import Load, usual_costs
from tests.infra.state.conftest import patience, state  # noqa: F401
from tests.infra.state.support import closing, holds, make_marks, succeeds
from tests.infra.state.test_contract import *  # noqa: F403
from tests.operations.findings import about, troubles
from tests.support.services.sharded_redis import sharded_redis
from tests.support.site import cluster_toml, open_site
from tests.support.traffic import Traffic
from tests.support.waiting import until

# ruff: noqa: F811


@pytest.fixture(scope="module")
def proxy():
    with sharded_redis({"maxmemory": "100mb"}) as server:
        yield server


@pytest.fixture
def open_state(proxy, unique_name, patience):
    """For the contract's tests, which are imported above."""
    return lambda: RedisState(proxy.url, unique_name)


async def test_what_one_batch_wrote_is_found_by_batches_of_another_make_up(state, proxy):
    for node in proxy.nodes:
        node.call("FLUSHALL")
    marks = make_marks(300, buckets=300)
    await state.write_markers(marks)
    proxy.nodes[1].call("SCRIPT FLUSH")

    assert all(node.call("DBSIZE") for node in proxy.nodes)
    assert await holds(state, marks[::-1])
    assert all([await holds(state, [mark]) for mark in marks])


async def test_rates_and_call_budgets_are_shared(open_state):
    async with closing(open_state()) as one, closing(open_state()) as other:
        slow, all_of_it = RateLimit(rate=0.01, realtime_share=0.2), Charge.of(1000, 2)
        assert await one.take("fcm", slow, Tokens(5, 0)) == (2, 0)
        assert await other.take("fcm", slow, Tokens(5, 0)) == (0, 0)
        for spend in (RedisState.charge, RedisState.book):
            assert await spend(one, "shop", all_of_it) == 0
            assert await spend(other, "shop", all_of_it) > 0


async def test_alerts_watch_every_shard(proxy):
    async with closing(RedisAlertStore(proxy.url, "pabal")) as store:
        await store.post("ledger", "value", keep_until=200)
        assert await store.read(now=100) == ["value"]
        assert len(await store.evictions()) == 3
        for node in proxy.nodes:
            node.call("CONFIG SET", "maxmemory", 1)
            assert not await succeeds(store.check_writable())
            node.call("CONFIG SET", "maxmemory", "100mb")
            await until(lambda: succeeds(store.check_writable()))


async def test_the_plan_measures_through_it(proxy):
    load = Load(rate=50, keyed=1)
    costs, usual = await measure_costs(proxy.url, load), usual_costs(load)
    assert (costs.mark, costs.key) == pytest.approx((usual.mark, usual.key), rel=0.25)


async def test_the_doctor_examines_every_shard(proxy):
    unreadable = [("redis.encoding", "warning")] * 2
    assert troubles(await check_redis(proxy.url)) == unreadable
    for node in proxy.nodes:
        node.call("CONFIG SET", "maxmemory-policy", "allkeys-lru")
        findings = await check_redis(proxy.url)
        node.call("CONFIG SET", "maxmemory-policy", "noeviction")
        assert node.call("INFO")["run_id"][:8] in about(findings, "redis.policy").detail


async def test_a_url_that_does_not_say_proxy_stores_nothing_and_the_doctor_says_why(proxy):
    url = proxy.url.replace("+proxy", "")
    async with closing(RedisState(url, "pabal")) as state:
        with pytest.raises(StateUnavailable):
            await state.write_markers(make_marks(10, buckets=10))
    assert "redis+proxy://" in about(await check_redis(url), "redis.connection").fix


async def test_the_platform_sends_once_while_shards_restart(proxy, kafka, postgres_url, tmp_path):
    toml, providers = cluster_toml(kafka, proxy.url, postgres_url), {"android": {"rate": 500}}
    async with open_site(tmp_path, toml, providers=providers) as site:
        traffic = Traffic(site)

        async def send_twice(request):
            key = {"Idempotency-Key": request["data"]["n"]}
            *_, message = await traffic.send([request], **key)
            assert await site.send(request, **key) == [message.id]
            await site.timeline(message.id)

        await asyncio.gather(*map(send_twice, traffic.to("fcm", 40, lane="bulk")))
        # Each in turn, since the markers of so few messages may all be on one.
        for node in proxy.nodes:
            node.kill()
            for _ in range(10):
                await traffic.send(traffic.to("fcm", 50, lane="bulk"))
            await asyncio.to_thread(node.start)
            await until(proxy.shards_serve)
        await until(traffic.all_taken, timeout=90)
        assert await site.stop() == 0
        assert traffic.taken() == traffic.deliveries

        assert "3 behind the proxy" in (await site.pabal("doctor")).stdout
