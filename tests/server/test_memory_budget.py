import asyncio
from random import Random

import pytest

from pabal.framework.http import memory_budget
from pabal.framework.http.memory_budget import MemoryBudget
from pabal.framework.http.problems import Problem


async def queued(budget, *wanted):
    tasks = [asyncio.create_task(budget.reserve(*each)) for each in wanted]
    await asyncio.sleep(0)
    return tasks


async def test_a_caller_who_holds_less_goes_first_and_then_a_smaller_request():
    budget, order = MemoryBudget(10, 9), []
    await budget.reserve("a", 1)
    await budget.reserve("a", 9)

    async def use(name, amount):
        await budget.reserve(name[0], amount)
        order.append(name)
        budget.release(name[0], amount)

    wanted = {"a large": 9, "a later": 9, "a small": 5, "b": 9}
    tasks = [asyncio.create_task(use(*each)) for each in wanted.items()]
    await asyncio.sleep(0)
    budget.release("a", 9)
    await asyncio.gather(*tasks)
    assert order == ["b", "a small", "a large", "a later"]


async def test_a_full_queue_refuses_its_largest_request():
    budget = MemoryBudget(10, 1)
    await budget.reserve(None, 10)
    large, small = await queued(budget, (None, 8), (None, 2))
    with pytest.raises(Problem) as refusal:
        await large
    assert (refusal.value.body.status, refusal.value.body.code) == (503, "busy")
    budget.release(None, 10)
    await small


async def test_a_wait_has_an_end(monkeypatch):
    monkeypatch.setattr(memory_budget, "LONGEST_WAIT", 0.01)
    budget = MemoryBudget(10, 9)
    await budget.reserve("a", 11)  # More than the capacity is granted, alone.
    with pytest.raises(Problem):
        await budget.reserve("a", 1)
    assert not budget.has_waiters


@pytest.mark.parametrize("seed", range(20))
async def test_nothing_is_overdrawn_or_leaked_whatever_is_cancelled(seed):
    random, budget, held = Random(seed), MemoryBudget(10, 20), []

    async def use(caller, amount):
        await budget.reserve(caller, amount)
        held.append(amount)
        try:
            assert sum(held) <= 10
            await asyncio.sleep(0)
        finally:
            held.remove(amount)
            budget.release(caller, amount)

    tasks = []
    for _ in range(200):
        tasks.append(asyncio.create_task(use(random.choice("abc"), random.randint(1, 10))))
        if random.random() < 0.5:
            random.choice(tasks[-10:]).cancel()
            await asyncio.sleep(0)
    results = await asyncio.gather(*tasks, return_exceptions=True)
    assert {type(each) for each in results} <= {type(None), Problem, asyncio.CancelledError}
    assert budget.try_reserve("a", 5)
    assert budget.try_reserve("a", 5)
