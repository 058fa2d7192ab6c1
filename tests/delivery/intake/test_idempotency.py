"""Idempotency keys through a Redis outage, on each real database. Redis is stood in for."""

import asyncio
import itertools
import time

import pytest

from pabal.delivery.intake.idempotency import IdempotencyKeys, KeyedRequest, Reservation
from pabal.delivery.intake.store import NewIdempotencyKey
from pabal.domain.messages import InvalidField
from pabal.infra.state.interface import StateUnavailable
from pabal.log import LogUnavailable
from tests.support.store import Store


class FakeRedis:
    def __init__(self):
        self.is_down = self.is_silent = False
        self._values = {}

    async def reserve(self, caller, key, value, lifetime):
        if self.is_silent:
            await asyncio.Event().wait()
        if self.is_down:
            raise StateUnavailable("Redis: connection refused")
        return self._values.setdefault((caller, key), value)


class Cluster:
    """Any number of API processes that share Redis, the database and the log."""

    def __init__(self, store):
        self.store, self.redis = store, FakeRedis()
        self.enqueued = []
        self.log_is_down = False
        self._serials = itertools.count()

    def process(self):
        return IdempotencyKeys(self.redis, self.store.database)

    async def post(self, process, key="k", body=b"body", is_realtime=True):
        """Returns the serial number that the request's ids start from."""
        ours = Reservation(body, 0, next(self._serials), ())
        request = KeyedRequest("shop", key, 60, is_realtime, ours, self._enqueue)
        return (await process.enqueue_once(request)).first_serial

    async def _enqueue(self, reservation):
        await asyncio.sleep(0.01)
        self.enqueued.append(reservation.first_serial)
        if self.log_is_down:
            raise LogUnavailable("some of the records may have been written")


@pytest.fixture(params=["postgres", "sqlite"])
async def cluster(request, tmp_path):
    if request.param == "postgres":
        store = Store(request.getfixturevalue("postgres_url"))
    else:
        store = Store.embedded(tmp_path / "store.db")
    await store.migrate()
    yield Cluster(store)
    await store.close()


async def test_a_key_first_used_in_an_outage_holds_in_every_process_and_afterwards(cluster):
    cluster.redis.is_down = True
    processes = [cluster.process() for _ in range(3)]
    posts = [cluster.post(one, key=f"k{n}") for n in range(20) for one in processes * 2]
    serials = await asyncio.gather(*posts)
    assert serials == [first for first in serials[::6] for _ in range(6)]

    cluster.redis.is_down = False
    later = cluster.process()
    assert [await cluster.post(later, key=f"k{n}") for n in range(20)] == serials[::6]
    assert sorted(cluster.enqueued) == sorted(serials[::6])
    with pytest.raises(InvalidField, match="different request"):
        await cluster.post(later, key="k0", body=b"other", is_realtime=False)


async def test_a_process_remembers_its_keys_from_before_the_outage(cluster):
    process = cluster.process()
    first = await cluster.post(process)
    cluster.redis.is_down = True
    assert await cluster.post(process) == first
    assert cluster.enqueued == [first]


@pytest.mark.parametrize("redis_returns", [False, True])
async def test_a_repeat_completes_a_request_that_stopped_half_way(cluster, redis_returns):
    cluster.redis.is_down = cluster.log_is_down = True
    with pytest.raises(LogUnavailable):
        await cluster.post(cluster.process())
    cluster.redis.is_down, cluster.log_is_down = not redis_returns, False
    assert [await cluster.post(cluster.process()) for _ in range(2)] == [0, 0]
    assert cluster.enqueued == [0, 0]


async def test_only_realtime_is_accepted_without_redis(cluster):
    cluster.redis.is_silent = True
    assert await cluster.post(cluster.process()) == 0
    cluster.redis.is_silent, cluster.redis.is_down = False, True
    with pytest.raises(StateUnavailable):
        await cluster.post(cluster.process(), key="bulk", is_realtime=False)
    assert cluster.enqueued == [0]


async def test_with_the_database_down_too_a_process_keeps_its_own_keys(cluster):
    cluster.redis.is_down = True
    await cluster.store.close()
    process = cluster.process()
    assert [await cluster.post(process) for _ in range(2)] == [0, 0]
    assert cluster.enqueued == [0]


async def test_a_dead_processs_lease_runs_out_and_a_key_expires(cluster):
    keys, now = cluster.store.idempotency_keys, time.time()

    async def lease(reservation, after):
        new = NewIdempotencyKey(b"digest", reservation, now + after + 60)
        [stored] = await keys.lease([new], now + after, now + after + 10)
        return stored.reservation, stored.leased

    assert await lease(b"first", after=0) == (b"first", True)
    assert await lease(b"second", after=9) == (b"first", False)
    assert await lease(b"third", after=11) == (b"first", True)
    await keys.release({b"digest": True})
    assert await lease(b"fourth", after=59) == (b"first", False)
    assert await keys.live_among([b"digest"], now + 61) == set()
    assert await lease(b"fifth", after=61) == (b"fifth", True)
