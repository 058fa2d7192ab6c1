"""What runs when: order, concurrency, pace and back-pressure."""

import asyncio
import gc
import json
import random
import time
from collections import Counter, defaultdict

import pytest

from pabal.consumer import Buffer, Produce, Record, RetryAfter
from pabal.consumer.testing import consume
from tests.consumer.harness import (
    FIRST,
    QUICKLY,
    Seen,
    checkpoint,
    forever,
    log_with,
    numbered,
    running,
)
from tests.support.waiting import until


@pytest.mark.parametrize(
    ("options", "lanes"),
    [
        ({"ordering": "key"}, 6),
        ({"ordering": "partition"}, 1),
        ({"decode": json.loads, "key": lambda record: record.value % 5}, 5),
    ],
)
async def test_records_of_a_key_run_one_by_one_in_order_through_failures(options, lanes):
    chance, busy, finished, most = random.Random(3), set(), defaultdict(list), 0
    overlaps = []

    async def handle(record):
        nonlocal most
        lane = record.offset % lanes
        overlaps.extend(busy & {lane})
        busy.add(lane)
        most = max(most, len(busy))
        await asyncio.sleep(0.001)
        busy.discard(lane)
        if chance.random() < 0.2:
            raise OSError("flaky")
        finished[lane].append(record.offset)

    await consume(handle, numbered(90, keys=6), retry=QUICKLY, **options)
    assert finished == {lane: list(range(lane, 90, lanes)) for lane in range(lanes)}
    assert (overlaps, most > 1) == ([], lanes > 1)


@pytest.mark.parametrize(
    ("records", "options"),
    [
        (numbered(10_000), {}),
        (numbered(50, keys=1), {"ordering": "unordered"}),
        ([Produce("in", b"")] * 50, {}),
        ([Produce("in", b"", "key"), Produce("other", b"", "key")], {}),
    ],
    ids=["ten thousand keys", "unordered", "no key", "one key in two topics"],
)
async def test_unrelated_records_are_all_in_flight_at_once(records, options):
    arrived, everyone = [], asyncio.Event()

    async def handle(record):
        arrived.append(record.attempt)
        if len(arrived) == len(records):
            everyone.set()
        await everyone.wait()

    await consume(handle, records, concurrency=10_000, timeout=60, **options)
    assert arrived == [1] * len(records)


async def test_a_single_worker_takes_records_by_offset():
    await consume(seen := Seen(), numbered(50, keys=3), concurrency=1)
    assert seen == list(range(50))


async def test_workers_are_made_on_demand():
    async with running(await log_with(numbered(1000)), seen := Seen(), concurrency=10_000):
        await until(lambda: len(seen) == 1000)
        assert len(asyncio.all_tasks()) < 10


async def test_handlers_that_never_wait_leave_the_loop_its_turns():
    handled = []

    async def hog(record):
        time.sleep(0.002)
        handled.append(record)

    async with running(await log_with(numbered(2000)), hog):
        await until(lambda: handled)
        assert len(handled) < 200


async def test_a_full_topic_does_not_take_the_workers_of_another():
    log, started = await log_with(numbered(50, topic="slow")), Counter()

    async def handle(record):
        started[record.topic] += 1
        if record.topic == "slow":
            await forever()

    async with running(log, handle, ["slow", "in"], concurrency=10, topic_concurrency=6):
        await until(lambda: started["slow"] == 6)
        await log.append(numbered(50))
        await until(lambda: started["in"] == 50)
    assert started["slow"] == 6


async def test_each_topic_can_have_a_cap_of_its_own_or_none():
    topics, caps = ["one", "three", "free"], {"one": 1, "three": 3}
    log = await log_with([record for topic in topics for record in numbered(20, topic=topic)])
    async with running(log, Seen(stuck=range(20)), topics, topic_concurrency=caps) as consumer:
        await until(lambda: consumer.snapshot().buffered == 60)
        await until(lambda: consumer.snapshot().in_flight >= 24)
        in_flight = {each.topic: each.in_flight for each in consumer.snapshot().partitions}
    assert in_flight == caps | {"free": 20}


async def test_concurrency_can_change_and_the_consumer_can_pause():
    log, seen = await log_with(numbered(20)), Seen(stuck=range(20))
    async with running(log, seen, concurrency=2) as consumer:
        await until(lambda: len(seen) == 2)
        consumer.set_concurrency(5)
        await until(lambda: len(seen) == 5)
        consumer.pause()
        consumer.set_concurrency(100)
        await log.append(numbered(1))
        await until(lambda: consumer.snapshot().buffered == 21)
        assert len(seen) == 5
        consumer.resume()
        await until(lambda: len(seen) == 20)


async def test_the_rate_is_not_exceeded():
    began = time.monotonic()
    await consume(Seen(), numbered(60), rate=200)
    assert time.monotonic() - began >= 60 / 200 - 0.03


async def test_waiting_records_hold_no_worker():
    async def handle(record):
        if record.offset < 20_000:
            raise RetryAfter(3600)

    async with running(await log_with(numbered(20_001)), handle, concurrency=1) as consumer:
        await until(lambda: consumer.snapshot().completed == 1)
        assert consumer.snapshot().partitions[0].retrying == 20_000


@pytest.mark.parametrize("buffer", [Buffer(records=100), Buffer(records=400, bytes=500)])
async def test_a_blocked_partition_fills_and_pauses_only_itself(buffer):
    log, release = await log_with(numbered(2000, keys=1)), asyncio.Event()

    async def handle(record):
        if record.topic == "in":
            await release.wait()

    async with running(
        log, handle, ["in", "other"], buffer=buffer, ordering="partition"
    ) as consumer:
        await until(lambda: (reader := log.group("group").reader) and FIRST in reader.paused)
        await log.append(numbered(1000, topic="other"))
        await until(lambda: consumer.snapshot().completed == 1000)
        blocked = consumer.snapshot().partitions[0]
        assert blocked.buffered == blocked.deepest_key_depth <= 250
        assert (blocked.lag, blocked.blocking_offset) == (2000, 0)
        release.set()
        await until(lambda: consumer.snapshot().completed == 3000)


def records_in_memory(above):
    return sum(isinstance(each, Record) and each.offset > above for each in gc.get_objects())


async def test_a_stuck_record_keeps_nothing_behind_it_in_memory():
    log = await log_with(numbered(50_000))
    async with running(log, Seen(stuck={0}), buffer=Buffer(records=2000)) as consumer:
        await until(lambda: consumer.snapshot().completed == 49_999)
        gc.collect()
        await until(lambda: records_in_memory(above=40_000) < 100)
    async with running(log, again := Seen()) as consumer:
        await until(lambda: checkpoint(log) == (50_000, ""))
    assert again == [0]
