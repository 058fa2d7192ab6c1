"""Every way out of a handler has an outcome."""

import asyncio
import json
import logging
import threading
from contextlib import suppress

import pytest
from confluent_kafka.serialization import Deserializer

from pabal.consumer import (
    Brake,
    BrakeTripped,
    ParallelConsumer,
    Produce,
    Reject,
    Retry,
    RetryAfter,
    dead_letter,
)
from pabal.consumer.testing import MemoryLog, consume
from pabal.log import LogBroken, LogUnavailable, RecordRefused
from tests.consumer.harness import (
    FIRST,
    QUICKLY,
    THRICE,
    Seen,
    checkpoint,
    forever,
    log_with,
    numbered,
    running,
)
from tests.support.waiting import until


def causes(log):
    return [dict(each.headers)["pabal.dead.cause"].decode() for each in log.records("dead")]


def raising(error):
    async def handle(record):
        raise error

    return handle


@pytest.mark.parametrize("threaded", [False, True])
@pytest.mark.parametrize("kind", [ValueError, asyncio.CancelledError, StopIteration, GeneratorExit])
async def test_any_exception_is_a_failed_attempt(kind, threaded):
    attempts = []

    def plain(record):
        attempts.append(record.attempt)
        raise kind

    async def awaiting(record):
        plain(record)

    handler = plain if threaded else awaiting
    log = await consume(handler, numbered(1), retry=THRICE, dead_letters="dead")
    assert (attempts, len(causes(log))) == ([1, 2, 3], 1)


@pytest.mark.parametrize("chance", [0, 0.5, 1])
def test_delays_grow_between_their_bounds(chance):
    delays = [Retry(None, 0.1, 1).delay(attempt, chance) for attempt in (1, 2, 3, 4, 5, 5000)]
    assert delays == sorted(delays)
    assert 0.1 <= delays[0] <= 0.125
    assert 0.75 <= delays[-1] <= 1


async def test_retry_after_counts_as_an_attempt_but_not_as_a_failure(caplog):
    log = await consume(raising(RetryAfter(0.01)), numbered(1), retry=THRICE, dead_letters="dead")
    assert dict(log.records("dead")[0].headers)["pabal.dead.attempts"] == b"3"
    assert "An attempt failed" not in caplog.text


async def test_failures_are_logged_sparingly(caplog):
    async with running(await log_with(numbered(500)), raising(OSError())) as consumer:
        await until(lambda: consumer.snapshot().failures >= 500)
    assert 1 <= caplog.text.count("An attempt failed (in[0]@") <= 20


@pytest.mark.parametrize("error", [Reject("no"), OSError()])
async def test_with_no_dead_letters_a_record_given_up_is_parked_not_skipped(error, caplog):
    log, handled = await log_with(numbered(4, keys=2)), []

    async def handle(record):
        if record.offset == 0:
            raise error
        handled.append(record.offset)

    async with running(log, handle, retry=THRICE) as consumer:
        await until(lambda: any(each.parked for each in consumer.snapshot().partitions))
        await until(lambda: handled == [1, 3])
    assert logging.ERROR in [line.levelno for line in caplog.records]
    async with running(log, again := Seen()):
        await until(lambda: again == [0, 2])


async def test_a_hung_attempt_is_cancelled_at_the_time_limit():
    async def handle(record):
        if record.offset == 0 or record.attempt == 1:
            await forever()

    log = await consume(handle, numbered(3), time_limit=0.03, retry=THRICE, dead_letters="dead")
    (cause,) = causes(log)
    assert "TimeLimitExceeded" in cause


async def test_a_swallowed_cancellation_does_not_reach_the_next_record():
    pending = []

    async def handle(record):
        pending.append(asyncio.current_task().cancelling())
        with suppress(asyncio.CancelledError):
            await forever()

    await consume(handle, numbered(2), time_limit=0.02, concurrency=1)
    assert pending == [0, 0]


async def test_with_no_time_limit_a_stuck_record_is_reported(caplog):
    async with running(await log_with(numbered(3)), Seen(stuck={1}), stuck_after=0.02):
        await until(lambda: "A record is stuck (in[0]@" in caplog.text)
    assert {line.offset for line in caplog.records if "is stuck" in line.msg} == {1}


async def test_a_thread_past_its_time_limit_is_not_overtaken_even_after_a_rebalance(caplog):
    log, release, events = await log_with(numbered(2, keys=1)), threading.Event(), []

    def handle(record):
        events.append(("start", record.offset))
        release.wait(30)
        events.append(("end", record.offset))

    async with running(log, handle, time_limit=0.02) as consumer:
        await until(lambda: events and "A record is stuck (in[0]@" in caplog.text)
        await log.group("group").rebalance(lost=True)
        await until(lambda: consumer.snapshot().buffered == 2)
        release.set()
        await until(lambda: consumer.snapshot().completed == 2)
    assert events == [(step, offset) for offset in (0, 0, 1) for step in ("start", "end")]


async def test_a_hung_thread_does_not_hold_up_a_stop():
    log, release = await log_with(numbered(2)), threading.Event()
    async with running(log, lambda record: record.offset or release.wait(60)) as consumer:
        await until(lambda: consumer.snapshot().completed == 1)
    release.set()
    assert checkpoint(log) == (0, "bAACAgA=")


async def test_a_lambda_around_an_async_function_is_awaited():
    seen = Seen()
    await consume(lambda record: seen(record), numbered(1))
    assert seen == [0]


@pytest.mark.parametrize("options", [{}, {"key": lambda record: record.value}])
async def test_an_undecodable_record_goes_to_the_dead_letters_at_once(options):
    records = [Produce("in", b"{", "key"), Produce("in", b"1", "key"), Produce("in", None, "key")]
    values = []

    async def handle(record):
        values.append(record.value)

    log = await consume(handle, records, decode=json.loads, dead_letters="dead", **options)
    (letter,) = log.records("dead")
    assert (letter.value, dict(letter.headers)["pabal.dead.attempts"]) == (b"{", b"1")
    assert set(values) == {1, None}


async def test_each_attempt_decodes_afresh_and_a_deserializer_gets_its_context():
    class WithTopic(Deserializer):
        def __call__(self, value, ctx=None):
            return [ctx.topic, ctx.field]

    taken = []

    async def handle(record):
        taken.append(record.value.pop())
        if record.attempt == 1:
            raise OSError

    await consume(handle, numbered(1), decode=WithTopic(), retry=QUICKLY)
    assert taken == ["value", "value"]


async def test_a_handler_can_write_the_same_dead_letter_as_the_engine():
    async def handle(record):
        return dead_letter(record, "dead", "why")

    records = [
        Produce("in", b"[1]", "key", [("a", b"1"), ("a", None), ("pabal.dead.cause", "old")])
    ]
    options = {"decode": json.loads, "dead_letters": "dead"}
    letters = []
    for handler in (handle, raising(Reject("why"))):
        (letter,) = (await consume(handler, records, **options)).records("dead")
        letters.append((letter.key, letter.value, letter.headers[:6]))
    origin = {"cause": b"why", "topic": b"in", "partition": b"0", "offset": b"0"}
    headers = [("a", b"1"), ("a", None), *((f"pabal.dead.{n}", v) for n, v in origin.items())]
    assert letters == [(b"key", b"[1]", headers)] * 2


async def test_the_brake_stops_a_consumer_that_rejects_everything():
    log = await log_with(numbered(1000))
    with pytest.raises(BrakeTripped, match="bad deploy"):
        async with running(log, raising(Reject("bad deploy")), dead_letters="dead") as consumer:
            await until(lambda: consumer.snapshot().failures and not consumer.snapshot().running)
    assert len(causes(log)) == checkpoint(log).offset == 100


async def test_the_brake_ignores_a_minority_even_if_it_dies_last():
    async def handle(record):
        if record.offset % 4 == 0:
            raise OSError

    log = await consume(handle, numbered(400), retry=THRICE, dead_letters="dead", brake=Brake(10))
    assert len(causes(log)) == 100


async def test_the_brake_can_be_switched_off():
    log = await consume(raising(Reject()), numbered(300), dead_letters="dead", brake=None)
    assert len(causes(log)) == 300


@pytest.mark.parametrize(
    ("result", "stored"),
    [(Produce("out", "a"), 1), ([Produce("out", "a"), Produce("out", "b")], 2), ([], 0), (7, 0)],
)
async def test_what_a_handler_returns_is_appended(result, stored):
    log = await consume(lambda record: result, numbered(1))
    assert [each.value for each in log.records("out")] == [b"a", b"b"][:stored]


async def test_a_produce_that_would_be_overlooked_fails_the_attempt():
    nested = [[Produce("out", "a")]]
    log = await consume(lambda record: nested, numbered(1), retry=THRICE, dead_letters="dead")
    assert "flat list" in causes(log)[0]


class TroubledLog(MemoryLog):
    trouble = None
    refusals = 0

    async def append(self, records):
        if self.trouble:
            self.refusals += 1
            raise self.trouble
        await super().append(records)


async def troubled(trouble):
    log = TroubledLog()
    await log.append(numbered(1))
    log.trouble = trouble
    return log


async def test_an_outage_of_the_log_delays_a_record_without_running_it_again():
    log, seen = await troubled(LogUnavailable()), Seen()

    async def handle(record):
        await seen(record)
        return Produce("out", b"")

    async with running(log, handle, time_limit=0.05) as consumer:
        await until(lambda: log.refusals >= 2)
        assert consumer.snapshot().completed == 0
        log.trouble = None
        await until(lambda: consumer.snapshot().completed)
    assert (seen, len(log.records("out"))) == ([0], 1)


async def test_a_refused_dead_letter_parks_its_record():
    log = await troubled(RecordRefused())
    async with running(log, raising(Reject()), dead_letters="dead") as consumer:
        await until(lambda: any(each.parked for each in consumer.snapshot().partitions))
    assert checkpoint(log) == (0, "")


@pytest.mark.parametrize("error", [LogBroken(), ExceptionGroup("tasks", [OSError(), LogBroken()])])
async def test_a_broken_log_that_a_handler_meets_stops_the_consumer(error):
    log = await log_with(numbered(1))
    with pytest.raises(LogBroken):
        async with running(log, raising(error), retry=THRICE, dead_letters="dead") as consumer:
            await until(lambda: checkpoint(log) and not consumer.snapshot().running)
    assert (checkpoint(log), log.records("dead")) == ((0, ""), [])


async def test_a_note_is_kept_from_one_attempt_to_the_next_of_its_own_record():
    notes = []

    async def handle(record):
        notes.append(record.note)
        record.note = record.offset, record.attempt
        if record.attempt < 3:
            raise RetryAfter(0)

    await consume(handle, numbered(2, keys=1), decode=json.loads)
    assert notes == [None, (0, 1), (0, 2), None, (1, 1), (1, 2)]


async def test_a_broken_log_stops_the_consumer():
    log = await troubled(LogBroken())
    with pytest.raises(LogBroken):
        async with running(log, lambda record: Produce("out", b"")):
            await until(lambda: log.refusals)
    assert checkpoint(log) == (0, "")


@pytest.mark.parametrize("on_threads", [False, True])
async def test_system_exit_stops_the_consumer_and_leaves_its_record_unfinished(on_threads):
    def leave(record):
        if record.offset == 2:
            raise SystemExit(3)

    async def handle(record):
        leave(record)

    log = await log_with(numbered(5, keys=1))
    with pytest.raises(SystemExit, match="3"):
        await ParallelConsumer(log.group("group"), ["in"], leave if on_threads else handle).run()
    assert log.group("group").checkpoints[FIRST].offset == 2
