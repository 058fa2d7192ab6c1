"""`processes=N`, and pickling a record."""

import json
import os
import pickle
import signal
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import pytest

from pabal.consumer import Batch, ParallelConsumer, Produce, Record, Retry, WorkerDied
from pabal.consumer.testing import MemoryLog, consume
from tests.consumer import process_handlers as handlers
from tests.consumer.harness import QUICKLY, checkpoint, forever, log_with, numbered, running
from tests.consumer.site import Site
from tests.support.waiting import until

SLOW_START = 60


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def pids_in(path):
    return list(map(int, path.read_text().split())) if path.exists() else []


def causes(log):
    return {each.value: dict(each.headers)["pabal.dead.cause"] for each in log.records("dead")}


async def test_a_record_from_kafka_pickles_without_its_partition(kafka, unique_name):
    pickles = []

    async def handle(record):
        if record.offset == 0:
            record.note = "mine"
            pickles.append((pickle.dumps(record), record.timestamp))

    with Site(kafka, unique_name) as site:
        await site.fill([Produce(site.topic, json.dumps("v" * 200), "k", {"h": "1"})] * 2000)
        async with site.consumer(handle, decode=json.loads):
            await until(lambda: pickles)
    [(pickled, timestamp)] = pickles
    copy = pickle.loads(pickle.dumps(pickle.loads(pickled)))
    assert len(pickled) < 1000
    assert isinstance(copy, Record)
    assert (copy.topic, copy.partition, copy.offset, copy.timestamp) == (
        site.topic,
        0,
        0,
        timestamp,
    )
    assert (copy.key, copy.value, copy.headers) == (b"k", "v" * 200, [("h", b"1")])
    assert (copy.attempt, copy.note, copy.draining) == (1, "mine", False)


async def test_keys_stay_in_order_across_processes_and_an_idle_death_costs_no_attempt():
    log, by_key = MemoryLog(), defaultdict(list)

    def pids():
        return {int(dict(each.headers)["pid"]) for each in log.records("out")}

    async def work_until(processes):
        while len(pids()) < processes:
            await log.append(numbered(60, keys=6))
            await until(lambda: consumer.snapshot().completed == len(log.records("in")))

    async with running(log, handlers.echo, processes=2) as consumer:
        await work_until(2)
        os.kill(victim := min(pids()), signal.SIGKILL)
        await until(lambda: not Path(f"/proc/{victim}").exists())
        await work_until(3)
        assert consumer.snapshot().failures == 0
    for each in log.records("out"):
        by_key[each.key].append(each.value)
    for key, values in by_key.items():
        assert values == [each.value for each in log.records("in") if each.key == key]
    assert {dict(each.headers)["was"] for each in log.records("out")} == {None}
    assert os.getpid() not in pids()
    assert not any(map(is_alive, pids()))


async def test_every_kind_of_failure_is_reported_and_the_rest_go_on(caplog):
    records = [Produce("in", each) for each in ("spin", "crash", "exit", "reject", "odd", "fine")]
    options = {"time_limit": 1, "retry": Retry(attempts=1), "dead_letters": "dead"}
    log = await consume(handlers.misbehave, records, processes=2, timeout=SLOW_START, **options)
    assert [each.value for each in log.records("out")] == [b"fine"]
    assert {value: cause.decode().split(": ", 1)[-1] for value, cause in causes(log).items()} == {
        b"spin": "the attempt passed its limit of 1 s",
        b"crash": "the handler's process was killed by signal 9 (Killed)",
        b"exit": "the handler's process exited with status 3",
        b"reject": "no thanks",
        b"odd": "tests.consumer.process_handlers.NeedsTwoArguments: 7: odd",
    }
    assert 'raise NeedsTwoArguments(7, "odd")' in caplog.text


async def test_a_retry_keeps_its_place_in_its_key_and_its_note():
    records = [Produce("in", each, "key") for each in ("crash", "later", "fine")]
    log = await consume(handlers.misbehave, records, processes=1, retry=QUICKLY, timeout=SLOW_START)
    assert [each.value for each in log.records("out")] == [b"crash: None", b"later: noted", b"fine"]


async def test_part_of_a_batch_fails_and_each_topic_has_its_handler():
    options = {"batch": Batch(4), "dead_letters": "dead", "timeout": SLOW_START}
    records = [*numbered(4), Produce("other", "x")]
    log = await consume({"in": handlers.fail_some, "other": len}, records, processes=1, **options)
    assert causes(log) == {b"1": b"odd", b"3": b"odd"}
    assert [each.value for each in log.records("out")] == [b"4"]


@pytest.mark.parametrize(("key", "drain_time", "committed"), [("watch", 30, 1), ("ignore", 0, 0)])
async def test_a_stop_drains_and_then_kills(tmp_path, key, drain_time, committed):
    path = tmp_path / "pids"
    log = await log_with([Produce("in", str(path), key), Produce("in", str(path), "queued")])
    async with running(log, handlers.wait_for_drain, processes=1, drain_time=drain_time):
        await until(lambda: pids_in(path))
    assert (checkpoint(log).offset, len(pids_in(path))) == (committed, 2)
    await until(lambda: not any(map(is_alive, pids_in(path))))


@pytest.mark.parametrize(("key", "survives"), [("see through", True), ("ignore", False)])
async def test_a_lost_partition_kills_its_attempt_unless_it_sees_through(tmp_path, key, survives):
    path = tmp_path / "pids"
    log = await log_with([Produce("in", str(path), key)])
    async with running(log, handlers.wait_for_drain, processes=1):
        await until(lambda: pids_in(path))
        await log.group("group").rebalance(lost=True)
        await until(lambda: len(pids_in(path)) == 4)
        assert is_alive(pids_in(path)[0]) is survives
        assert (tmp_path / "pids.done").exists() is survives


async def test_workers_end_when_the_consumer_is_killed(tmp_path):
    path = tmp_path / "pids"
    script = f"""
import asyncio
from pabal.consumer import Produce, testing
from tests.consumer.process_handlers import wait_for_drain
records = [Produce("in", {str(path)!r}, "ignore")]
asyncio.run(testing.consume(wait_for_drain, records, processes=1, timeout=60))
"""
    with subprocess.Popen([sys.executable, "-c", script]) as consumer:
        try:
            await until(lambda: pids_in(path))
        finally:
            consumer.kill()
    await until(lambda: not any(map(is_alive, pids_in(path))))


async def test_workers_that_cannot_start_stop_the_consumer():
    with pytest.raises(WorkerDied, match="exited with status 1 while starting"):
        await consume(handlers.Unloadable(), numbered(1), processes=1, timeout=SLOW_START)


@pytest.mark.parametrize(
    ("handler", "processes", "complaint"),
    [(lambda _: None, 1, "picklable"), (forever, 1, "is async"), (print, 0, "processes must be")],
)
def test_a_mistake_is_refused_at_once(handler, processes, complaint):
    with pytest.raises((TypeError, ValueError), match=complaint):
        ParallelConsumer(MemoryLog().group("group"), ["in"], handler, processes=processes)
