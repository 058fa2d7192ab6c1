"""How the platform sets up Kafka's clients, against what other programs do to its topics."""

import asyncio
from contextlib import AsyncExitStack

import pytest
from confluent_kafka import Producer

from pabal.domain.events import EventBatch
from pabal.framework.backends import open_backends
from pabal.framework.wiring import Wiring
from pabal.log import Produce, Topic
from pabal.log.kafka import appender
from pabal.settings import load_settings
from tests.consumer.harness import Seen, running
from tests.log.support import Member, values
from tests.support.site import cluster_toml
from tests.support.traffic import reading
from tests.support.waiting import until


@pytest.fixture
def settings(request, kafka, redis_url, postgres_url, tmp_path):
    """Its parameter, if any, is the number of partitions in each topic."""
    config = tmp_path / "pabal.toml"
    config.write_text(cluster_toml(kafka, redis_url, postgres_url, getattr(request, "param", 1)))
    return load_settings(config, {})


@pytest.fixture
async def backends(settings):
    async with open_backends(settings) as opened:
        yield opened


async def test_a_hanging_transaction_hides_nothing_behind_it(backends, kafka, unique_name):
    await backends.log.create_topics([Topic(unique_name, 3600)])
    identity = {"transactional.id": unique_name, "transaction.timeout.ms": 900_000}
    other = Producer({"bootstrap.servers": kafka, **identity})
    other.init_transactions(60)
    other.begin_transaction()
    other.produce(unique_name, b"theirs")
    assert other.flush(60) == 0
    await backends.log.append([Produce(unique_name, b"ours")])

    def read():
        with Member(backends.log.group(unique_name), unique_name) as member:
            return values(member.read(unique_name, 2))

    assert await asyncio.to_thread(read) == [b"theirs", b"ours"]


async def test_both_producers_look_for_added_partitions_every_ten_seconds(backends, monkeypatch):
    intervals = []

    def producer(properties):
        intervals.append(properties["topic.metadata.refresh.interval.ms"])
        return Producer(properties)

    monkeypatch.setattr(appender, "Producer", producer)
    for log in (backends.log, backends.intake_log):
        await log.create_topics([])
    await until(lambda: len(intervals) == 2)
    assert intervals == [10_000, 10_000]


@pytest.mark.parametrize("settings", [2], indirect=True)
async def test_each_topic_of_a_stage_is_spread_over_its_members(settings, kafka, unique_name):
    topics = [f"{unique_name}.{name}" for name in ("busy", "idle")]
    async with open_backends(settings) as backends:
        await backends.log.create_topics([Topic(topic, 3600) for topic in topics])
        group = backends.log.group(unique_name)
        async with running(group, Seen(), topics) as first:
            await until(lambda: first.snapshot().partitions)
            async with running(group, Seen(), topics) as second:
                partitions = await until(lambda: second.snapshot().partitions)
    assert {each.topic for each in partitions} == set(topics)


async def test_junk_too_large_to_copy_leaves_a_stub_and_is_not_parked(settings, backends, kafka):
    wiring = Wiring(settings, backends, (), AsyncExitStack())
    topic, dead_letters = wiring.topics.events, wiring.topics.dead_letters
    await backends.log.create_topics([Topic(topic, 3600), Topic(dead_letters, 3600)])
    compressing = {"compression.type": "gzip", "message.max.bytes": 5_000_000}
    other = Producer({"bootstrap.servers": kafka, **compressing})
    other.produce(topic, b"x" * 1_200_000)
    assert other.flush(60) == 0

    wiring.consume("history", EventBatch, topics=[topic], handler=lambda record: None)
    [consumer] = wiring.consumers
    run = asyncio.create_task(consumer.run())
    try:
        await until(lambda: consumer.snapshot().completed, timeout=90)
    finally:
        consumer.stop()
        await run
    async with reading(backends.log, dead_letters) as letters:
        [stub] = await until(lambda: letters, timeout=90)
    assert (stub.value, dict(stub.headers)["pabal.dead.offset"]) == (None, b"0")
