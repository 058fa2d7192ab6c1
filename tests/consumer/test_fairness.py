"""Tenants take turns within their caps, and keys keep to their rate."""

import asyncio
import logging
from collections import Counter, defaultdict
from itertools import pairwise
from time import monotonic

import pytest

from pabal.consumer import Batch, Buffer, Fairness, Produce, Retry, RetryAfter, offset_map
from pabal.consumer.testing import consume
from tests.consumer.harness import QUICKLY, checkpoint, forever, log_with, options_with, running
from tests.support.waiting import until


def tenant_of(record):
    return record.value


def records_of(tenant, count, keys=None):
    return [Produce("in", tenant, f"{tenant}-{n % (keys or count)}") for n in range(count)]


def interleaved(*lists):
    return [record for records in zip(*lists, strict=True) for record in records]


async def test_tenants_take_turns_whatever_the_order_of_their_records():
    order = []

    async def handle(record):
        order.append(record.value)

    records = records_of("a", 200) + records_of("b", 20) + records_of("c", 20)
    await consume(handle, records, concurrency=1, fairness=Fairness(tenant_of))
    assert order == [b"a", b"b", b"c"] * 20 + [b"a"] * 180


async def test_a_tenant_with_a_larger_share_starts_more_in_each_turn():
    order = []

    async def handle(record):
        order.append(record.value)

    fairness = Fairness(tenant_of, share={b"a": 3, b"b": 1}.get)
    await consume(
        handle, records_of("a", 30) + records_of("b", 20), concurrency=1, fairness=fairness
    )
    assert order == [b"a", b"a", b"a", b"b"] * 10 + [b"b"] * 10


@pytest.mark.parametrize("batch", [None, Batch(10)], ids=["records", "batches"])
async def test_a_tenant_is_reached_behind_anothers_backlog_which_resumes_in_order(batch):
    handled, gate = defaultdict(list), asyncio.Event()

    async def handle(job):
        records = job if batch else [job]
        [tenant] = {record.value for record in records}
        if tenant == b"big":
            await gate.wait()
        for record in records:
            handled[record.key].append(record.offset)

    options = {"fairness": Fairness(tenant_of, 5), "buffer": Buffer(1000), "batch": batch}
    log = await log_with(records_of("big", 20_000, keys=500) + records_of("small", 1))
    async with running(log, handle, **options) as consumer:
        await until(lambda: handled)
        state = consumer.snapshot()
        assert (state.lag, state.in_flight) == (20_000, 50 if batch else 5)
        assert state.buffered < 500
        assert state.partitions[0].tenants[b"big"].records == 20_000
    gate.set()
    async with running(log, handle, **options):
        await until(lambda: checkpoint(log) == (20_001, ""))
    assert handled.pop(b"small-0") == [20_000]
    assert handled == {b"big-%d" % n: list(range(n, 20_000, 500)) for n in range(500)}


@pytest.mark.parametrize("keys", [None, 300, 5], ids=["distinct keys", "300 keys", "5 keys"])
async def test_a_tenant_whose_every_record_fails_holds_up_no_other(caplog, keys):
    caplog.set_level(logging.ERROR, "pabal.consumer")
    handled, down = Counter(), {b"dead"}

    async def handle(record):
        if record.value in down:
            raise ConnectionError
        handled[record.offset] += 1

    log = await log_with(interleaved(records_of("dead", 8000, keys), records_of("well", 8000)))
    options = {"fairness": Fairness(tenant_of), "buffer": Buffer(1000)}
    async with running(log, handle, retry=Retry(first_delay=60), **options):
        await until(lambda: len(handled) == 8000)
    assert offset_map.decode(*checkpoint(log)).end == 16_000
    down.clear()
    async with running(log, handle, **options):
        await until(lambda: checkpoint(log) == (16_000, ""))
    assert handled == Counter(range(16_000))


async def test_a_key_with_two_records_is_not_left_in_the_log_when_its_tenant_gets_more(caplog):
    caplog.set_level(logging.INFO)
    started = []

    async def handle(record):
        started.append(record.key)
        if record.key == b"a-0":
            await forever()

    log = await log_with(records_of("a", 2, keys=1))
    async with running(log, handle, fairness=Fairness(tenant_of), drain_time=0):
        await until(lambda: started)
        for count in range(2, 12):
            await log.append([Produce("in", "a", "other")])
            await until(lambda count=count: len(started) == count)
    assert "Leaving the waiting records" not in caplog.text


async def test_a_tenants_record_is_not_late_behind_thousands_that_wait_to_retry():
    async def handle(record):
        if record.offset < 5000:
            raise RetryAfter(3600)

    log = await log_with(records_of("a", 5001))
    async with running(log, handle, fairness=Fairness(tenant_of)) as consumer:
        await until(lambda: consumer.snapshot().completed)


async def test_dozens_of_failing_tenants_hold_up_no_other(caplog):
    caplog.set_level(logging.ERROR, "pabal.consumer")

    async def handle(record):
        if int(record.value) < 40:
            raise ConnectionError

    log = await log_with([Produce("in", str(n % 50), str(n)) for n in range(40_000)])
    options = {"retry": Retry(first_delay=60), "buffer": Buffer(10_000)}
    async with running(log, handle, fairness=Fairness(tenant_of), **options) as consumer:
        await until(lambda: consumer.snapshot().completed == 8000)


async def test_a_tenants_cap_spans_partitions_and_leaves_the_slots_to_others():
    started = Counter()

    async def handle(record):
        started[record.value] += 1
        await forever()

    log = await log_with([r for tenant in "abc" for r in records_of(tenant, 50)], partitions=4)
    async with running(log, handle, fairness=Fairness(tenant_of, concurrency=3)) as consumer:
        await until(lambda: consumer.snapshot().buffered == 150 and started.total() >= 9)
        assert started == {b"a": 3, b"b": 3, b"c": 3}


@pytest.mark.parametrize("batch", [None, Batch(1000)], ids=["records", "batches"])
async def test_each_tenant_keeps_to_the_rate(batch):
    starts = defaultdict(list)

    async def handle(job):
        for record in job if batch else [job]:
            starts[record.value].append(monotonic())

    records = records_of("a", 250) + records_of("b", 250)
    await consume(handle, records, batch=batch, fairness=Fairness(tenant_of, rate=200))
    for own in starts.values():
        assert own[200] - own[0] > 0.9
    assert starts[b"b"][0] < starts[b"a"][200]


async def test_a_tenant_does_not_escape_its_rate_by_sending_one_record_at_a_time():
    starts, log = [], await log_with([])

    async def handle(record):
        starts.append(monotonic())
        await log.append(records_of("a", 1))

    await log.append(records_of("a", 1))
    async with running(log, handle, fairness=Fairness(tenant_of, rate=4)):
        await until(lambda: len(starts) == 3)
    assert starts[2] - starts[0] > 0.45


async def test_a_record_whose_tenant_cannot_be_found_is_given_up():
    async def handle(record):
        pass

    records = [Produce("in", "1"), Produce("in", "not a number"), Produce("in", "2")]
    fairness = Fairness(lambda record: int(record.value))
    log = await consume(handle, records, fairness=fairness, dead_letters="dead")
    assert [each.value for each in log.records("dead")] == [b"not a number"]


async def test_tens_of_thousands_of_tenants_are_served_and_then_forgotten():
    async def handle(record):
        pass

    log = await log_with([Produce("in", str(n), str(n)) for n in range(40_000)])
    async with running(log, handle, fairness=Fairness(tenant_of), key_rate=100) as consumer:
        await until(lambda: consumer.snapshot().completed == 40_000)
        scheduler = consumer._engine[0].scheduler
        [work] = scheduler.works.values()
        await until(lambda: not work.queues and not scheduler._tenants)


@pytest.mark.parametrize("batch", [None, Batch(100)], ids=["records", "batches"])
async def test_a_key_keeps_to_its_rate_without_using_attempts_or_slots(batch):
    starts, attempts = defaultdict(list), set()

    async def handle(job):
        for record in job if batch else [job]:
            starts[record.key].append(monotonic())
            attempts.add(record.attempt)

    records = records_of("a", 60, keys=2) + [Produce("in", b"")] * 50
    options = {"concurrency": 1, "retry": Retry(attempts=1), "batch": batch}
    await consume(handle, records, key_rate=25, **options)
    assert attempts == {1}
    assert starts.pop(None)[-1] < starts[b"a-0"][25]
    for own in starts.values():
        assert own[25] - own[0] > 0.9


async def test_the_key_rate_covers_retries_and_records_that_arrive_one_by_one():
    starts, log = [], await log_with(records_of("a", 1))

    async def handle(record):
        starts.append(monotonic())
        if record.attempt == 1:
            raise ConnectionError
        await log.append(records_of("a", 1))

    async with running(log, handle, key_rate=10, retry=QUICKLY):
        await until(lambda: len(starts) >= 4)
    assert min(later - earlier for earlier, later in pairwise(starts)) > 0.05


async def test_a_key_that_waits_for_its_rate_holds_up_no_other():
    handled = []

    async def handle(record):
        handled.append(record.key)

    log = await log_with(records_of("hot", 5000, keys=1) + records_of("other", 1))
    async with running(log, handle, key_rate=0.01, buffer=Buffer(400)):
        await until(lambda: len(handled) == 2)
    assert handled == [b"hot-0", b"other-0"]


@pytest.mark.parametrize(
    ("make", "error", "cause"),
    [
        (lambda: Fairness("tenant"), TypeError, "plain function"),
        (lambda: Fairness(forever), TypeError, "plain function"),
        (lambda: Fairness(tenant_of, concurrency=0), ValueError, "concurrency"),
        (lambda: Fairness(tenant_of, rate=-1), ValueError, "rate"),
        (lambda: options_with(fairness=tenant_of), TypeError, "must be a Fairness"),
        (lambda: options_with(fairness=Fairness(id), ordering="partition"), ValueError, "overtake"),
        (lambda: options_with(key_rate=0), ValueError, "key_rate"),
        (lambda: options_with(key_rate=1, ordering="unordered"), ValueError, "key_rate"),
    ],
)
def test_bad_options_are_refused(make, error, cause):
    with pytest.raises(error, match=cause):
        make()
