"""What depends on the broker or on its client."""

import asyncio
import json
import random
import time
from collections import Counter, defaultdict
from contextlib import AsyncExitStack

import pytest
from confluent_kafka import Consumer, Producer, TopicPartition

from pabal.consumer import Buffer, ParallelConsumer, Produce, Reject, RetryAfter, offset_map
from pabal.consumer.poller import Poller
from pabal.log import Topic
from pabal.log.kafka import KafkaLog
from tests.consumer.harness import Seen, numbered, running
from tests.support.waiting import until

CLASSIC = {"heartbeat.interval.ms": 100, "session.timeout.ms": 6000}
PROTOCOLS = {
    "eager": CLASSIC,
    "cooperative": {**CLASSIC, "partition.assignment.strategy": "cooperative-sticky"},
    "kip-848": {"group.protocol": "consumer"},
}
each_protocol = pytest.mark.parametrize("protocol", PROTOCOLS.values(), ids=PROTOCOLS)


class Site:
    """A topic and a group of the same name."""

    def __init__(self, kafka, name):
        self.topic = name
        self.properties = {"bootstrap.servers": kafka, "group.id": name}
        self.outsider = Consumer(self.properties)

    async def fill(self, records, partitions=1, also=()):
        log = KafkaLog(self.properties, partitions=partitions)
        await log.create_topics([Topic(name, 3600) for name in (self.topic, *also)])
        await log.append(records)
        await log.close()

    def consumer(self, handler, properties=None, **options):
        return running(self.properties | (properties or {}), handler, [self.topic], **options)

    def committed(self):
        (found,) = self.outsider.committed([TopicPartition(self.topic, 0)], timeout=30)
        return found.offset, found.metadata

    def commit(self, offset, metadata):
        where = TopicPartition(self.topic, 0, offset, metadata)
        self.outsider.commit(offsets=[where], asynchronous=False)

    def read(self, topic, count):
        self.outsider.assign([TopicPartition(topic, 0, 0)])
        return self.outsider.consume(count, 30)


@pytest.fixture
def site(kafka, unique_name):
    site = Site(kafka, unique_name)
    yield site
    site.outsider.close()


async def test_of_12_13_and_14_with_13_unfinished_a_restart_runs_only_13(site):
    await site.fill(numbered(15, topic=site.topic))
    async with site.consumer(Seen(stuck={13})):
        await until(lambda: site.committed() == (13, "bAACAgA="))
    async with site.consumer(again := Seen()):
        await until(lambda: site.committed() == (15, None))
    assert again == [13]


async def test_results_and_dead_letters_are_stored_before_the_commit(site):
    out, dead = f"{site.topic}.out", f"{site.topic}.dead"
    values = [b'{"n": 1}', b"\xff not JSON", b'{"n": -1}']
    records = [Produce(site.topic, value, "key", {"trace": "abc"}) for value in values]
    await site.fill(records, also=[out, dead])

    async def double(record):
        if record.value["n"] < 0:
            raise Reject("negative")
        return Produce(out, str(record.value["n"] * 2))

    async with site.consumer(double, decode=json.loads, dead_letters=dead):
        await until(lambda: site.committed()[0] == 3)
    assert [each.value() for each in site.read(out, 1)] == [b"2"]
    letters = site.read(dead, 2)
    assert [(each.key(), each.value()) for each in letters] == [(b"key", v) for v in values[1:]]
    assert dict(letters[1].headers())["trace"] == b"abc"
    assert dict(letters[1].headers())["pabal.dead.cause"] == b"negative"


@each_protocol
async def test_members_come_and_go_and_nothing_is_lost_repeated_or_reordered(site, protocol):
    await site.fill(numbered(6000, keys=60, topic=site.topic), partitions=4)
    by_key, by_member = defaultdict(list), Counter()
    pace = 0.1

    def member(name):
        async def handle(record):
            await asyncio.sleep(pace)
            by_key[record.key].append(int(record.value))
            by_member[name] += 1

        # So small a buffer has every partition paused when it is revoked.
        return site.consumer(handle, protocol, drain_time=30, buffer=Buffer(records=200))

    async with AsyncExitStack() as first:
        await first.enter_async_context(member("first"))
        await until(lambda: by_member["first"])
        async with member("visitor"):
            await until(lambda: by_member["visitor"])
        async with member("last") as last:
            await until(lambda: by_member["last"])
            await first.aclose()
            pace = 0
            await until(lambda: by_member.total() >= 6000)
            await until(lambda: len(last.snapshot().partitions) == 4 and not last.snapshot().lag)
    assert by_key == {str(key).encode(): list(range(key, 6000, 60)) for key in range(60)}


@each_protocol
async def test_a_member_put_out_for_not_polling_drops_its_work_and_rejoins(
    site, protocol, monkeypatch
):
    await site.fill(numbered(1, topic=site.topic))
    session = {"session.timeout.ms": 1000} if "session.timeout.ms" in protocol else {}
    seen, stalls, poll = Seen(stuck={0}), [], Poller._poll

    def stall_once(poller):
        if seen and not stalls:
            stalls.append(time.sleep(2.2))
        poll(poller)

    monkeypatch.setattr(Poller, "_poll", stall_once)
    async with site.consumer(seen, protocol | session | {"max.poll.interval.ms": 1000}) as consumer:
        await until(lambda: seen == [0, 0])
        assert consumer.snapshot().in_flight == 1


async def test_the_commit_steps_over_transaction_markers_and_aborted_records(site, kafka):
    await site.fill([])
    producer = Producer({"bootstrap.servers": kafka, "transactional.id": site.topic})
    producer.init_transactions(30)
    for end in (producer.commit_transaction, producer.abort_transaction):
        producer.begin_transaction()
        producer.produce(site.topic, b"value")
        producer.flush(30)
        end(30)
    async with site.consumer(seen := Seen()) as consumer:
        await until(lambda: site.committed()[0] == 4)
        assert (seen, consumer.snapshot().lag) == ([0], 0)


async def test_a_commit_beyond_the_log_is_replaced_after_the_reset(site):
    await site.fill(numbered(5, topic=site.topic))
    site.commit(1000, "bAAFEgA=")
    async with site.consumer(seen := Seen()):
        await until(lambda: site.committed() == (5, None))
    assert seen == [0, 1, 2, 3, 4]


async def test_a_map_that_the_broker_finds_too_large_is_shortened(site, monkeypatch):
    monkeypatch.setattr("pabal.consumer.commits.METADATA_BUDGET", 8000)
    await site.fill(numbered(32_000, topic=site.topic))
    waiting = set(random.Random(1).sample(range(32_000), 16_000)) | {0}

    async def handle(record):
        if record.offset in waiting:
            raise RetryAfter(3600)

    async with site.consumer(handle) as consumer:
        await until(lambda: consumer.snapshot().completed == 32_000 - len(waiting))
    kept = offset_map.decode(*site.committed())
    done = {offset for start, end in kept.done for offset in range(start, end)}
    assert kept.end > 18_000
    assert done == set(range(kept.end)) - waiting


async def test_an_unknown_property_is_named(site):
    consumer = ParallelConsumer(site.properties | {"no.such": 1}, [site.topic], Seen())
    with pytest.raises(ValueError, match=r"no\.such"):
        await consumer.run()
