"""Rebalances, commits and frozen processes, against a reader that misbehaves on cue."""

import asyncio
import threading
import time

import pytest

from pabal.consumer import Buffer, RetryAfter, offset_map
from pabal.consumer.lease import Lease
from pabal.consumer.testing import MemoryReader
from pabal.log.interface import Checkpoint, CommitResult, Fetched
from tests.consumer.harness import FIRST, Seen, checkpoint, forever, log_with, numbered, running
from tests.support.waiting import until

REBALANCING = CommitResult.REBALANCING


async def test_a_revoke_drains_and_commits_so_that_nothing_repeats():
    log, release, events = await log_with(numbered(6, keys=2)), asyncio.Event(), []

    async def handle(record):
        events.append(record.offset)
        await release.wait()
        await record.wait_owned()

    async with running(log, handle, drain_time=30) as consumer:
        await until(lambda: len(events) == 2)
        (work,) = consumer._engine[0].scheduler.works.values()
        rebalance = asyncio.create_task(log.group("group").rebalance())
        await until(lambda: not work.open)
        release.set()
        await rebalance
        assert checkpoint(log).offset >= 2
        await until(lambda: consumer.snapshot().completed == 6)
    assert sorted(events) == list(range(6))


@pytest.mark.parametrize("lost", [False, True])
async def test_nothing_of_an_old_assignment_is_left_after_many_rebalances(lost):
    log, release, started = await log_with(numbered(300)), asyncio.Event(), []

    async def handle(record):
        started.append(record)
        await release.wait()

    options = {"concurrency": 3, "buffer": Buffer(records=20), "topic_concurrency": 3}
    async with running(log, handle, **options) as consumer:
        for round_ in range(1, 11):
            await until(lambda expected=3 * round_: len(started) == expected)
            await log.group("group").rebalance(lost=lost)
        assert not any(record.owned for record in started[:30])
        release.set()
        await until(lambda: consumer.snapshot().completed == 300)
        assert (consumer.snapshot().buffered, consumer.snapshot().in_flight) == (0, 0)
    assert checkpoint(log) == (300, "")


async def test_a_late_result_is_ignored_and_a_lost_partition_is_not_committed():
    log, seen = await log_with(numbered(1)), Seen(stuck={0})

    async def handle(record):
        try:
            await seen(record)
        except asyncio.CancelledError:
            return

    async with running(log, handle) as consumer:
        await until(lambda: seen)
        await log.group("group").rebalance(lost=True)
        await until(lambda: seen == [0, 0])
        assert consumer.snapshot().completed == 0
    assert checkpoint(log) == (0, "")


@pytest.mark.parametrize("how", ["stop", "revoke"])
async def test_a_waiting_handler_can_see_the_drain_and_leave_its_record_to_the_next_owner(how):
    log, at_start = await log_with(numbered(1)), []

    async def handle(record):
        at_start.append(record.draining)
        await until(lambda: record.draining)
        raise RetryAfter(0)

    async with running(log, handle, drain_time=3600) as consumer:
        await until(lambda: at_start)
        if how == "revoke":
            await log.group("group").rebalance()
            await until(lambda: len(at_start) == 2)
    assert (set(at_start), checkpoint(log), consumer.snapshot().failures) == ({False}, (0, ""), 0)


async def test_a_revoke_does_not_wait_for_a_blocked_event_loop(monkeypatch):
    monkeypatch.setattr("pabal.consumer.poller._LOOP_GRACE", 0.05)
    log = await log_with(numbered(1))
    async with running(log, seen := Seen(stuck={0})):
        await until(lambda: seen)
        assert log.group("group").reader.rebalance(lost=False).wait(30)
        await until(lambda: seen == [0, 0])


@pytest.mark.parametrize("refusal", [REBALANCING, CommitResult.FAILED])
async def test_a_refused_commit_is_made_again(monkeypatch, refusal):
    refusals, commit = [refusal] * 2, MemoryReader.commit
    monkeypatch.setattr(
        MemoryReader, "commit", lambda *given: refusals.pop() if refusals else commit(*given)
    )
    log = await log_with(numbered(5))
    async with running(log, Seen()):
        await until(lambda: checkpoint(log) == (5, ""))


async def test_what_finishes_while_a_commit_is_under_way_is_committed_next(monkeypatch):
    sent, release = [], asyncio.Event()
    monkeypatch.setattr(MemoryReader, "start_commit", lambda reader, points: sent.append(points))
    log = await log_with(numbered(200))

    async def handle(record):
        await release.wait()

    async with running(log, handle) as consumer:
        await until(lambda: sent)
        release.set()
        (work,) = consumer._engine[0].scheduler.works.values()
        await until(lambda: work.published.base == 200)
        assert sent == [{FIRST: (0, "")}]
        reader = log.group("group").reader
        reader._events.append(lambda: reader._listener.committed(CommitResult.STORED))
        reader.wake()
        await until(lambda: sent[1:] == [{FIRST: (200, "")}])


@pytest.mark.parametrize(
    ("metadata", "expected", "unreadable"),
    [
        ("", [1, 2, 3, 4, 5], 0),
        ("bgAA", [1, 2, 3, 4, 5], 0),
        ("bAAFEgA=", [1, 3, 4], 0),
        ("AQAAAYvP5WgA", [1, 2, 3, 4, 5], 1),
        (offset_map.encode(offset_map.OffsetMap(1, ((2, 7),))), [1, 2, 3, 4, 5], 1),
    ],
    ids=["no metadata", "empty map", "map", "Kafka Streams", "past the end"],
)
async def test_a_consumer_starts_from_what_can_be_believed(metadata, expected, unreadable):
    log = await log_with(numbered(6))
    log.group("group").checkpoints[FIRST] = Checkpoint(1, metadata)
    async with running(log, seen := Seen()) as consumer:
        await until(lambda: checkpoint(log) == (6, ""))
    assert (seen, consumer.snapshot().unreadable_maps) == (expected, unreadable)


@pytest.mark.parametrize(("length", "expected"), [(5, [0, 2, 3]), (4, [0, 1, 2, 3])])
async def test_while_the_leader_is_away_a_map_is_kept_and_checked_later(
    monkeypatch, length, expected
):
    monkeypatch.setattr(
        MemoryReader, "end_offset", lambda reader, partition, fresh: None if fresh else length
    )
    log = await log_with(numbered(length))
    log.group("group").checkpoints[FIRST] = Checkpoint(0, "bAAFEgA=")
    async with running(log, seen := Seen()):
        await until(lambda: checkpoint(log) == (length, ""))
    assert seen == expected


async def test_pending_offsets_that_were_compacted_away_do_not_hold_the_commit(monkeypatch):
    read = MemoryReader._read

    def compacted(reader, partition, limit):
        fetched = read(reader, partition, 1)
        kept = [each for each in fetched.messages if each.offset() not in (0, 2, 5)]
        return Fetched(partition, kept, fetched.position)

    monkeypatch.setattr(MemoryReader, "_read", compacted)
    log = await log_with(numbered(6))
    log.group("group").checkpoints[FIRST] = Checkpoint(0, "bAAFEgA=")
    async with running(log, seen := Seen()):
        await until(lambda: checkpoint(log) == (6, ""))
    assert seen == [3]


async def test_when_the_log_goes_back_unfinished_records_below_that_point_are_kept():
    log, seen = await log_with(numbered(6)), Seen(stuck={1})
    async with running(log, seen) as consumer:
        await until(lambda: consumer.snapshot().completed == 5)
        reader = log.group("group").reader
        reader._events.append(lambda: reader.positions.update({FIRST: 4}))
        reader.wake()
        await until(lambda: consumer.snapshot().completed == 7)
    assert seen[6:] == [1, 4, 5]
    assert offset_map.decode(*checkpoint(log)) == offset_map.OffsetMap(1, ((2, 6),))


async def test_one_thread_makes_every_call_on_the_reader_and_pauses_rarely(monkeypatch):
    calls = []

    def spy(name, method):
        def noted(*arguments, **named):
            calls.append((name, threading.current_thread()))
            return method(*arguments, **named)

        monkeypatch.setattr(MemoryReader, name, noted)

    for name in ("poll", "pause", "resume", "end_offset", "commit", "close"):
        spy(name, getattr(MemoryReader, name))
    log = await log_with(numbered(1000))
    async with running(log, Seen(), ["in", "idle"], buffer=Buffer(200), rate=5000) as consumer:
        consumer.pause()
        await until(lambda: "pause" in dict(calls))
        consumer.resume()
        await until(lambda: consumer.snapshot().completed == 1000)
    assert [thread.name for thread in {thread for _, thread in calls}] == ["pabal-poller"]
    assert sum(name == "pause" for name, _ in calls) <= 1000 / 100


def test_after_a_gap_only_a_commit_sent_since_renews_the_lease():
    lease = Lease()
    lease.begin(2, now=0)
    lease.renew(1)
    for now in (60, 60.1):
        lease.renew(now)
    lease.confirm(sent_at=1, now=60.2)
    assert lease.valid_until == 3
    lease.confirm(sent_at=60.1, now=120)  # frozen again before the answer was read
    assert lease.valid_until == 3
    lease.confirm(sent_at=120, now=120.5)
    assert lease.valid_until == 122.5


@pytest.mark.parametrize("still_ours", [True, False])
async def test_after_a_freeze_nothing_starts_until_the_broker_confirms(monkeypatch, still_ours):
    monkeypatch.setattr(MemoryReader, "lease", 0.1)
    log, seen, fate = await log_with(numbered(1)), Seen(), []
    thawed, asked, commit = threading.Event(), [], MemoryReader.commit

    async def handle(record):
        await seen(record)
        if not fate:
            fate.append("waiting")
            await until(thawed.is_set)
            await record.wait_owned()
            fate.append("owned")

    def freeze():
        time.sleep(0.15)
        monkeypatch.setattr(MemoryReader, "commit", lambda *_: asked.append(1) or REBALANCING)
        thawed.set()

    async with running(log, handle) as consumer:
        await until(lambda: seen)
        log.group("group").reader._events.append(freeze)
        await until(thawed.is_set)
        await log.append(numbered(3)[1:])
        await until(lambda: len(asked) >= 2 and consumer.snapshot().buffered == 3)
        assert (seen, fate) == ([0], ["waiting"])
        if not still_ours:
            await log.group("group").rebalance(lost=True)
        monkeypatch.setattr(MemoryReader, "commit", commit)
        await until(lambda: consumer.snapshot().completed == 3)
    assert fate == (["waiting", "owned"] if still_ours else ["waiting"])


async def test_a_group_that_never_answers_ends_ownership(monkeypatch):
    monkeypatch.setattr(MemoryReader, "lease", 0.1)
    log, records = await log_with(numbered(1)), []

    async def handle(record):
        records.append(record)
        if record.offset == 0:
            await forever()

    async with running(log, handle):
        # Silent any sooner, and a stall could end the lease before the record starts.
        await until(lambda: records and records[0].owned)
        monkeypatch.setattr(MemoryReader, "start_commit", lambda reader, checkpoints: None)
        await log.append(numbered(2)[1:])  # something to commit
        await until(lambda: not records[0].owned)


async def test_an_attempt_that_is_seen_through_outlives_its_partition_and_keeps_its_key():
    log, release, steps = await log_with(numbered(1)), asyncio.Event(), []

    async def handle(record):
        steps.append("began")
        record.see_through()
        await release.wait()
        steps.append("ended")

    async with running(log, handle) as consumer:
        await until(lambda: steps)
        await log.group("group").rebalance(lost=True)
        await until(lambda: consumer.snapshot().buffered == 1)
        release.set()
        await until(lambda: checkpoint(log) == (1, ""))
        assert consumer.snapshot().completed == 1
    assert steps == ["began", "ended", "began", "ended"]


async def test_seeing_through_ends_with_the_attempt():
    log, attempts = await log_with(numbered(1)), []

    async def handle(record):
        attempts.append(record.attempt)
        if len(attempts) == 1:
            record.see_through()
            raise RetryAfter(0)
        await asyncio.Event().wait()

    async with running(log, handle):
        await until(lambda: attempts == [1, 2])
        await log.group("group").rebalance(lost=True)
        await until(lambda: attempts == [1, 2, 1])
