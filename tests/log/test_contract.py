"""What every implementation of `Log` does, on topics of one partition."""

import asyncio
import time
from contextlib import closing
from functools import partial

import pytest

from pabal.log.embedded import EmbeddedLog
from pabal.log.interface import (
    Checkpoint,
    CommitResult,
    LogBroken,
    Partition,
    Produce,
    RecordRefused,
    Topic,
)
from pabal.log.kafka import KafkaLog
from tests.log.support import Member, offsets, values
from tests.support.waiting import until_sync


@pytest.fixture(params=["embedded", "kafka"])
def open_log(request, tmp_path):
    """Opens the same log each time it is called."""
    if request.param == "embedded":
        return lambda: EmbeddedLog(tmp_path / "log.db")
    properties = {"bootstrap.servers": request.getfixturevalue("kafka")}
    return lambda: KafkaLog(properties, partitions=1)


@pytest.fixture
def topic(unique_name):
    return unique_name


@pytest.fixture
async def log(open_log, topic):
    log = open_log()
    await log.create_topics([Topic(topic, 600)])
    yield log
    await log.close()


@pytest.fixture
def group(log, unique_name):
    return log.group(unique_name)


def numbered(topic, numbers):
    return [Produce(topic, str(number), key="k") for number in numbers]


async def test_a_record_comes_back_as_it_was_written(log, group, topic):
    headers = [("이름", b"\xff"), ("twice", b""), ("twice", None)]
    records = [
        Produce(topic, b"\x00\xff", b"key", headers),
        Produce(topic, b"", b""),
        Produce(topic, None),
        Produce(topic, bytes(900_000)),
    ]
    before = time.time()
    await log.append(records)
    after = time.time()

    with Member(group, topic) as member:
        messages = member.read(topic, len(records))
    assert [Produce(topic, m.value(), m.key(), m.headers()) for m in messages] == records
    for message in messages:
        kind, milliseconds = message.timestamp()
        assert kind == 1
        assert before - 1 < milliseconds / 1000 < after + 1


async def test_concurrent_appends_are_stored_in_the_order_they_began(log, group, topic):
    sizes = [1, 2500, 0, 3, *[1] * 200, 40]
    numbers = iter(range(sum(sizes)))
    batches = [numbered(topic, [next(numbers) for _ in range(size)]) for size in sizes]
    await asyncio.gather(*map(log.append, batches))

    with Member(group, topic) as member:
        member.poll_until(lambda: member.positions.get(topic) == sum(sizes), limit=300)
        assert member.reader.end_offset(Partition(topic, 0), fresh=True) == sum(sizes)
    assert offsets(member.messages[topic]) == list(range(sum(sizes)))
    assert list(map(int, values(member.messages[topic]))) == list(range(sum(sizes)))


async def test_one_append_and_one_reader_serve_several_topics(log, group, topic):
    other = f"{topic}-other"
    await log.append(numbered(topic, [1]))
    await log.create_topics([Topic(topic, 9000), Topic(other, 600)])
    with Member(group, topic, other) as member:
        await log.append([Produce(other, "2"), Produce(topic, "3")])
        assert values(member.read(topic, 2)) == [b"1", b"3"]
        assert values(member.read(other, 1)) == [b"2"]


async def test_a_group_goes_on_from_its_checkpoint_in_a_reopened_log(log, open_log, group, topic):
    partition, checkpoint = Partition(topic, 0), Checkpoint(13, "14 is done")
    await log.append(numbered(topic, range(15)))
    with Member(group, topic) as member:
        assert member.checkpoints == {partition: None}
        assert member.reader.commit({partition: Checkpoint(15)}) == CommitResult.STORED
        assert member.reader.commit({partition: checkpoint}) == CommitResult.STORED
    await log.close()

    log = open_log()
    await log.append(numbered(topic, [15]))
    with Member(log.group(group.name), topic) as member:
        assert member.checkpoints == {partition: checkpoint}
        assert values(member.read(topic, 3)) == [b"13", b"14", b"15"]
    with Member(log.group(f"{group.name}-other"), topic) as stranger:
        assert stranger.checkpoints == {partition: None}
        assert offsets(stranger.read(topic, 16)) == list(range(16))
    await log.close()


async def test_a_started_commit_is_answered_once_and_stored(log, group, topic):
    checkpoints = {Partition(topic, 0): Checkpoint(1, "map")}
    await log.append(numbered(topic, range(2)))
    with Member(group, topic) as member:
        member.reader.start_commit(checkpoints)
        member.poll_until(lambda: member.results)
        member.poll()
    assert member.results == [CommitResult.STORED]
    with Member(group, topic) as member:
        assert member.checkpoints == checkpoints


async def test_a_checkpoint_past_the_end_skips_nothing(log, group, topic):
    await log.append(numbered(topic, range(2)))
    with Member(group, topic) as member:
        member.reader.commit({Partition(topic, 0): Checkpoint(99)})
    with Member(group, topic) as member:
        assert offsets(member.read(topic, 2)) == [0, 1]


async def test_a_paused_partition_waits_and_goes_on_where_it_stopped(log, group, topic):
    other = f"{topic}-other"
    await log.create_topics([Topic(other, 600)])
    with Member(group, topic, other) as member:
        await log.append(numbered(topic, range(100)))
        member.poll_until(lambda: member.messages[topic], limit=10)
        member.reader.pause(Partition(topic, 0))
        delivered = len(member.messages[topic])

        await log.append([*numbered(topic, [100]), Produce(other, "flows")])
        member.read(other, 1)
        assert len(member.messages[topic]) == delivered

        member.reader.resume(Partition(topic, 0))
        assert offsets(member.read(topic, 101)) == list(range(101))


async def test_wake_ends_a_poll_and_is_harmless_after_closing(group, topic):
    with Member(group, topic) as member:
        member.reader.wake()
        assert not any(fetched.messages for fetched in member.reader.poll(3600, 1))
    member.reader.wake()


async def test_records_that_can_never_be_stored_are_refused(log, topic):
    with pytest.raises(RecordRefused):
        await log.append([Produce(topic, bytes(2 << 20))])
    await log.append(numbered(topic, [1]))
    await log.ping()


async def test_closing_finishes_appends_under_way_and_takes_no_more(log, open_log, group, topic):
    appending = asyncio.create_task(log.append(numbered(topic, [1])))
    await asyncio.sleep(0)
    await log.close()
    await appending
    with pytest.raises(LogBroken):
        await log.append(numbered(topic, [2]))
    with pytest.raises(LogBroken):
        await log.ping()

    log = open_log()
    with Member(log.group(group.name), topic) as member:
        assert values(member.read(topic, 1)) == [b"1"]
    await log.close()


async def test_a_range_reader_reads_from_any_offset_beside_the_groups_member(log, group, topic):
    await log.append(numbered(topic, range(3000)))

    def read_ranges():
        with Member(group, topic) as member, closing(group.open_range_reader()) as reader:
            partition = Partition(topic, 0)
            for start in (2990, 5, 1500):
                read, position = [], start
                while position < start + 10:
                    fetched = until_sync(partial(reader.read, partition, position, 4, 0.1))
                    read, position = [*read, *offsets(fetched.messages)], fetched.position
                assert read == list(range(start, position))
            assert offsets(member.read(topic, 3000)) == list(range(3000))
            member.reader.seek(partition, 2998)
            assert offsets(member.read(topic, 3002))[3000:] == [2998, 2999]

    await asyncio.to_thread(read_ranges)
