"""A tombstone keeps its place in its Kafka key when `key=` or `Fairness` reads the value."""

import asyncio
import json
import random
from collections import defaultdict

import pytest

from pabal.consumer import Batch, Buffer, Fairness, Produce
from pabal.consumer.testing import consume
from tests.consumer.harness import QUICKLY, hide, log_with, running
from tests.consumer.site import Site
from tests.support.waiting import until


def customer(record):
    return record.value["customer"]


def order(key, name):
    return Produce("in", json.dumps({"customer": name}), key)


def delete(key):
    return Produce("in", None, key)


BY_CUSTOMER = {"decode": json.loads, "key": customer, "retry": QUICKLY}
PLACEMENTS = {
    "key": {},
    "fairness": {"key": None, "fairness": Fairness(customer)},
    "both": {"fairness": Fairness(customer, concurrency=2)},
}


@pytest.mark.parametrize("batch", [None, Batch(7)])
@pytest.mark.parametrize("placement", PLACEMENTS)
async def test_a_tombstone_runs_between_the_records_around_it(placement, batch):
    chance = random.Random(3)
    keys = [str(chance.randrange(12)) for _ in range(400)]
    records = [delete(k) if chance.random() < 0.2 else order(k, chance.randrange(5)) for k in keys]
    finished, early, attempts = set(), [], defaultdict(list)

    async def handle(job):
        for record in (together := job if batch else [job]):
            attempts[record.offset].append(record.attempt)
            early.extend(
                (record.offset, n)
                for n in range(record.offset)
                if keys[n] == keys[record.offset]
                and None in (records[n].value, record.value)
                and n not in finished
            )
        await asyncio.sleep(chance.choice([0, 0, 0.002]))
        if chance.random() < 0.1:
            raise OSError
        finished.update(record.offset for record in together)

    options = BY_CUSTOMER | PLACEMENTS[placement]
    await consume(handle, records, concurrency=4, batch=batch, buffer=Buffer(100), **options)
    assert (len(finished), early) == (400, [])
    assert all(each == list(range(1, len(each) + 1)) for each in attempts.values())


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("placement", ["key", "both"])
async def test_a_tombstone_waits_for_a_record_that_was_left_in_the_log(placement, restart):
    stuck = [order(f"s{n}", "stuck") for n in range(1000)]
    rest = [delete("s900"), order("s900", "new"), order("x", "x"), delete("x"), order("y", "y")]
    log, handled, is_stuck = await log_with([*stuck, *rest]), [], True

    async def handle(record):
        if is_stuck and record.offset < 1000:
            raise OSError
        handled.append(record.offset)

    options = BY_CUSTOMER | PLACEMENTS[placement] | {"buffer": Buffer(100)}
    async with running(log, handle, **options):
        await until(lambda: len(handled) >= 3)
        assert sorted(handled) == [1002, 1003, 1004]
        is_stuck = restart
        await until(lambda: restart or len(handled) == 1005)
    is_stuck = False
    async with running(log, handle, **options):
        await until(lambda: len(handled) == 1005)
    assert handled.index(900) < handled.index(1000) < handled.index(1001)


async def test_a_tombstone_stops_waiting_for_a_record_that_was_compacted_away(monkeypatch):
    first = [order(f"s{n}", "stuck") for n in range(40)]
    log, handled, is_stuck = await log_with([*first, delete("s39"), order("x", "x")]), [], True
    hide(monkeypatch, lambda message: message.offset() == 39)

    async def handle(record):
        if is_stuck and record.offset < 40:
            raise OSError
        handled.append(record.offset)

    async with running(log, handle, **BY_CUSTOMER, buffer=Buffer(100)) as consumer:
        await until(lambda: handled == [41])
        await log.append([order("more", "stuck")] * 200)
        await until(lambda: consumer.snapshot().left_behind > 200)
        is_stuck = False
        await until(lambda: 40 in handled)
    assert 39 not in handled


async def test_a_tombstone_keeps_its_place_if_the_key_function_returns_none_for_it():
    handled = []

    async def handle(record):
        await asyncio.sleep(0.02 if record.offset == 0 else 0)
        handled.append(record.offset)

    options = BY_CUSTOMER | {"key": lambda record: record.value and customer(record)}
    await consume(handle, [order("k", "a"), delete("k"), order("k", "b")], **options)
    assert handled == [0, 1, 2]


async def test_a_tombstone_with_no_key_is_handled_too():
    handled = []
    await consume(handled.append, [delete(None)], **BY_CUSTOMER)
    assert [record.value for record in handled] == [None]


async def test_a_delete_is_not_lost_on_kafka(kafka, unique_name):
    handled = []

    async def handle(record):
        await asyncio.sleep(0.05 if record.offset == 0 else 0)
        handled.append(record.value)

    values = ['{"customer": "a"}', None, '{"customer": "b"}']
    with Site(kafka, unique_name) as site:
        await site.fill([Produce(site.topic, value, "order-1") for value in values])
        async with site.consumer(handle, **BY_CUSTOMER) as consumer:
            await until(lambda: consumer.snapshot().completed == 3)
    assert handled == [{"customer": "a"}, None, {"customer": "b"}]
