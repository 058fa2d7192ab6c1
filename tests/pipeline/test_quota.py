import asyncio
import time
from math import inf
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pabal.domain.pacing import Allowance
from pabal.pipeline.quota import Quota
from pabal.state.embedded import EmbeddedState
from pabal.state.interface import Tokens
from pabal.state.rates import Buckets
from pabal.state.redis import RedisState
from tests.support.services import free_port

ALLOWANCE = Allowance(rate=1000, realtime_share=0.2)


@given(st.lists(st.tuples(st.floats(0, 0.3), st.integers(0, 300), st.integers(0, 300))))
def test_no_pattern_of_demand_passes_the_rate_or_takes_realtimes_share(demands):
    buckets, now, grants = Buckets(), 0.0, []
    for pause, *wanted in demands:
        now += pause
        grants.append(buckets.take(ALLOWANCE, Tokens(*wanted), now))
    assert sum(map(sum, grants)) <= 1000 * now + ALLOWANCE.burst + 1e-6
    assert sum(grant.others for grant in grants) <= 800 * now + ALLOWANCE.burst + 1e-6


@pytest.fixture(params=["embedded", "redis"])
async def state(request, tmp_path):
    if request.param == "redis":
        state = RedisState(request.getfixturevalue("redis_url"), "test")
    else:
        state = EmbeddedState(tmp_path / "state.db")
    yield state
    await state.close()


async def test_a_flood_leaves_realtime_tokens_at_every_moment(state):
    slow = Allowance(rate=0.001, realtime_share=0.2)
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
