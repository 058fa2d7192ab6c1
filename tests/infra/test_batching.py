import asyncio

import pytest

from pabal.infra import batching
from pabal.infra.batching import Batcher
from tests.support.waiting import until


async def test_what_arrives_during_a_flush_shares_the_next():
    batches, started, release = [], asyncio.Event(), asyncio.Event()

    async def double(items):
        batches.append(items)
        started.set()
        await release.wait()
        return [item * 2 for item in items]

    batcher = Batcher(double)
    first = batcher.submit(1)
    await started.wait()
    second, cancelled, last = map(batcher.submit, (2, 3, 4))
    cancelled.cancel()
    release.set()
    assert await asyncio.gather(first, second, last) == [2, 4, 8]
    assert batches == [[1], [2, 3, 4]]


async def test_a_failure_reaches_its_own_batch_only():
    async def flush(items):
        if "bad" in items:
            raise OSError("away")

    batcher = Batcher(flush)
    for waiter in [batcher.submit("good"), batcher.submit("bad")]:
        with pytest.raises(OSError, match="away"):
            await waiter
    assert await batcher.submit("good") is None


async def test_a_larger_batch_leaves_the_next_longer_to_gather_and_a_quiet_one_no_time(monkeypatch):
    now, waits = [0.0], []

    async def sleep(seconds):
        waits.append(seconds)
        now[0] += seconds

    async def flush(items):
        pass

    monkeypatch.setattr(batching, "monotonic", lambda: now[0])
    monkeypatch.setattr(batching, "sleep", sleep)
    batcher = Batcher(flush, spacing=0.02)
    for size in (1, 25, 1000, 1):
        await asyncio.gather(*map(batcher.submit, range(size)))
    now[0] += 0.02
    await batcher.submit("after a lull")
    assert waits == pytest.approx([0.002, 0.01, 0.02])


async def test_results_go_on_to_a_second_batcher_that_does_not_hold_up_the_first():
    marked, recorded, release = [], [], asyncio.Event()

    async def mark(items):
        marked.extend(items)
        return [item.upper() for item in items]

    async def record(items):
        await release.wait()
        recorded.extend(items)

    batcher = Batcher(mark, then=Batcher(record))
    cancelled = batcher.submit("a")
    await until(lambda: marked == ["a"])
    cancelled.cancel()
    waiter = batcher.submit("b")
    await until(lambda: marked == ["a", "b"])
    assert not waiter.done()
    release.set()
    await waiter
    assert recorded == ["A", "B"]


async def test_a_tenant_with_one_item_is_woken_before_anothers_thousand():
    async def flush(items):
        return items

    batcher, woken = Batcher(flush, tenant=lambda item: item[0]), []
    items = [*(("flood", n) for n in range(1000)), ("quiet", 0)]
    waiters = [batcher.submit(item) for item in items]
    for waiter in waiters:
        waiter.add_done_callback(lambda waiter: woken.append(waiter.result()))

    assert await asyncio.gather(*waiters) == items
    assert woken == [items[-1], *items[:-1]]
