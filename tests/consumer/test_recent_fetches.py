"""Finished records that are kept to be freed together take little memory, and not for long."""

import gc

import pytest

from pabal.consumer import Buffer
from pabal.consumer.lease import Lease
from pabal.consumer.tracked_record import TrackedRecord
from pabal.consumer.work import PartitionWork
from pabal.log.interface import StoredMessage
from tests.consumer.harness import FIRST, options_with


def admit(work, count, value=b""):
    start = work.position or 0
    messages = [StoredMessage(n, None, value, None, 0) for n in range(start, start + count)]
    work.admit(TrackedRecord.from_messages(messages, work, 0), start + count)


def finish_ready(work):
    queue = work.queues[None]
    while work.ready:
        queue.finish(queue.take(0), False)


def finished_in_memory(work):
    alive = sum(
        type(each) is TrackedRecord and each.assignment is work for each in gc.get_objects()
    )
    return alive - len(work.pending)


def test_a_fetch_is_freed_as_a_whole_at_the_next_tick():
    work = PartitionWork(FIRST, Lease(), None, options_with())
    admit(work, 2)
    queue = work.queues[None]
    running = [queue.take(0), queue.take(0)]
    admit(work, 100)
    finish_ready(work)
    assert finished_in_memory(work) == 100
    work.tidy()
    assert finished_in_memory(work) == 0
    assert work.running == len(running)


def test_records_that_run_one_at_a_time_are_freed_as_they_finish():
    work = PartitionWork(FIRST, Lease(), None, options_with())
    admit(work, 100)
    finish_ready(work)
    assert finished_in_memory(work) == 0


@pytest.mark.parametrize("size", [100_000, 1_000_000])
def test_large_finished_records_do_not_pile_up_beside_many_running_ones(size):
    work = PartitionWork(FIRST, Lease(), None, options_with())
    admit(work, 5000)
    for _ in range(5000):
        work.queues[None].take(0)
    for _ in range(50):
        admit(work, 10, bytes(size))
        finish_ready(work)
    _, buffer_bytes = Buffer().limits(partitions=1, in_flight=0)
    assert finished_in_memory(work) * size <= buffer_bytes / 16
