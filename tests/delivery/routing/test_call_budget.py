"""A vendor's call limit, shared by lanes and processes, and how Solapi's adapter keeps to it."""

import asyncio
import time
from bisect import bisect_left

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from pabal.delivery.routing.call_budget import SharedCallBudget
from pabal.domain.outcomes import Verdict
from pabal.infra.rate_limits import CallLimit, Charge
from pabal.infra.state.rates import RateAccounts
from pabal.infra.state.redis import RedisState
from pabal.providers.vendor import Unreadable
from pabal.simulator import Simulators, faults
from tests.providers.korean.samples import LONG, adapter_of, delivery, send_all
from tests.support.services import free_port
from tests.support.waiting import until

HOURLY = {"send": CallLimit(100, 3600, realtime_share=0.6)}


@given(
    st.integers(10, 200),
    st.lists(st.tuples(st.floats(0, 3), st.booleans(), st.integers(1, 150)), max_size=12),
)
def test_no_pattern_of_demand_passes_the_limit_in_any_window(calls, demands):
    limit, accounts, now, times = CallLimit(calls, 5, 0.6), RateAccounts(), 0.0, []
    for pause, urgent, count in demands:
        now += pause
        spacing = limit.spacing(urgent)
        for _ in range(count):
            backlog = accounts.book(str(urgent), Charge(spacing.cost, 1e9), now)
            times.append(now + max(backlog - spacing.credit, 0))
    times.sort()
    assert all(bisect_left(times, at + 5) - n <= calls for n, at in enumerate(times))


async def granted(budget, urgent, tries=30):
    return sum([await budget.acquire("send", urgent, 10) is None for _ in range(tries)])


async def test_processes_share_a_budget_and_neither_lane_can_use_up_the_others(state):
    first, second = (SharedCallBudget("vendor", HOURLY, state) for _ in range(2))
    assert (await granted(first, False, 3), await granted(second, False)) == (3, 4)
    assert (await granted(second, True), await granted(first, True)) == (11, 0)
    refusal = await first.acquire("send", False, 10)
    assert (refusal.verdict, refusal.code) == (Verdict.THROTTLE, "call_limit")
    assert 10 < refusal.retry_after < 3600 / 30


async def test_a_process_keeps_to_the_limit_alone_while_the_state_is_unavailable():
    unavailable = RedisState(f"redis://127.0.0.1:{free_port()}", "test")
    budget = SharedCallBudget("vendor", HOURLY, unavailable)
    assert await granted(budget, True) == 11
    await budget.close()
    await unavailable.close()


class MemoryState:
    def __init__(self):
        self.accounts = RateAccounts()

    async def book(self, budget, charge):
        return self.accounts.book(budget, charge, time.monotonic())


@pytest.fixture
async def solapi(tmp_path):
    """The adapter, allowed one bulk call every 1.8 s, and its simulator."""
    async with Simulators(tmp_path) as simulators:
        adapter = adapter_of(
            "solapi", simulators.providers("solapi")["solapi"] | {"send_calls": 10}
        )
        adapter.call_budget = SharedCallBudget("solapi", adapter.call_limits, MemoryState())
        yield adapter, simulators.solapi
        await adapter.close()


async def test_a_batch_grows_while_it_waits_and_leaves_behind_what_may_no_longer_go(solapi):
    adapter, vendor = solapi
    await adapter.send(delivery(), LONG)
    late = delivery()
    late = replace(late, message=replace(late.message, expires_at=time.time() + 0.2))
    sends = []
    for each in late, *(delivery() for _ in range(5)):
        sends.append(asyncio.create_task(adapter.send(each, LONG)))
        await asyncio.sleep(0.02)  # Longer than a batch lingers.
    sends.pop().cancel()
    outcomes = await asyncio.gather(*sends)
    assert [each.verdict for each in outcomes] == [Verdict.THROTTLE] + [Verdict.SENT] * 4
    assert (vendor.counts.requests, vendor.counts.received) == (2, 5)


async def test_a_send_that_cannot_have_a_call_in_time_is_throttled_and_never_leaves(solapi):
    adapter, vendor = solapi
    await adapter.send(delivery(), LONG)
    outcomes = await send_all(adapter, [delivery(), delivery()], time_limit=0.5)
    assert {(each.verdict, each.code) for each in outcomes} == {(Verdict.THROTTLE, "call_limit")}
    assert vendor.counts.requests == 1


async def test_x_retry_after_pauses_that_kind_of_call(solapi):
    adapter, vendor = solapi
    vendor.inject(faults.CallLimits(sends=1, lists=1))
    urgent = delivery()
    urgent = replace(urgent, message=replace(urgent.message, lane="realtime"))
    await adapter.send(urgent, LONG)
    refused, kept = await adapter.send(delivery(), LONG), await adapter.send(urgent, LONG)
    assert (refused.verdict, refused.code) == (Verdict.THROTTLE, "TooManyRequests")
    assert (kept.verdict, kept.code) == (Verdict.THROTTLE, "call_limit")
    assert 0 < kept.retry_after <= refused.retry_after <= 5.001
    await adapter.poll_opt_outs(None, None, LONG)
    for code in "http_429", "call_limit":
        with pytest.raises(Unreadable, match=code):
            await adapter.poll_opt_outs(None, None, LONG)
    await until(lambda: (vendor.counts.requests, vendor.counts.lookups) == (2, 2))
