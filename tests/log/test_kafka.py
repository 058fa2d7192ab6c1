import asyncio
import logging

import pytest
from confluent_kafka import Consumer, KafkaError, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, ConfigResource

from pabal.log import LogBroken, LogUnavailable, Produce, RecordRefused, Topic
from pabal.log.kafka import KafkaLog, appender
from tests.consumer.harness import Seen, running
from tests.log.support import Member, offsets
from tests.support.services import free_port
from tests.support.waiting import until


@pytest.fixture
async def make_log(kafka):
    logs = []

    def make(properties=None, **options):
        logs.append(KafkaLog({"bootstrap.servers": kafka, **(properties or {})}, **options))
        return logs[-1]

    yield make
    for log in logs:
        await log.close()


def read(kafka, topic, count, partitions=1):
    reader = Consumer({"bootstrap.servers": kafka, "group.id": topic})
    try:
        reader.assign([TopicPartition(topic, number, 0) for number in range(partitions)])
        return reader.consume(count, 30)
    finally:
        reader.close()


def retention(kafka, topic):
    admin = AdminClient({"bootstrap.servers": kafka})
    (request,) = admin.describe_configs([ConfigResource("topic", topic)]).values()
    return int(request.result()["retention.ms"].value)


async def test_several_processes_may_create_the_same_topics_at_once(make_log, kafka, unique_name):
    topics = [Topic(f"{unique_name}.{n}", 3600) for n in range(3)]
    await asyncio.gather(*(make_log(partitions=2).create_topics(topics) for _ in range(3)))
    known = AdminClient({"bootstrap.servers": kafka}).list_topics(timeout=30).topics
    assert [len(known[topic.name].partitions) for topic in topics] == [2, 2, 2]


async def test_a_retention_is_raised_and_never_lowered(make_log, kafka, unique_name):
    log = make_log()
    for seconds in (3600, 7200):
        await log.create_topics([Topic(unique_name, seconds)])
    await until(lambda: retention(kafka, unique_name) == 7_200_000)
    await log.create_topics([Topic(unique_name, 60)])
    assert retention(kafka, unique_name) == 7_200_000


@pytest.mark.parametrize("request_", ["list_topics", "create_topics", "list_offsets"])
async def test_passing_errors_around_a_new_topic_are_waited_out(
    make_log, unique_name, monkeypatch, request_
):
    honest = getattr(AdminClient, request_)
    codes = [
        KafkaError.UNKNOWN_LEADER_EPOCH,
        KafkaError.FENCED_LEADER_EPOCH,
        KafkaError.OFFSET_NOT_AVAILABLE,
        KafkaError.NOT_CONTROLLER,
        KafkaError._TRANSPORT,
    ]

    def unsettled(*arguments, **named):
        if codes:
            raise KafkaException(KafkaError(codes.pop()))
        return honest(*arguments, **named)

    monkeypatch.setattr(AdminClient, request_, unsettled)
    log = make_log()
    await log.create_topics([Topic(unique_name, 3600)])
    await log.append([Produce(unique_name, b"")])
    assert codes == []


@pytest.mark.parametrize("name", ["no.such", "fetch.min.byte", "batch.sise", "sasl.pasword"])
def test_a_misspelt_property_is_named_at_once_without_its_value(name):
    with pytest.raises(ValueError, match=name) as refusal:
        KafkaLog({"bootstrap.servers": "127.0.0.1:1", name: "secret"})
    assert "secret" not in str(refusal.value)


async def test_more_copies_than_brokers_is_a_mistake_not_an_outage(make_log, unique_name):
    with pytest.raises(ValueError, match=r"(?i)replication"):
        await make_log(replication=3).create_topics([Topic(unique_name, 60)])


async def test_appends_keep_their_order_when_the_clients_queue_is_full(
    make_log, kafka, unique_name
):
    log = make_log({"queue.buffering.max.messages": 7}, partitions=1)
    await log.create_topics([Topic(unique_name, 3600)])
    calls = [[Produce(unique_name, str(n * 5 + i), "key") for i in range(5)] for n in range(40)]
    await asyncio.gather(*map(log.append, calls))
    assert [int(each.value()) for each in read(kafka, unique_name, 200)] == list(range(200))


async def test_keys_go_to_the_partitions_that_java_chooses(make_log, kafka, unique_name):
    # Hashes from the tests of Kafka's own Utils.murmur2.
    hashes = {b"21": -973932308, b"foobar": -790332482, b"abc": 479470107}
    log = make_log(partitions=7)
    await log.create_topics([Topic(unique_name, 3600)])
    await log.append([Produce(unique_name, b"", key) for key in hashes])
    found = {each.key(): each.partition() for each in read(kafka, unique_name, 3, partitions=7)}
    assert found == {key: (hashed & 0x7FFFFFFF) % 7 for key, hashed in hashes.items()}


async def test_what_can_never_be_stored_is_refused_and_the_log_goes_on(make_log, unique_name):
    log = make_log({"topic.metadata.propagation.max.ms": 10})
    await log.create_topics([Topic(unique_name, 3600)])
    with pytest.raises(RecordRefused, match="too large"):
        await log.append([Produce(unique_name, bytes(2_000_000))])
    with pytest.raises(RecordRefused, match="Unknown topic"):
        await log.append([Produce(f"{unique_name}-missing", b"")])
    with pytest.raises(RecordRefused, match="not a valid record"):
        await log.append([(unique_name, b"")])
    with pytest.raises(UnicodeEncodeError):
        Produce(unique_name, b"", headers={"\udc80": b""})
    await log.append([Produce(unique_name, b"")])


async def test_an_absent_cluster_is_unavailable_and_logged_sparingly(make_log, monkeypatch, caplog):
    monkeypatch.setattr("pabal.log.kafka.admin._PROBE_TIMEOUT", 0.2)
    log = make_log({"bootstrap.servers": f"127.0.0.1:{free_port()}"}, append_timeout=0.2)
    with pytest.raises(LogUnavailable):
        await log.append([Produce("topic", b"")])
    with pytest.raises(LogUnavailable):
        await log.ping()
    await until(lambda: "Connection refused" in caplog.text)
    assert caplog.text.count("Connection refused") <= 4


async def test_closing_ends_an_append_that_would_wait_for_ever(make_log, monkeypatch):
    monkeypatch.setattr(appender, "_CLOSE_TIMEOUT", 0.05)
    log = make_log({"bootstrap.servers": f"127.0.0.1:{free_port()}"})
    append = asyncio.create_task(log.append([Produce("topic", b"")]))
    await asyncio.sleep(0)
    await log.close()
    with pytest.raises(LogBroken):
        await append


async def test_a_fatal_error_breaks_the_log_for_good(make_log, monkeypatch):
    class Doomed(Producer):
        def poll(self, timeout):
            raise KafkaException(KafkaError(KafkaError._FATAL, "out of sequence", fatal=True))

    monkeypatch.setattr(appender, "Producer", Doomed)
    log = make_log()
    for call in (lambda: log.append([Produce("topic", b"")]), log.ping):
        with pytest.raises(LogBroken, match="out of sequence"):
            await call()


async def test_each_property_reaches_only_the_clients_it_is_for(
    make_log, kafka_sasl, unique_name, caplog, capfd
):
    log = make_log({**kafka_sasl, "linger.ms": 1, "session.timeout.ms": 9000, "acks": "all"})
    await log.create_topics([Topic(unique_name, 3600)])
    await log.ping()
    await log.append([Produce(unique_name, b"over TLS")])
    async with running(log.group(unique_name), seen := Seen(), [unique_name]):
        await until(lambda: seen)
    assert [line.message for line in caplog.records if line.levelno >= logging.WARNING] == []
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("enable.auto.commit", True),
        ("enable.auto.commit", "true"),
        ("acks", 1),
        ("enable.idempotence", "false"),
        ("transactional.id", "mine"),
    ],
)
def test_properties_that_could_lose_records_are_refused(name, value):
    with pytest.raises(ValueError, match=name):
        KafkaLog({"bootstrap.servers": "127.0.0.1:1", name: value})


async def test_a_failed_append_names_the_records_that_were_not_stored(make_log, unique_name):
    log = make_log({"topic.metadata.propagation.max.ms": 100})
    await log.create_topics([Topic(unique_name, 3600)])
    stored, refused = Produce(unique_name, b"a", b"k"), Produce(f"{unique_name}-missing", b"b")
    too_large, behind_it = Produce(unique_name, bytes(2_000_000)), Produce(unique_name, b"c")
    with pytest.raises(RecordRefused) as failure:
        await log.append([stored, refused, too_large, behind_it])
    assert failure.value.unwritten == [refused, too_large, behind_it]


async def test_a_rebalance_skips_nothing_on_a_partition_that_was_read_to_its_end(
    make_log, kafka, unique_name
):
    """Before 2.13.2, librdkafka resumes one offset too far after an end-of-partition event."""
    protocol = {"partition.assignment.strategy": "cooperative-sticky", "heartbeat.interval.ms": 100}
    log, other = make_log(protocol, partitions=1), f"{unique_name}.other"
    await log.create_topics([Topic(unique_name, 3600), Topic(other, 3600)])
    await log.append([Produce(unique_name, b"")] * 3)
    group, visitors = log.group(unique_name), []
    with Member(group, unique_name) as member:
        member.read(unique_name, 3)
        visitor = Consumer(group.properties)
        visitor.subscribe([other], on_assign=lambda *_: visitors.append(True))
        member.poll_until(lambda: [visitor.poll(0.05)] and visitors)
        await log.append([Produce(unique_name, b"")] * 3)
        member.poll_until(lambda: member.positions[unique_name] == 6)
        visitor.close()
    assert offsets(member.messages[unique_name]) == list(range(6))


def test_the_new_group_protocol_is_refused_where_it_is_only_a_preview(monkeypatch):
    monkeypatch.setattr("pabal.log.kafka.properties.LIBRDKAFKA", (2, 11))
    with pytest.raises(ValueError, match=r"needs confluent-kafka 2\.12"):
        KafkaLog({"bootstrap.servers": "127.0.0.1:1", "group.protocol": "consumer"})
