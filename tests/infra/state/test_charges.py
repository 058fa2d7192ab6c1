"""Callers' rates."""

import asyncio

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pabal.infra.rate_limits import Charge
from pabal.infra.state.rates import RateAccounts
from pabal.infra.state.redis import RedisState
from pabal.keys.rate_limiter import CallerRateLimiter
from tests.infra.state.support import closing
from tests.support.waiting import until


async def test_one_of_many_batches_passes_and_its_debt_holds_up_that_account_alone(state):
    waits = await asyncio.gather(*(state.charge("a", Charge.of(1000, 2)) for _ in range(10)))

    assert sorted(waits) == [0, *[pytest.approx(490, abs=9.6)] * 9]
    assert await state.charge("b {1}", Charge.of(1, 2)) == 0


async def test_a_debt_is_paid_off_in_time(state):
    async def passes():
        return await state.charge("a", Charge.of(110, 100)) == 0

    assert await passes()
    await until(passes)


async def test_processes_share_a_rate_and_each_keeps_it_when_redis_is_away(redis_url):
    async with closing(RedisState(redis_url, "p")) as a, closing(RedisState(redis_url, "p")) as b:
        one, other = CallerRateLimiter(a), CallerRateLimiter(b)
        assert await one.charge("shop", 1, 1000) == 0
        assert await other.charge("shop", 1, 1) > 900

    assert await one.charge("shop", 1, 1) > 900
    assert await other.charge("shop", 1, 1000) == 0
    assert await other.charge("shop", 1, 1) > 900


@settings(derandomize=True, deadline=None, database=None)
@given(st.floats(0.01, 5000), st.lists(st.tuples(st.floats(0, 30), st.integers(1, 1000))))
def test_no_more_passes_than_the_rate_a_second_of_burst_and_the_last_request(rate, requests):
    accounts, now, passed = RateAccounts(), 0.0, 0
    for pause, count in requests:
        now += pause
        charge = Charge.of(count, rate)
        if wait := accounts.charge("a", charge, now):
            now += wait + 1e-6
            assert accounts.charge("a", charge, now) == 0
        assert passed <= rate * (now + 1)
        passed += count
