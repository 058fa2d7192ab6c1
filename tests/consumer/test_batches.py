import asyncio
import json
import random
import statistics
from collections import defaultdict

import pytest

from pabal.consumer import Batch, BatchFailure, Produce, Reject, Retry
from pabal.consumer.testing import consume
from tests.consumer.harness import QUICKLY, THRICE, log_with, numbered, running
from tests.consumer.site import Site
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


class Store(list):
    """A batch handler that fails its first calls, and notes the sizes of those that succeed."""

    def __init__(self, error, failures):
        self.error, self.failures = error, failures

    async def __call__(self, records):
        await asyncio.sleep(0)
        if self.failures:
            self.failures -= 1
            raise self.error
        self.append(len(records))


@pytest.mark.parametrize("keys", [None, 40])
@pytest.mark.parametrize(
    ("error", "failures", "most"),
    [(ConnectionError(), 200, 44), (ConnectionError(), 1500, 70), (RuntimeError("503"), 1500, 70)],
)
async def test_batches_are_whole_after_an_outage(error, failures, most, keys):
    store = Store(error, failures)
    await consume(store, numbered(2000, keys), batch=Batch(50, wait=0.05), retry=QUICKLY)
    assert len(store) <= most
    assert statistics.median(store) == 50


async def test_one_topics_successes_do_not_split_the_batches_of_another():
    store, healthy = Store(ConnectionError(), 80), Store(None, 0)
    log = await log_with(numbered(800))
    options = {"batch": Batch(50), "retry": QUICKLY}
    async with running(log, {"in": store, "other": healthy}, ["in", "other"], **options):
        while sum(store) < 800:
            await log.append(numbered(1, topic="other"))
            await asyncio.sleep(0.001)
    assert healthy
    assert statistics.median(store) == 50


@pytest.mark.parametrize("ordering", ["key", "partition"])
@pytest.mark.parametrize("error", [ValueError(), ConnectionError()], ids=repr)
async def test_poison_records_are_isolated_even_if_every_batch_has_one(error, ordering):
    poison, handled = range(5, 160, 16), []

    async def handle(records):
        if any(record.offset in poison for record in records):
            raise Reject() if len(records) == 1 else error
        handled.extend(record.offset for record in records)

    options = {"batch": Batch(16), "retry": QUICKLY, "dead_letters": "dead", "ordering": ordering}
    log = await consume(handle, numbered(160), **options)
    assert sorted(map(int, values(log, "dead"))) == list(poison)
    assert sorted(handled) == [n for n in range(160) if n not in poison]


async def test_each_record_of_a_batch_keeps_its_own_back_off():
    class NotedRetry(Retry):
        def delay(self, attempt, jitter):
            asked.append(attempt)
            return 0.0 if len(asked) == 1 else 3600.0

    async def handle(records):
        raise BatchFailure(records if asked else records[:1])

    log, asked = await log_with(numbered(3)), []
    async with running(log, handle, batch=Batch(2, wait=3600), retry=NotedRetry()) as consumer:
        await until(lambda: consumer.snapshot().failures == 3)
    assert asked == [1, 2, 1]


async def test_batches_from_kafka_are_whole_after_an_outage(kafka, unique_name):
    store = Store(ConnectionError(), 240)
    with Site(kafka, unique_name) as site:
        await site.fill(numbered(20_000, topic=site.topic))
        async with site.consumer(store, batch=Batch(500, wait=0.5), retry=QUICKLY):
            await until(lambda: sum(store) == 20_000)
    assert len(store) <= 70
    assert statistics.median(store) == 500
