"""What depends on the broker or on its client."""

import asyncio
import json
import random
import time
from collections import Counter, defaultdict
from contextlib import AsyncExitStack

import pytest
from confluent_kafka import Consumer, KafkaError, Producer, TopicPartition
from confluent_kafka.admin import AdminClient

from pabal.consumer import Buffer, Produce, Reject, RetryAfter, offset_map
from pabal.consumer.poller import Poller
from pabal.log.kafka.properties import LIBRDKAFKA
from tests.consumer.harness import Seen, numbered
from tests.consumer.site import PROTOCOLS, Site
from tests.support.waiting import until, until_sync

each_protocol = pytest.mark.parametrize("protocol", PROTOCOLS.values(), ids=PROTOCOLS)


@pytest.fixture
def site(kafka, unique_name):
    with Site(kafka, unique_name) as site:
        yield site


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
            # Ever slower, so that work is left for the last member however late it joins.
            await asyncio.sleep(pace * (1 + len(by_key[record.key]) / 10))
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


@each_protocol
async def test_a_member_with_no_partitions_leaves_its_group_when_it_stops(site, kafka, protocol):
    await site.fill(numbered(1, topic=site.topic))
    admin = AdminClient({"bootstrap.servers": kafka})
    if "session.timeout.ms" in protocol:
        protocol = protocol | {"session.timeout.ms": 120_000}

    def settled_members():
        group = admin.describe_consumer_groups([site.topic])[site.topic].result(30)
        return len(group.members) if group.state.name in ("STABLE", "EMPTY") else None

    async with site.consumer(seen := Seen(), protocol):
        await until(lambda: seen)
        async with site.consumer(Seen(), protocol):
            await until(lambda: settled_members() == 2)
        await until(lambda: settled_members() == 1)
    await until(lambda: settled_members() == 0)


@each_protocol
async def test_an_assignment_that_arrives_during_a_stop_is_not_taken_up(
    site, kafka, protocol, monkeypatch, caplog
):
    await site.fill(numbered(1, topic=site.topic))
    admin = AdminClient({"bootstrap.servers": kafka})

    def members():
        return admin.describe_consumer_groups([site.topic])[site.topic].result(30).members

    def join_only(poller):
        if not poller._reader._is_open:
            poller._reader._open()
        time.sleep(0.01)

    monkeypatch.setattr(Poller, "_poll", join_only)
    caplog.set_level("INFO", "pabal")
    async with site.consumer(seen := Seen(), protocol):
        await until(lambda: any(each.assignment.topic_partitions for each in members()))
    assert (seen, caplog.messages) == ([], [])
    await until(lambda: not members())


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
        consumer.pause()  # so that all are let through before the broker's limit is known
        await until(lambda: consumer.snapshot().buffered == 32_000)
        consumer.resume()
        await until(lambda: consumer.snapshot().completed == 32_000 - len(waiting))
    kept = offset_map.decode(*site.committed())
    done = {offset for start, end in kept.done for offset in range(start, end)}
    assert kept.end > 18_000
    assert done == set(range(kept.end)) - waiting


@pytest.mark.parametrize(
    ("commit", "expected", "unreadable"),
    [
        (None, [0, 1, 2], 0),
        ((0, None), [0, 1, 2], 0),
        ((0, "bgAA"), [0, 1, 2], 0),
        ((1, None), [1, 2], 0),
        ((1, "bgAA"), [1, 2], 0),
        ((1, "AQAAAYvP5WgA"), [1, 2], 1),
        ((1, '{"owner": "누구"}'), [1, 2], 1),
        ((1, "test"), [1, 2], 1),
    ],
    ids=["never", "0", "0, empty map", "1", "1, empty map", "Kafka Streams", "JSON", "a word"],
)
async def test_with_no_map_to_read_work_starts_at_the_commit(site, commit, expected, unreadable):
    await site.fill(numbered(3, topic=site.topic))
    if commit:
        site.commit(*commit)
    async with site.consumer(seen := Seen()) as consumer:
        await until(lambda: 2 in seen)
    assert (seen, consumer.snapshot().unreadable_maps) == (expected, unreadable)
    assert site.committed() == (3, None)


@pytest.mark.parametrize(
    "metadata", ["bAAFEgA=", "SwABAGRpZ2VzdAD0AwE="], ids=["a range", "a backlog"]
)
async def test_a_map_past_the_end_of_the_log_is_erased_before_the_log_grows_into_it(site, metadata):
    await site.fill([])
    site.commit(0, metadata)
    async with site.consumer(Seen()):
        await until(lambda: site.committed() == (0, None))


async def test_pending_records_that_were_deleted_do_not_hold_the_commit(site, kafka):
    await site.fill(numbered(10, topic=site.topic))
    async with site.consumer(Seen(stuck={1, 3, 7})) as consumer:
        await until(lambda: consumer.snapshot().completed == 7)
    admin = AdminClient({"bootstrap.servers": kafka})
    (deletion,) = admin.delete_records([TopicPartition(site.topic, 0, 5)]).values()
    deletion.result(30)
    async with site.consumer(again := Seen()):
        await until(lambda: site.committed() == (10, None))
    assert again == [7]


@pytest.mark.skipif(LIBRDKAFKA < (2, 10), reason="confluentinc/librdkafka#4059")
async def test_a_commit_refused_in_a_rebalance_costs_neither_partition_nor_work(site, caplog):
    await site.fill(numbered(20_000, topic=site.topic), also=[elsewhere := f"{site.topic}.other"])
    protocol, refusals, seen, pace = PROTOCOLS["cooperative"], set(), Seen(), 0.05

    async def handle(record):
        await seen(record)
        await asyncio.sleep(pace)

    def note(error, partitions):
        refusals.update([error.code()] if error else [])

    def disturb():
        # One that is slow to take its assignment holds the next rebalance open while commits queue.
        visitors, answered = [Consumer(site.properties | protocol) for _ in range(2)], set()
        for visitor in visitors:
            visitor.subscribe([elsewhere], on_assign=lambda member, _: answered.add(member))
            time.sleep(0.5)
        until_sync(lambda: [each.poll(0.05) for each in visitors] and len(answered) == 2)
        for visitor in visitors:
            visitor.unsubscribe()
            visitor.close()

    async def refused():
        await asyncio.to_thread(disturb)
        return refusals

    async with site.consumer(handle, protocol | {"on_commit": note}, concurrency=20):
        await until(lambda: seen)
        await until(refused, timeout=120)
        pace = 0
        await until(lambda: site.committed() == (20_000, None))
    assert refusals <= {KafkaError.REBALANCE_IN_PROGRESS, KafkaError.ILLEGAL_GENERATION}
    assert sorted(seen) == list(range(20_000))
    assert "Partitions lost" not in caplog.text


@pytest.mark.skipif(LIBRDKAFKA < (2, 10), reason="confluentinc/librdkafka#4059")
async def test_partitions_that_stay_are_committed_while_another_drains(site):
    await site.fill([Produce(site.topic, b"", str(n)) for n in range(20)], partitions=2)
    protocol, records, release = PROTOCOLS["cooperative"], [], asyncio.Event()

    async def handle(record):
        records.append(record)
        await until(lambda: any(each.draining for each in records))
        if record.draining:
            await release.wait()

    async with site.consumer(handle, protocol, drain_time=60):
        await until(lambda: len(records) == 20)
        async with site.consumer(Seen(), protocol):
            await until(lambda: any(each.draining for each in records))
            staying = [each for each in records if not each.draining]
            try:
                await until(lambda: site.committed(staying[0].partition)[0] == len(staying))
            finally:
                release.set()


async def test_a_hot_key_stops_no_other_key_and_a_restart_repeats_nothing(site):
    chance, done, pace = random.Random(2), defaultdict(list), 0.05
    keys = ["hot" if chance.random() < 0.5 else str(n) for n in range(120_000)]
    await site.fill([Produce(site.topic, b"", key) for key in keys], partitions=3)
    places = [TopicPartition(site.topic, number) for number in range(3)]
    sizes = [site.outsider.get_watermark_offsets(place, timeout=30)[1] for place in places]
    *others, hot = sorted(range(3), key=sizes.__getitem__)

    async def handle(record):
        if pace and record.key == b"hot":
            await asyncio.sleep(pace)
        done[record.partition].append(record.offset)

    async with site.consumer(handle, drain_time=30) as consumer:
        await until(lambda: all(len(done[number]) == sizes[number] for number in others))
        await until(lambda: len(done[hot]) > sizes[hot] - keys.count("hot"))
        assert consumer.snapshot().partitions[hot].left_behind > 50_000
        assert consumer.snapshot().partitions[hot].buffered < 25_000
    pace = 0
    async with site.consumer(handle):
        await until(lambda: site.committed(hot)[0] == sizes[hot])
    assert [sorted(done[number]) for number in range(3)] == [list(range(n)) for n in sizes]
