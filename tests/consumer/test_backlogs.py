"""A stuck or hot key's records are left in the log, and other keys go on."""

import asyncio
import base64
import itertools
import logging
import random
from collections import defaultdict

import pytest

from pabal.consumer import (
    Batch,
    BatchFailure,
    Buffer,
    Fairness,
    Produce,
    Reject,
    RetryAfter,
    offset_map,
)
from pabal.consumer.inspection import measure
from pabal.consumer.testing import MemoryRangeReader, MemoryReader
from pabal.log import LogBroken, Topic
from pabal.log.embedded import EmbeddedLog
from pabal.log.interface import Checkpoint
from tests.consumer.harness import FIRST, QUICKLY, checkpoint, hide, log_with, running
from tests.support.waiting import until

SMALL = {"buffer": Buffer(records=400), "retry": QUICKLY}
BY_VALUE = {"decode": bytes.decode, "key": lambda record: record.value.split()[0]}


@pytest.fixture(autouse=True)
def quiet_retries(caplog):
    caplog.set_level(logging.ERROR, "pabal.consumer")


def traffic(count, dead_keys=3, share=0.2, padding=0):
    """The value of each record begins with its key."""
    chance = random.Random(count)
    keys = (
        f"dead-{chance.randrange(dead_keys)}" if chance.random() < share else f"key-{n % 500}"
        for n in range(count)
    )
    return [Produce("in", key + " " * padding, key) for key in keys]


class Service:
    """A handler for which the keys named dead fail, until `down` is cleared."""

    def __init__(self, records):
        self.down = True
        self.handled = defaultdict(list)
        self.expected = defaultdict(list)
        for offset, record in enumerate(records):
            self.expected[record.key].append(offset)
        self.total = len(records)
        self.dead = sum(record.key.startswith(b"dead") for record in records)

    @property
    def count(self):
        return sum(map(len, self.handled.values()))

    async def one(self, record):
        if self.down and record.key.startswith(b"dead"):
            raise ConnectionError
        self.handled[record.key].append(record.offset)

    async def batch(self, records):
        failed = [record for record in records if self.down and record.key.startswith(b"dead")]
        for record in records:
            if not (failed and record.key.startswith(b"dead")):
                self.handled[record.key].append(record.offset)
        if failed:
            raise BatchFailure(failed)

    async def healthy_done(self):
        await until(lambda: self.count == self.total - self.dead)

    async def recover(self):
        self.down = False
        await until(lambda: self.count >= self.total)
        assert self.handled == self.expected


def stored(log):
    return offset_map.decode(*(checkpoint(log) or (0, "")))


@pytest.mark.parametrize(
    "options",
    [{}, BY_VALUE, {"batch": Batch(50)}, {"fairness": Fairness(lambda record: "everyone")}],
    ids=["kafka keys", "custom keys", "batches", "inside a tenant"],
)
async def test_dead_keys_hold_up_nothing_and_resume_in_order_after_a_restart(options):
    records = traffic(12_000)
    log, service = await log_with(records), Service(records)
    handler = service.batch if "batch" in options else service.one
    async with running(log, handler, **SMALL, **options) as consumer:
        await service.healthy_done()
        await until(lambda: consumer.snapshot().lag == service.dead)
        [state] = consumer.snapshot().partitions
        assert state.buffered <= 400
        assert (state.left_behind, state.left_behind_keys) == (service.dead - state.buffered, 3)
        assert state.deepest_key_depth == len(service.expected[_as_bytes(state.deepest_key)])
        await log.group("group").rebalance()
        await until(lambda: consumer.snapshot().lag == service.dead)
    seen_from_outside = measure(FIRST, checkpoint(log), range(len(records)))
    assert seen_from_outside.true_lag == seen_from_outside.left_behind == service.dead
    assert seen_from_outside.blocking_offset == state.blocking_offset == checkpoint(log).offset
    assert len(checkpoint(log).metadata) < 120
    async with running(log, handler, **SMALL, **options):
        await service.recover()
        await until(lambda: checkpoint(log) == (len(records), ""))


def _as_bytes(key):
    return key if isinstance(key, bytes) else key.encode()


async def test_it_needs_no_options():
    records = traffic(150_000, dead_keys=1, share=0.05)
    log, service = await log_with(records), Service(records)
    async with running(log, service.one, retry=QUICKLY):
        await service.healthy_done()
        await service.recover()


async def test_the_embedded_log_is_read_again_too(tmp_path):
    log, records = EmbeddedLog(tmp_path / "log"), traffic(12_000)
    service = Service(records)
    await log.create_topics([Topic("in", 3600)])
    await log.append(records)
    async with running(log.group("group"), service.one, **SMALL):
        await service.healthy_done()
    async with running(log.group("group"), service.one, **SMALL):
        await service.recover()
    await log.close()


async def test_a_key_that_fills_the_buffer_with_bytes_is_left_behind():
    records = [Produce("in", bytes(100_000), "dead")] * 200 + traffic(100, share=0)
    log, service = await log_with(records), Service(records)
    async with running(log, service.one, buffer=Buffer(16, bytes=500_000), retry=QUICKLY):
        await service.healthy_done()
        await service.recover()


async def test_a_hot_key_that_is_merely_slow_is_overtaken_and_keeps_its_order():
    hot, others = [], []

    async def handle(record):
        if record.key == b"hot":
            await asyncio.sleep(0 if others else 0.05)
        (hot if record.key == b"hot" else others).append(record.offset)

    log = await log_with([Produce("in", b"", "hot")] * 5000 + [Produce("in", b"", "other")])
    async with running(log, handle, **SMALL):
        await until(lambda: others)
        await log.append([Produce("in", b"", "hot")] * 500)
        await until(lambda: checkpoint(log) == (5501, ""))
    assert hot == [*range(5000), *range(5001, 5501)]


async def test_a_parked_record_holds_only_its_own_key():
    async def handle(record):
        if record.key == b"parked":
            raise Reject

    log = await log_with([Produce("in", b"", "parked")] * 5000 + traffic(100, share=0))
    async with running(log, handle, **SMALL) as consumer:
        await until(lambda: consumer.snapshot().completed == 100)
        assert consumer.snapshot().partitions[0].parked == 1


async def test_a_hundred_dead_keys_fit_in_the_map_and_share_their_reads(monkeypatch):
    read, sizes = MemoryRangeReader.read, []

    def counted(*arguments):
        sizes.append(len((fetched := read(*arguments)).messages))
        return fetched

    monkeypatch.setattr(MemoryRangeReader, "read", counted)
    records = traffic(100_000, dead_keys=100, share=0.7)
    log, service = await log_with(records), Service(records)
    options = {"buffer": Buffer(records=20_000), "retry": QUICKLY}
    async with running(log, service.one, **options):
        await service.healthy_done()
    assert len(stored(log).backlogs) == 100
    async with running(log, service.one, **options):
        await service.recover()
    assert sum(sizes) < 20 * len(records)  # a pass for each key would be 100


async def test_when_nearly_every_key_is_stuck_reading_pauses():
    log = await log_with([Produce("in", b"", f"dead-{n % 2000}") for n in range(50_000)])
    async with running(log, Service([]).one, buffer=Buffer(records=6000)) as consumer:
        await until(lambda: FIRST in getattr(log.group("group").reader, "paused", ()))
        await until(lambda: consumer.snapshot().failures >= 4000)
        assert consumer.snapshot().left_behind == 0
        assert consumer.snapshot().buffered < 8000


async def left_behind(records, **options):
    """A log whose commit has the dead keys' backlogs, and the service that has handled the rest."""
    log, service = await log_with(records), Service(records)
    async with running(log, service.one, **SMALL, **options):
        await service.healthy_done()
    assert stored(log).backlogs
    service.down = False
    return log, service


def assert_nothing_lost(service):
    """Records may have repeated, but each key's last pass is in order and reaches its end."""
    for key, expected in service.expected.items():
        assert set(service.handled[key]) == set(expected)
        assert service.handled[key][-1] == expected[-1]


async def test_a_new_owner_does_not_read_the_finished_records_again(monkeypatch):
    log, service = await left_behind(traffic(30_000))
    poll, delivered = MemoryReader.poll, []

    def counted(*arguments):
        batches = poll(*arguments)
        delivered.extend(len(each.messages) for each in batches)
        return batches

    monkeypatch.setattr(MemoryReader, "poll", counted)
    async with running(log, service.one, **SMALL):
        await service.recover()
    assert sum(delivered) < 1000


async def test_a_reader_that_knows_only_the_java_forms_loses_nothing():
    log, service = await left_behind(traffic(5000))
    offset, metadata = checkpoint(log)
    assert base64.b64decode(metadata)[:1] not in b"laosnJep"
    log.group("group").checkpoints[FIRST] = Checkpoint(offset)
    async with running(log, service.one, **SMALL):
        await until(lambda: checkpoint(log) == (5000, ""))
    assert_nothing_lost(service)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (BY_VALUE, {"key": lambda record: ("renamed", record.key)}),
        (BY_VALUE, {**BY_VALUE, "key": lambda r: r.value + "!" * (r.offset > 4000)}),
        (BY_VALUE, {}),
        ({}, {"ordering": "unordered"}),
        ({"fairness": Fairness(lambda r: r.key[:4])}, {"fairness": Fairness(lambda r: r.key[:3])}),
        ({"fairness": Fairness(lambda r: r.key[:4])}, {}),
    ],
    ids=["other keys", "a key split", "no key=", "unordered", "other tenants", "no fairness="],
)
async def test_options_that_change_while_records_are_left_behind_lose_nothing(before, after):
    log, service = await left_behind(traffic(5000), **before)
    async with running(log, service.one, **SMALL, **after):
        await until(lambda: checkpoint(log) == (5000, ""))
    assert_nothing_lost(service)


@pytest.mark.parametrize(
    ("gap", "key"),
    [
        (1, lambda record: record.value + "!" * (record.offset > 4000)),
        (200, lambda record: ("renamed", record.key)),
        (200, lambda record: record.value + "!" * (record.offset > 4000)),
    ],
    ids=["markers and a key split", "aborted records and other keys", "aborted and a key split"],
)
async def test_transactions_do_not_hide_a_changed_key_function(monkeypatch, gap, key):
    log, service = await left_behind(traffic(5000, dead_keys=1), **BY_VALUE)
    hide(monkeypatch, lambda m: m.offset() // gap % 2 and (gap > 1 or m.key() != b"dead-0"))
    async with running(log, service.one, **SMALL, **BY_VALUE | {"key": key}):
        await until(lambda: checkpoint(log) == (5000, ""))
    assert set(service.handled[b"dead-0"]) == set(service.expected[b"dead-0"])


async def test_a_backlog_that_retention_deleted_whole_repeats_nothing(monkeypatch):
    log, service = await left_behind(traffic(5000), **BY_VALUE)
    hide(monkeypatch, lambda message: True)
    async with running(log, service.one, **SMALL, **BY_VALUE) as consumer:
        await until(lambda: checkpoint(log) == (5000, ""))
        assert consumer.snapshot().removed == service.dead
    assert service.count == service.total - service.dead


async def test_a_key_function_that_changes_its_mind_loses_nothing_and_does_not_loop():
    records, calls = traffic(5000), defaultdict(itertools.count)
    log, service = await log_with(records), Service(records)

    def fickle(record):
        return record.key, next(calls[record.offset]) * (record.offset > 4000)

    async with running(log, service.one, key=fickle, **SMALL):
        await service.healthy_done()
        service.down = False
        await until(lambda: checkpoint(log) == (5000, ""))
    assert all(set(service.handled[key]) == set(own) for key, own in service.expected.items())


async def test_compaction_of_a_custom_keys_backlog_repeats_work_and_loses_none(monkeypatch):
    """The next owner cannot tell this from a deploy that changed the key function."""
    log, service = await left_behind(traffic(5000), **BY_VALUE)
    hide(monkeypatch, lambda message: 1000 <= message.offset() < 3000)
    async with running(log, service.one, **SMALL, **BY_VALUE):
        await until(lambda: checkpoint(log) == (5000, ""))
    for key, offsets in service.expected.items():
        assert {n for n in offsets if not 1000 <= n < 3000} <= set(service.handled[key])


@pytest.mark.parametrize(
    ("options", "first"),
    [({}, 1000), ({}, 0), (BY_VALUE, 0)],
    ids=["kafka keys, compaction", "kafka keys, retention", "custom keys, retention"],
)
async def test_records_deleted_while_left_behind_are_reported(monkeypatch, caplog, options, first):
    log, service = await left_behind(traffic(5000), **options)
    hide(monkeypatch, lambda message: first <= message.offset() < 3000)
    caplog.set_level(logging.WARNING, "pabal.consumer")
    async with running(log, service.one, **SMALL, **options):
        await until(lambda: checkpoint(log) == (5000, ""))
    reported = [line.records for line in caplog.records if "removed" in line.message]
    assert sum(reported) == service.total - service.count > 0
    assert all(own == sorted(set(own)) for own in service.handled.values())


async def test_a_backlog_waits_while_the_decoder_cannot_reach_its_registry(monkeypatch):
    log, service = await left_behind(traffic(5000), **BY_VALUE)
    monkeypatch.setattr("pabal.consumer.catch_up._OUTAGE_WAIT", 0.01)
    calls = itertools.count()

    def decode(raw):
        if 300 < next(calls) < 310:
            raise ConnectionError
        return raw.decode()

    async with running(log, service.one, **SMALL, **BY_VALUE | {"decode": decode}):
        await service.recover()


@pytest.mark.parametrize("error", [ConnectionError(), RetryAfter(0.01)], ids=repr)
@pytest.mark.parametrize(
    "options", [BY_VALUE, {"fairness": Fairness(lambda record: 1)}], ids=["key", "fairness"]
)
async def test_new_records_wait_while_the_decoder_cannot_give_them_keys(
    monkeypatch, options, error
):
    monkeypatch.setattr("pabal.consumer.controller._OUTAGE_WAIT", 0.01)
    records, failures = traffic(3000, share=0), []
    log, service = await log_with(records), Service(records)
    is_down = True

    def decode(raw):
        if is_down and raw == b"key-250":
            failures.append(raw)
            raise error
        return raw.decode()

    options = SMALL | options | {"decode": decode, "dead_letters": "dead"}
    async with running(log, service.one, **options):
        await until(lambda: len(failures) >= 2)
    assert log.records("dead") == []
    async with running(log, service.one, **options):
        await until(lambda: len(failures) >= 4)
        is_down = False
        await service.recover()


async def test_a_log_that_goes_back_keeps_what_was_left_behind_below_that_point():
    records = traffic(5000)
    log, service = await log_with(records), Service(records)
    async with running(log, service.one, **SMALL):
        await service.healthy_done()
        log.group("group").reader.positions[FIRST] = 4000
        log.group("group").reader.wake()
        await until(lambda: service.count > service.total - service.dead)
        service.down = False
        await until(lambda: checkpoint(log) == (5000, ""))
    assert_nothing_lost(service)


async def test_a_second_reader_that_fails_stops_the_consumer(monkeypatch):
    def broken(*_):
        raise LogBroken("gone")

    log, service = await left_behind(traffic(5000))
    before = checkpoint(log)
    monkeypatch.setattr(MemoryRangeReader, "read", broken)
    with pytest.raises(LogBroken, match="gone"):
        async with running(log, service.one, **SMALL) as consumer:
            await until(lambda: consumer._engine and consumer._engine[0].failure)
    assert stored(log) == offset_map.decode(*before)
