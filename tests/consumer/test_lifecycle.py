"""Making, running, stopping and watching a consumer."""

import asyncio
import signal
import subprocess
import sys
import threading

import pytest
from opentelemetry import trace
from prometheus_client import CollectorRegistry

from pabal.consumer import Batch, ParallelConsumer, Produce, Retry, testing
from pabal.consumer.metrics import ConsumerCollector
from pabal.consumer.testing import MemoryLog, MemoryReader, consume
from pabal.consumer.tracing import trace_headers, traced
from pabal.consumer.work import PartitionWork
from pabal.consumer.work_queue import WorkQueue
from tests.consumer.harness import Seen, checkpoint, log_with, numbered, running
from tests.support.waiting import until

SCRIPT = """
import asyncio, os, sys
from pabal.consumer import ParallelConsumer, Produce
from pabal.consumer.testing import MemoryLog

async def handle(record):
    os.kill(os.getpid(), int(sys.argv[1]))
    await asyncio.sleep(0.05)

log = MemoryLog()
asyncio.run(log.append([Produce("in", b"")]))
ParallelConsumer(log.group("group"), ["in"], handle).run_sync()
print(*(offset for offset, _ in log.group("group").checkpoints.values()))
"""


def python(*arguments):
    return subprocess.check_output([sys.executable, "-c", *arguments], text=True, timeout=60)


def test_importing_the_consumer_loads_no_library_but_the_kafka_client():
    loaded = python(
        "import sys; before = set(sys.modules); import pabal.consumer;"
        "print(*{n.partition('.')[0] for n in set(sys.modules) - before} - sys.stdlib_module_names)"
    )
    main_module = "__mp_main__"  # The standard multiprocessing gives __main__ this second name.
    assert set(loaded.split()) - {main_module} == {"pabal", "confluent_kafka"}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_script_drains_and_commits_on_a_signal(number):
    assert python(SCRIPT, str(number.value)) == "1\n"


async def test_a_stop_before_run_is_not_lost():
    log = await log_with(numbered(1))
    consumer = ParallelConsumer(log.group("group"), ["in"], seen := Seen())
    consumer.stop()
    await consumer.run()
    assert seen == []
    with pytest.raises(RuntimeError, match="already run"):
        await consumer.run()


@pytest.mark.parametrize("how", ["stop", "thread", "cancel"])
async def test_stopping_lets_running_handlers_finish_and_starts_no_more(how):
    log, release, seen = await log_with(numbered(10)), asyncio.Event(), Seen()

    async def handle(record):
        await seen(record)
        await release.wait()

    consumer = ParallelConsumer(log.group("group"), ["in"], handle, concurrency=3)
    run = asyncio.create_task(consumer.run())
    await until(lambda: len(seen) == 3)
    stopper = threading.Thread(target=consumer.stop)
    {"stop": consumer.stop, "thread": stopper.start, "cancel": run.cancel}[how]()
    await until(lambda: not consumer.snapshot().running)
    release.set()
    await asyncio.wait([run])
    assert (run.cancelled(), len(seen), checkpoint(log)) == (how == "cancel", 3, (3, ""))


async def test_a_stop_from_a_handler_starts_no_further_record():
    log, seen = await log_with(numbered(100)), Seen()

    async def handle(record):
        await seen(record)
        consumer.stop()

    consumer = ParallelConsumer(log.group("group"), ["in"], handle)
    await consumer.run()
    assert (seen, checkpoint(log)) == ([0], (1, ""))


async def test_a_second_cancellation_cuts_the_drain_short_and_still_commits():
    log, seen = await log_with(numbered(2)), Seen(stuck={1})
    consumer = ParallelConsumer(log.group("group"), ["in"], seen, drain_time=3600)
    run = asyncio.create_task(consumer.run())
    await until(lambda: len(seen) == 2)
    run.cancel()
    await until(lambda: not consumer.snapshot().running)
    run.cancel()
    await asyncio.wait([run])
    assert checkpoint(log) == (1, "")
    assert asyncio.all_tasks() == {asyncio.current_task()}


async def test_a_close_that_hangs_is_abandoned(monkeypatch):
    release = threading.Event()
    monkeypatch.setattr(MemoryReader, "close", lambda reader: release.wait(600))
    monkeypatch.setattr("pabal.consumer.poller._LAST_COMMIT_TIME", 0)
    monkeypatch.setattr("pabal.consumer.poller._CLOSE_TIME", 0.05)
    log = await consume(Seen(), numbered(1))
    await until(lambda: [*log.group("test").checkpoints.values()] == [(1, "")])
    release.set()


@pytest.mark.parametrize(
    ("part", "method"),
    [
        (MemoryReader, "__init__"),
        (MemoryReader, "_read"),
        (MemoryReader, "start_commit"),
        (PartitionWork, "admit"),
        (WorkQueue, "take"),
        (WorkQueue, "finish"),
    ],
)
async def test_run_raises_when_a_part_of_it_dies(monkeypatch, part, method):
    monkeypatch.setattr(part, method, lambda *given: 1 / 0)
    log = await log_with(numbered(1))
    with pytest.raises(ZeroDivisionError):
        await ParallelConsumer(log.group("group"), ["in"], Seen(), drain_time=0).run()


def generator(record):
    yield record


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"topics": "in"}, "topics"),
        ({"handler": generator}, "generator"),
        ({"handler": None}, "handler"),
        ({"ordering": "keys"}, "ordering"),
        ({"ordering": "unordered", "key": len}, "key="),
        ({"key": Seen()}, "async"),
        ({"concurrency": 0}, "concurrency"),
        ({"topic_concurrency": {"in": 0}}, "topic_concurrency"),
        ({"topic_concurrency": {"in": None}}, "topic_concurrency"),
        ({"topic_concurrency": {"inn": 1}}, "inn"),
        ({"source": {"bootstrap.servers": "127.0.0.1:1", "group.idd": "group"}}, "group.idd"),
        ({"time_limit": -1}, "time_limit"),
        ({"rate": 0}, "rate"),
        ({"retry": 3}, "retry"),
        ({"dead_letters": "in"}, "dead_letters"),
        ({"source": {"bootstrap.servers": "127.0.0.1:1"}}, "group.id"),
        ({"source": {"group.id": "group"}}, "bootstrap.servers"),
    ],
)
def test_a_bad_option_is_named(options, complaint):
    sound = {"source": MemoryLog().group("group"), "topics": ["in"], "handler": Seen()}
    with pytest.raises((ValueError, TypeError), match=complaint):
        ParallelConsumer(**sound | options)


@pytest.mark.parametrize("make", [lambda: Retry(attempts=0), lambda: Batch(size=0)])
def test_a_count_of_zero_is_refused(make):
    with pytest.raises(ValueError, match="at least 1"):
        make()


async def test_metrics_name_the_blocking_offset_and_the_true_lag():
    async with running(await log_with(numbered(10, keys=5)), Seen(stuck={2})) as consumer:
        registry = CollectorRegistry()
        registry.register(ConsumerCollector(consumer))
        where = {"group": "group", "topic": "in", "partition": "0"}

        def sample(name, labels=where):
            return registry.get_sample_value(f"pabal_consumer_{name}", labels)

        await until(lambda: sample("completed_total", {"group": "group"}) == 8 and sample("lag"))
        names = "lag", "in_flight", "blocking_offset", "deepest_key_depth"
        assert [sample(name) for name in names] == [2, 1, 2, 2]
        assert sample("blocking_age_seconds") > 0


@pytest.mark.parametrize("threaded", [False, True])
async def test_a_traced_handler_continues_the_trace_in_the_headers(threaded):
    trace_id = "0af7651916cd43dd8448eb211c80319c"
    headers = {"traceparent": f"00-{trace_id}-b7ad6b7169203331-01", "baggage": "tenant=7"}

    def plain(record):
        return Produce("out", b"", headers=trace_headers())

    async def awaiting(record):
        return plain(record)

    records = [Produce("in", b"", "key", headers), Produce("in", b"", "key")]
    handler = traced(plain if threaded else awaiting, trace.NoOpTracerProvider())
    continued, untraced = (await consume(handler, records)).records("out")
    assert trace_id.encode() in dict(continued.headers)["traceparent"]
    assert (dict(continued.headers)["baggage"], untraced.headers) == (b"tenant=7", None)


async def test_a_record_can_be_made_by_hand():
    record = testing.record({"n": 1}, key="k", headers={"h": "v"}, offset=5, attempt=2)
    await record.wait_owned()
    assert (record.value, record.key, record.headers) == ({"n": 1}, b"k", [("h", b"v")])
    assert (record.topic, record.partition, record.offset, record.attempt) == ("test", 0, 5, 2)


async def test_a_slow_routine_commit_does_not_land_on_top_of_the_last(monkeypatch):
    log, slow, go_on = await log_with(numbered(2)), [], asyncio.Event()
    start_commit, poll = MemoryReader.start_commit, MemoryReader.poll

    def land(reader):
        while slow:
            start_commit(reader, slow.pop())

    def poll_and_land_once_stopping(reader, *limits):
        if reader._listener._finishing:
            land(reader)
        return poll(reader, *limits)

    async def handle(record):
        if record.offset:
            await go_on.wait()

    monkeypatch.setattr(MemoryReader, "start_commit", lambda reader, points: slow.append(points))
    monkeypatch.setattr(MemoryReader, "poll", poll_and_land_once_stopping)
    monkeypatch.setattr(MemoryReader, "close", land)
    async with running(log, handle, drain_time=60):
        await until(lambda: slow)
        go_on.set()
    assert checkpoint(log).offset == 2
