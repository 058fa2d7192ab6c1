import asyncio

import pytest

from pabal.batching import Batcher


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
