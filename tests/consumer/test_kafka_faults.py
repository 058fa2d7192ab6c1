"""Recreated topics, deleted records, OAuth, dead-letter topics and rebalances, on a real broker."""

import asyncio
import base64
import json
import threading
import time

import pytest
from confluent_kafka import Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

from pabal.consumer import Buffer, ParallelConsumer, Produce, Reject
from pabal.log.interface import Checkpoint
from pabal.log.kafka import KafkaLog, reader
from pabal.log.kafka.commits import CommitSender
from pabal.log.kafka.properties import LIBRDKAFKA
from tests.consumer.harness import Seen, forever, numbered, running
from tests.consumer.site import CLASSIC, PROTOCOLS, Site
from tests.log.support import Member
from tests.support.waiting import until

cooperative_by_default = pytest.mark.skipif(LIBRDKAFKA < (2, 10), reason="it is eager there")


@pytest.fixture
def site(kafka, unique_name):
    with Site(kafka, unique_name) as site:
        yield site


@pytest.fixture
def admin(kafka):
    return AdminClient({"bootstrap.servers": kafka})


def named(site, name, count):
    return [Produce(site.topic, f"{name}{n}") for n in range(count)]


def values(records):
    return [record.value for record in records]


@pytest.mark.parametrize("protocol", PROTOCOLS.values(), ids=PROTOCOLS)
async def test_a_recreated_topic_is_read_from_its_start(site, protocol, caplog):
    await site.fill(old := named(site, "old", 5))
    seen = []

    async def handle(record):
        seen.append(record.value)

    async with site.consumer(handle, protocol):
        await until(lambda: site.committed() == (5, None))
        await site.recreate(new := named(site, "new", 8))
        await until(lambda: site.committed() == (8, None))
    assert seen == values(old + new)
    assert f"Topic {site.topic} was deleted and created again" in caplog.text


async def test_a_recreated_topic_makes_no_other_topic_repeat(site):
    other, seen = f"{site.topic}.other", []
    await site.fill([*named(site, "old", 5), *[Produce(other, "other")] * 3], also=[other])

    async def handle(record):
        seen.append(record.value)
        if (record.topic, record.offset) == (other, 0) and len(seen) <= 8:
            await forever()

    async with running(site.properties, handle, [site.topic, other]) as consumer:
        await until(lambda: consumer.snapshot().completed == 7)
        await site.recreate(new := named(site, "new", 8))
        await until(lambda: set(seen).issuperset(values(new)))
    assert seen.count(b"other") <= 4  # the one that was running may start again


async def test_a_topic_that_is_recreated_under_a_backlog_is_read_from_its_start(site):
    await site.fill(named(site, "old", 3000))
    seen, go_on = set(), asyncio.Event()

    async def handle(record):
        if record.offset >= 1500:
            await go_on.wait()
        seen.add(record.value)

    async with site.consumer(handle, buffer=Buffer(records=200)):
        await until(lambda: site.committed()[0] == 1500)
        await site.recreate(new := named(site, "new", 3000))
        go_on.set()
        await until(lambda: seen.issuperset(values(new)))


@pytest.mark.parametrize("stuck", [{2}, {2, 3, 4}], ids=["a map", "an offset alone"])
async def test_a_commit_for_a_deleted_topic_is_not_applied_to_the_new_one(site, stuck):
    await site.fill(named(site, "old", 5))
    async with site.consumer(Seen(stuck)) as consumer:
        await until(lambda: consumer.snapshot().completed == 5 - len(stuck))
    [stale] = site.outsider.committed([TopicPartition(site.topic, 0)], timeout=30)
    await site.recreate(named(site, "new", 8))
    site.commit(stale.offset, stale.metadata)  # as a member does that has not yet noticed
    async with site.consumer(seen := Seen()):
        await until(lambda: site.committed() == (8, None))
    assert seen == list(range(8))


async def test_records_that_retention_removed_are_counted(site, admin, caplog):
    await site.fill(numbered(10, topic=site.topic))
    async with site.consumer(Seen(stuck={1, 3, 7})) as consumer:
        await until(lambda: consumer.snapshot().completed == 7)
    await site.fill(numbered(10, topic=site.topic))
    [deletion] = admin.delete_records([TopicPartition(site.topic, 0, 14)]).values()
    deletion.result(30)
    async with site.consumer(seen := Seen()) as consumer:
        await until(lambda: site.committed() == (20, None))
        assert (seen, consumer.snapshot().removed) == (list(range(14, 20)), 3 + 4)
    assert "removed records before they were handled" in caplog.text


async def test_an_unfinished_record_that_compaction_removed_is_counted(site, admin):
    eager = {"cleanup.policy": "compact", "segment.ms": "1", "min.cleanable.dirty.ratio": "0"}
    admin.create_topics([NewTopic(site.topic, 1, config=eager)])[site.topic].result(30)
    await site.fill([Produce(site.topic, b"", key) for key in "abcd"])
    async with site.consumer(Seen(stuck={0, 2})) as consumer:
        await until(lambda: consumer.snapshot().completed == 2)

    async def is_compacted():
        await site.fill([Produce(site.topic, b"", "c")])
        return [each.offset() for each in site.read(site.topic, 3)] == [0, 1, 3]

    await until(is_compacted)
    async with site.consumer(Seen()) as consumer:
        await until(lambda: consumer.snapshot().completed > 1)
        assert consumer.snapshot().removed == 1


def unsigned_token(life):
    def encode(fields):
        return base64.urlsafe_b64encode(json.dumps(fields).encode()).decode().rstrip("=")

    claims = {"sub": "pabal", "iat": int(time.time()) - 1, "exp": int(time.time() + 3600)}
    return f"{encode({'alg': 'none'})}.{encode(claims)}.", time.time() + life


async def test_oauth_cb_never_runs_on_the_loop_and_may_fail(site, kafka_sasl, monkeypatch):
    await site.fill(numbered(1, topic=site.topic), also=[out := f"{site.topic}.out"])
    threads, provider_is_up = [], threading.Event()

    def oauth_cb(config):
        assert config == "scope=orders"
        threads.append(threading.current_thread())
        if not provider_is_up.is_set() or len(threads) % 2:
            raise ConnectionError("the identity provider is down")
        return unsigned_token(life=1)

    def create_producer(properties):
        threads.append(threading.current_thread())
        return Producer(properties)

    async def copy(record):
        return Produce(out, record.value)

    oauth = {name: value for name, value in kafka_sasl.items() if not name.startswith("sasl.")}
    oauth |= {"sasl.mechanism": "OAUTHBEARER", "sasl.oauthbearer.config": "scope=orders"}
    monkeypatch.setattr("pabal.log.kafka.appender.Producer", create_producer)
    async with site.consumer(copy, oauth | {"oauth_cb": oauth_cb}) as consumer:
        await until(lambda: "the identity provider is down" in consumer.health().reason)
        provider_is_up.set()
        await until(lambda: site.committed()[0] == 1)
        calls = len(threads)
        await until(lambda: len(threads) > calls + 4)  # two renewals, each after a failure
        await site.fill(numbered(1, topic=site.topic))
        await until(lambda: site.committed()[0] == 2 and consumer.health())
    assert threading.main_thread() not in threads


async def test_a_misspelt_dead_letter_topic_stops_the_consumer_before_any_handler_runs(site):
    await site.fill(numbered(3, topic=site.topic))
    consumer = ParallelConsumer(site.properties, [site.topic], seen := Seen(), dead_letters="daed")
    with pytest.raises(ValueError, match=r"dead-letter topic 'daed' .* Unknown topic"):
        await consumer.run()
    assert (seen, "daed" in consumer.health().reason) == ([], True)


async def test_a_record_of_a_million_bytes_can_be_dead_lettered(site, kafka):
    await site.fill([], also=[dead := f"{site.topic}.dead"])
    producer = Producer({"bootstrap.servers": kafka, "message.max.bytes": 2_000_000})
    producer.produce(site.topic, value := bytes(1_000_000))
    assert producer.flush(30) == 0

    async def reject(record):
        raise Reject("no" * 1000)

    async with site.consumer(reject, dead_letters=dead) as consumer:
        await until(lambda: consumer.snapshot().dead_letters)
    assert site.read(dead, 1)[0].value() == value


@cooperative_by_default
async def test_by_default_a_member_that_joins_cancels_only_the_calls_that_move(site):
    await site.fill([Produce(site.topic, b"", str(n)) for n in range(80)], partitions=2)
    calls, cancelled = [], []

    async def long_call(record):
        calls.append(record.partition)
        try:
            await forever()
        finally:
            cancelled.append(record.partition)

    async with site.consumer(long_call, CLASSIC) as first:
        await until(lambda: len(calls) == 80)
        async with site.consumer(seen := Seen(), CLASSIC):
            await until(lambda: seen)
            [stayed] = first.snapshot().partitions
            assert (len(calls), set(cancelled)) == (80, {1 - stayed.partition})
            assert stayed.in_flight == calls.count(stayed.partition)


@cooperative_by_default
async def test_a_rolling_upgrade_stays_eager_and_a_full_restart_makes_it_cooperative(site, admin):
    await site.fill(numbered(20, topic=site.topic), partitions=2)

    def assignor():
        return (
            admin.describe_consumer_groups([site.topic])[site.topic].result(30).partition_assignor
        )

    async with site.consumer(Seen(), PROTOCOLS["eager"]) as old:  # as 0.1.1 is
        await until(lambda: len(old.snapshot().partitions) == 2)
        async with site.consumer(Seen(), CLASSIC) as new:
            await until(lambda: new.snapshot().partitions and new.health())
            assert assignor() == "range"
    async with site.consumer(Seen(), CLASSIC) as restarted:
        await until(lambda: restarted.snapshot().partitions)
        assert assignor() == "cooperative-sticky"


async def test_a_revoke_does_not_poll_for_the_routine_commit_in_flight(site):
    """A poll from within the client's callback can abort the process."""
    await site.fill(numbered(1, topic=site.topic))
    log, answered_first = KafkaLog(site.properties | PROTOCOLS["eager"]), []
    with Member(log.group(site.topic), site.topic) as member:
        member.revoked = lambda partitions: answered_first.append(bool(member.results))
        member.reader.subscribe([])
        await asyncio.sleep(0.2)  # for the revoke to be queued ahead of the commit's answer
        member.reader.start_commit(dict.fromkeys(member.checkpoints, Checkpoint(1)))
        member.poll_until(lambda: answered_first and member.results)
    await log.close()
    assert answered_first == [False]


async def test_a_revoke_waits_until_a_retried_routine_commit_is_stored(site, monkeypatch):
    await site.fill(numbered(1, topic=site.topic))
    log, held_back, reads, seen = KafkaLog(site.properties | PROTOCOLS["eager"]), [], [], []
    start, read = CommitSender.start, reader.read_checkpoints

    def hold_back(sender, *given):
        sender.in_flight = True
        held_back.append((sender, *given))

    def retry_after_two_reads(*given):
        if len(reads) == 2:
            start(*held_back.pop())
        reads.append(read(*given))
        return reads[-1]

    with Member(log.group(site.topic), site.topic) as member:
        monkeypatch.setattr(reader, "_COMMIT_RETRY_TIME", 60)
        monkeypatch.setattr(CommitSender, "start", hold_back)
        monkeypatch.setattr(reader, "read_checkpoints", retry_after_two_reads)
        routine = dict.fromkeys(member.checkpoints, Checkpoint(1))
        member.revoked = lambda partitions: seen.append(reads[-1:])
        member.reader.start_commit(routine)
        member.reader.subscribe([])
        member.poll_until(lambda: seen and member.results)
    await log.close()
    assert seen[0] == [routine]
