"""A record that holds several jobs runs as one attempt for each."""

import asyncio
import json
import random
from collections import Counter

import pytest

from pabal.consumer import Batch, Buffer, Fairness, ParallelConsumer, Parts, Produce
from pabal.consumer.testing import consume
from tests.consumer.harness import QUICKLY, checkpoint, log_with, running
from tests.support.waiting import until

PARTS = Parts(lambda record: len(record.value["jobs"]), lambda record: record.value["jobs"])
OPTIONS = {"decode": json.loads, "fairness": Fairness(lambda r: r.value["tenant"], parts=PARTS)}


def holding(tenant, jobs, key=None):
    return Produce("in", json.dumps({"tenant": tenant, "jobs": list(jobs)}), key)


async def test_tenants_take_turns_part_by_part():
    order = []

    async def handle(record):
        order.append(record.value)

    await consume(handle, [holding("a", "aaaa"), holding("b", "bb")], concurrency=1, **OPTIONS)
    assert "".join(order) == "ababaa"


async def test_concurrency_and_the_snapshot_count_parts_and_a_slow_part_holds_only_the_commit():
    started, gates = [], {0: asyncio.Event(), 1: asyncio.Event()}

    async def handle(record):
        started.append(record.value)
        await gates[min(record.value, 1)].wait()

    log = await log_with([holding("a", range(100)), holding("a", range(100, 200))])
    async with running(log, handle, concurrency=30, **OPTIONS) as consumer:
        await until(lambda: len(started) == 30)
        [partition] = consumer.snapshot().partitions
        assert (partition.in_flight, partition.tenants["a"].records) == (30, 200)
        gates[1].set()
        await until(lambda: consumer.snapshot().completed == 199)
        assert consumer.snapshot().lag == 1
        gates[0].set()
        await until(lambda: consumer.snapshot().lag == 0)
    assert sorted(started) == list(range(200))
    assert checkpoint(log).offset == 2


async def test_an_ordered_record_stays_whole():
    seen = []

    async def handle(record):
        seen.append(record.value)

    await consume(handle, [holding("a", "xy", key="k")], **OPTIONS)
    assert seen == [{"tenant": "a", "jobs": ["x", "y"]}]


@pytest.mark.parametrize("seed", range(4))
async def test_every_part_succeeds_once_through_failures_and_a_full_buffer(seed):
    rng, succeeded, jobs = random.Random(seed), Counter(), iter(range(10**6))
    records = [
        holding(rng.choice("aaaab"), [next(jobs) for _ in range(rng.randint(1, 20))])
        for _ in range(300)
    ]

    async def handle(record):
        for _ in range(rng.randrange(3)):
            await asyncio.sleep(0)
        if rng.random() < 0.05:
            raise OSError
        succeeded[record.value] += 1

    log = await log_with(records)
    options = {"concurrency": 25, "retry": QUICKLY, "buffer": Buffer(40)}
    async with running(log, handle, **options, **OPTIONS) as consumer:
        await until(lambda: succeeded and consumer.snapshot().lag == 0)
        assert consumer.snapshot().in_flight == 0
    assert succeeded == dict.fromkeys(range(next(jobs)), 1)


async def test_a_stop_in_the_middle_of_a_record_leaves_it_uncommitted():
    seen = []

    async def handle(record):
        seen.append(record.value)
        if record.value == 5:
            consumer.stop()

    log = await log_with([holding("a", range(3)), holding("a", range(3, 50))])
    async with running(log, handle, concurrency=1, **OPTIONS) as consumer:
        await until(lambda: 5 in seen)
    assert (seen, checkpoint(log).offset) == (list(range(6)), 1)


@pytest.mark.parametrize("seed", range(3))
async def test_restarts_lose_no_part_while_a_tenant_is_left_behind(seed):
    rng, jobs = random.Random(seed), iter(range(10**6))
    tenants = rng.choices("aaaaaaab", k=300)
    values = [(tenant, [next(jobs) for _ in range(rng.randint(1, 12))]) for tenant in tenants]
    stuck = {job for tenant, theirs in values if tenant == "a" for job in theirs}
    every, succeeded, allowed = set(range(next(jobs))), Counter(), 0

    async def handle(record):
        await asyncio.sleep(0)
        if record.value in stuck and record.value >= allowed:
            await asyncio.Event().wait()
        succeeded[record.value] += 1

    log = await log_with([holding(*value) for value in values])
    fairness = Fairness(lambda r: r.value["tenant"], concurrency=8, parts=PARTS)
    options = {"concurrency": 16, "buffer": Buffer(40), "drain_time": 0.01, "fairness": fairness}
    for allowed in [*sorted(rng.sample(sorted(stuck), 3)), len(every)]:
        due = {job for job in every if job < allowed or job not in stuck}
        async with running(log, handle, decode=json.loads, **options):
            await until(lambda due=due: succeeded.keys() == due)
    assert checkpoint(log).offset == len(values)
    assert succeeded.total() - len(every) <= 3 * 12  # At most one record's parts for each restart.


def test_batches_of_parts_are_refused():
    with pytest.raises(ValueError, match="batch= cannot be combined"):
        ParallelConsumer({"group.id": "g"}, ["in"], print, batch=Batch(), **OPTIONS)
