import asyncio
import json
import random
from collections import defaultdict

import pytest

from pabal.consumer import Batch, BatchFailure, Produce, Reject
from pabal.consumer.testing import consume
from tests.consumer.harness import QUICKLY, THRICE, log_with, numbered, running
from tests.support.waiting import until


class Batches(list):
    async def __call__(self, records):
        self.append([record.offset for record in records])


def values(log, topic):
    return [each.value for each in log.records(topic)]


async def test_a_batch_holds_several_records_of_a_key_and_its_results_keep_their_order():
    sizes = []

    def copy(records):
        sizes.append(len(records))
        return [Produce("out", record.value, record.key) for record in records]

    log = await consume(copy, numbered(25, keys=1), batch=Batch(size=10, wait=0.02))
    assert sizes == [10, 10, 5]
    assert values(log, "out") == values(log, "in")


async def test_a_batch_waits_to_fill():
    log, batches = await log_with(numbered(2, keys=1)), Batches()
    async with running(log, batches, batch=Batch(size=4, wait=3600)) as consumer:
        await until(lambda: consumer.snapshot().buffered == 2)
        await log.append(numbered(2))
        await until(lambda: batches)
    assert batches == [[0, 1, 2, 3]]


async def test_with_no_wait_a_batch_starts_at_once_and_grows_under_load():
    log, batches, release = await log_with(numbered(1)), Batches(), asyncio.Event()

    async def handle(records):
        await batches(records)
        await release.wait()

    async with running(log, handle, batch=Batch(size=100, wait=0), concurrency=1) as consumer:
        await until(lambda: batches)
        await log.append(numbered(7))
        await until(lambda: consumer.snapshot().buffered == 8)
        release.set()
        await until(lambda: len(batches) == 2)
    assert batches == [[0], [1, 2, 3, 4, 5, 6, 7]]


async def test_after_a_partial_failure_only_the_failed_and_their_followers_run_again():
    batches = Batches()

    async def handle(records):
        await batches(records)
        if len(batches) == 1:
            failed = {records[1]: Reject("bad"), records[2]: OSError()}
            raise BatchFailure(failed, produce=[Produce("out", "kept")])

    options = {"batch": Batch(6), "retry": QUICKLY, "dead_letters": "dead"}
    log = await consume(handle, numbered(6, keys=2), **options)
    assert batches == [[0, 1, 2, 3, 4, 5], [2, 4]]
    assert (values(log, "dead"), values(log, "out")) == ([b"1"], [b"kept"])


@pytest.mark.parametrize("keys", [1, 4, 32])
@pytest.mark.parametrize("error", [OSError(), Reject(), None], ids=["error", "reject", "decoder"])
async def test_one_bad_record_does_not_take_its_batch_to_the_dead_letters(error, keys):
    handled = defaultdict(list)

    def decode(value):
        return json.loads(value if error or value != b"13" else b"{")

    async def handle(records):
        if 13 in [record.value for record in records]:
            raise error
        for record in records:
            handled[record.key].append(record.value)

    options = {"batch": Batch(32), "retry": THRICE, "dead_letters": "dead", "decode": decode}
    log = await consume(handle, numbered(32, keys), **options)
    assert values(log, "dead") == [b"13"]
    assert all(each == sorted(set(each)) for each in handled.values())
    assert sum(map(len, handled.values())) == 31


async def test_parallel_batches_keep_each_key_in_order_through_partial_failures():
    chance, finished = random.Random(5), defaultdict(list)

    async def handle(records):
        await asyncio.sleep(0)
        failed = [record for record in records if chance.random() < 0.1]
        for record in records:
            if not any(each.key == record.key and each.offset <= record.offset for each in failed):
                finished[record.offset % 20].append(record.offset)
        if failed:
            raise BatchFailure(failed)

    await consume(handle, numbered(600, keys=20), batch=Batch(16), retry=QUICKLY)
    assert finished == {key: list(range(key, 600, 20)) for key in range(20)}
