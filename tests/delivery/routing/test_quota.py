import asyncio
import struct
import time
from math import inf
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest
from hypothesis import given
from hypothesis import strategies as st
from redis import Redis

from pabal.delivery.routing.quota import Quota
from pabal.infra.rate_limits import RateLimit
from pabal.infra.state.interface import Tokens
from pabal.infra.state.rates import TokenBuckets
from pabal.infra.state.redis import RedisState
from pabal.providers.fcm import FcmSettings
from tests.support.services import free_port
from tests.support.waiting import until

ALLOWANCE = RateLimit(rate=1000, realtime_share=0.2)
FCM = RateLimit(rate=10_000, realtime_share=0.2)


@given(st.lists(st.tuples(st.floats(0, 0.3), st.integers(0, 300), st.integers(0, 300))))
def test_no_pattern_of_demand_passes_the_rate_or_takes_realtimes_share(demands):
    buckets, now, grants = TokenBuckets(), 0.0, []
    for pause, *wanted in demands:
        now += pause
        grants.append(buckets.take(ALLOWANCE, Tokens(*wanted), now))
    assert sum(map(sum, grants)) <= 1000 * now + ALLOWANCE.burst + 1e-6
    assert sum(grant.others for grant in grants) <= 800 * now + ALLOWANCE.burst + 1e-6


async def test_a_flood_leaves_realtime_tokens_at_every_moment(state):
    slow = RateLimit(rate=0.001, realtime_share=0.2)
    wanted = [Tokens(0, 9), Tokens(0, 9), Tokens(9, 9), Tokens(9, 9)]
    assert [await state.take("a", slow, each) for each in wanted] == [
        (0, 1),
        (0, 0),
        (1, 0),
        (0, 0),
    ]
    assert await state.take("b", slow, Tokens(9, 9)) == (2, 0)


async def test_two_processes_share_one_rate(state):
    quotas = [Quota("vendor", ALLOWANCE, state) for _ in range(2)]
    began = time.monotonic()
    await asyncio.gather(*(quota.take(urgent=False) for quota in quotas for _ in range(250)))
    assert time.monotonic() - began >= (500 - ALLOWANCE.burst) / 800 - 0.01


async def test_with_the_state_away_only_realtime_goes_on():
    state = RedisState(f"redis://127.0.0.1:{free_port()}", "test")
    quota = Quota("vendor", ALLOWANCE, state)
    bulk = quota.take(urgent=False)
    await asyncio.gather(*(quota.take(urgent=True) for _ in range(200)))
    assert not bulk.done()
    await quota.close()
    await state.close()


async def test_no_token_is_spent_on_what_has_expired_or_was_cancelled():
    state = SimpleNamespace(take=AsyncMock(side_effect=[Tokens(0, 2), *[Tokens(0, 0)] * 1000]))
    quota = Quota("vendor", ALLOWANCE, state)
    waits = [quota.take(False, deadline) for deadline in (0, inf, 0, inf, 0, inf, inf)]
    waits[3].cancel()
    await waits[5]
    assert [each.done() for each in waits] == [True] * 6 + [False]
    await quota.close()


def test_fcm_keeps_to_its_default_quota():
    assert FcmSettings(credentials_file=Path("key.json")).rate * 60 == 600_000


def granted_each_second(buckets, start, seconds, demand):
    return [
        sum(buckets.take(FCM, Tokens(0, demand // 50), at + n / 50).others for n in range(50))
        for at in range(start, start + seconds)
    ]


def test_bulk_ramps_up_over_a_minute_and_starts_again_after_an_idle_one():
    buckets = TokenBuckets()
    for start in 0, 130:
        flood = granted_each_second(buckets, start, 70, demand=50_000)
        assert flood[0] < 1300 + FCM.burst
        assert [flood[at] for at in (1, 30, 62, 69)] == pytest.approx(
            [1350, 4700, 8000, 8000], rel=0.05
        )


def test_a_small_sender_never_waits_and_earns_no_flying_start():
    buckets = TokenBuckets()
    assert set(granted_each_second(buckets, 0, 120, demand=400)) == {400}
    assert granted_each_second(buckets, 120, 2, demand=50_000)[1] < 1400


def test_realtime_is_not_ramped():
    buckets = TokenBuckets()
    assert sum(buckets.take(FCM, Tokens(200, 0), n / 50).realtime for n in range(50)) == 10_000


async def test_the_ramp_is_shared_and_rises_only_with_use(state):
    began, granted = time.monotonic(), 0
    while time.monotonic() - began < 0.5:
        granted += (await state.take("fcm", FCM, Tokens(0, 5000))).others
    took = time.monotonic() - began
    assert 750 <= granted <= FCM.burst + took * (1250 + took * FCM.ramp_slope)


async def test_redis_ramps_as_memory_does_from_what_0_1_1_stored(redis_url):
    state, buckets = RedisState(redis_url, "old"), TokenBuckets()
    with Redis.from_url(redis_url) as redis:
        redis.set("old:r:fcm", struct.pack(">ddd", 0, 0, time.time() - 100))
        assert await state.take("fcm", FCM, Tokens(0, 5000)) == (0, 750)
        ramped = struct.unpack(">dddd", redis.get("old:r:fcm"))[3]
    await state.close()
    assert buckets.take(FCM, Tokens(0, 5000), 0) == (0, 750)
    assert 1100 < ramped == pytest.approx(buckets._ramped_rate)


async def test_tokens_are_drawn_in_blocks_ahead_of_need():
    state = SimpleNamespace(take=AsyncMock(side_effect=lambda name, allowance, wanted: wanted))
    quota = Quota("fcm", FCM, state)
    await quota.take(urgent=False)
    for _ in range(2000):
        assert quota.take_at_once(urgent=False)
        await asyncio.sleep(0)
    assert state.take.await_count <= 21
    await quota.close()


async def test_a_silent_state_does_not_hold_up_realtime_and_is_used_again_once_it_answers():
    answers = asyncio.Event()

    async def take(name, allowance, wanted):
        await answers.wait()
        return wanted

    state = SimpleNamespace(take=AsyncMock(side_effect=take))
    quota = Quota("vendor", ALLOWANCE, state)
    bulk = quota.take(urgent=False)
    await asyncio.gather(*(quota.take(urgent=True) for _ in range(300)))
    assert (state.take.await_count, bulk.done()) == (2, False)
    answers.set()
    await bulk
    await until(lambda: quota.take(urgent=True) and state.take.await_count > 2)
    await quota.close()
