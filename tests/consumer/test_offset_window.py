"""Work is held back when the commit could not describe it, and only then."""

import random

import pytest

from pabal.consumer import Produce, RetryAfter, offset_map
from pabal.consumer.lease import Lease
from pabal.consumer.testing import MemoryReader
from pabal.consumer.tracked_record import TrackedRecord
from pabal.consumer.work import PartitionWork
from pabal.log.interface import CommitResult, StoredMessage
from tests.consumer.harness import FIRST, checkpoint, log_with, options_with, running
from tests.support.waiting import until

SLOW = b"slow"
each_distance = pytest.mark.parametrize(
    "start", [1, 100_000, 1_040_000, 50_000_000], ids=["near", "far", "at the change", "as runs"]
)


def behind_a_stuck_record(start, keys):
    """Offset 0 runs for ever, everything up to `start` is done, and `keys` follow."""
    work = PartitionWork(FIRST, Lease(), None, options_with())
    placed = [(0, None), *enumerate(keys, start)]
    messages = [StoredMessage(offset, key, b"", None, 0) for offset, key in placed]
    work.admit(TrackedRecord.from_messages(messages, work, 0), start + len(keys))
    work.queues[None].take(0)
    return work


def run_all_but_the_slow_key(work):
    """Returns that key's first record, which is left running."""
    first = None
    while work.ready or work.should_widen_window(only_if_worthwhile=False):
        while work.ready:
            if (record := work.queues[None].take(0)).key == SLOW:
                first = record
            else:
                work.queues[None].finish(record, False)
        work.widen_window(set())
    return first


def fits(work):
    state = work.offset_map()
    return offset_map.decode(state.base, offset_map.encode(state, work.budget)) == state


def sprinkled(share, count):
    chance = random.Random(5)
    return [SLOW if chance.random() < share else None for _ in range(count)]


@each_distance
@pytest.mark.parametrize("share", [0.2, 0.5])
def test_the_map_always_fits_and_the_work_that_shrinks_it_always_runs(start, share):
    work = behind_a_stuck_record(start, sprinkled(share, 60_000))
    slow = run_all_but_the_slow_key(work)
    assert work.held
    while slow is not None:
        assert fits(work)
        for _ in range(4000):
            work.queues[None].finish(slow, False)
            if (slow := work.queues[None].take(0) if work.ready else None) is None:
                break
        slow = run_all_but_the_slow_key(work) or slow
    assert list(work.pending) == [0]


@each_distance
@pytest.mark.parametrize(
    "keys",
    [[SLOW] * 45_000 + [None], ([SLOW] + [None] * 49) * 2000, sprinkled(0.01, 80_000)],
    ids=["a burst of one key", "every fiftieth", "one in a hundred"],
)
def test_nothing_is_held_back_while_the_map_has_room(start, keys):
    work = behind_a_stuck_record(start, keys)
    run_all_but_the_slow_key(work)
    assert len(work.pending) == 1 + keys.count(SLOW)


@each_distance
def test_a_stuck_record_does_not_limit_how_many_are_in_flight(start):
    work, running = behind_a_stuck_record(start, [None] * 40_000), set()
    while work.held:
        running.update(work.queues[None].take(0) for _ in range(work.ready))
        assert work.widen_window(running)
    assert len(running) + work.ready == 40_000


async def put_off_the_slow(record):
    if record.value == SLOW:
        raise RetryAfter(3600)


async def test_a_partition_that_holds_back_says_so_and_heeds_a_small_limit(monkeypatch, caplog):
    commit = MemoryReader.commit

    def strict(reader, checkpoints):
        too_large = len(checkpoints[FIRST].metadata) > 1000
        return CommitResult.TOO_LARGE if too_large else commit(reader, checkpoints)

    monkeypatch.setattr(MemoryReader, "commit", strict)
    records = [Produce("in", value) for value in [SLOW, *sprinkled(0.5, 30_000)]]
    log = await log_with(records[:10_000])
    async with running(log, put_off_the_slow) as consumer:
        await until(lambda: "shortening offset maps" in caplog.text)
        await until(lambda: checkpoint(log) and checkpoint(log).metadata)
        await log.append(records[10_000:])
        await until(lambda: consumer.snapshot().partitions[0].held_back > 5000)
        await until(lambda: "The offset map is full" in caplog.text)
