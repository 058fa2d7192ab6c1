"""When the poller may put off its next poll."""

import pytest

from pabal.consumer import Batch
from pabal.consumer.flow_control import FetchState, FlowControl
from pabal.consumer.lease import Lease
from pabal.consumer.work import PartitionWork
from pabal.log.interface import Fetched, Partition, StoredMessage
from tests.consumer.harness import options_with


def feed(number, *, read, unread, key=None, paused=False):
    work = PartitionWork(Partition("in", number), Lease(), None, options_with())
    made = FetchState.starting(work, None)
    made.paused = paused
    messages = [StoredMessage(offset, key, b"", None, 0) for offset in range(read)]
    work.admit(work.without_finished(made.wrap(Fetched(work.partition, messages, read))), read)
    work.end_offset = read + unread
    return made


def feeds_of(partitions, **options):
    feeds = FlowControl(options_with(**options), None)
    for number, state in enumerate(partitions):
        feeds[Partition("in", number)] = feed(number, **state)
    return feeds


@pytest.mark.parametrize(
    ("partitions", "stocked"),
    [
        ([{"read": 4000, "unread": 9000}], True),
        ([{"read": 2000, "unread": 9000}] * 2, True),
        ([{"read": 3999, "unread": 9000}], False),
        ([{"read": 9000, "unread": 9000, "key": b"hot"}], False),
        ([{"read": 4000, "unread": 9000}, {"read": 0, "unread": 0}], False),
        ([{"read": 4000, "unread": 9000, "paused": True}, {"read": 0, "unread": 9000}], False),
    ],
    ids=["a backlog", "two", "too few", "behind one key", "one is up to date", "one is paused"],
)
def test_reading_waits_only_with_plenty_ready_and_no_partition_up_to_date(partitions, stocked):
    assert feeds_of(partitions).needs_records() is not stocked


@pytest.mark.parametrize("options", [{"topic_concurrency": 1}, {"batch": Batch(5000, wait=9)}])
def test_records_that_cannot_start_do_not_put_reading_off(options):
    assert feeds_of([{"read": 4000, "unread": 9000}], **options).needs_records()
