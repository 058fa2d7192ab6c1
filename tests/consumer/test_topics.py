"""Options by topic, and subscription by pattern."""

import asyncio
import json
from collections import Counter

import pytest

from pabal.consumer import ParallelConsumer, Produce, Reject, subscription
from pabal.consumer.testing import MemoryLog, consume
from pabal.log import Topic
from pabal.log.embedded import EmbeddedLog
from pabal.log.kafka import KafkaLog
from tests.consumer.harness import forever, numbered, running
from tests.consumer.site import PROTOCOLS
from tests.support.waiting import until


@pytest.fixture(autouse=True)
def _discover_quickly(monkeypatch):
    monkeypatch.setattr(subscription, "DISCOVERY_INTERVAL", 0.05)
    monkeypatch.setattr(subscription, "_WAITING_PER_LISTING", 1)


@pytest.fixture(params=["memory", "embedded", *PROTOCOLS])
async def log(request, tmp_path):
    if request.param == "memory":
        made = MemoryLog()
    elif request.param == "embedded":
        made = EmbeddedLog(tmp_path / "log.db")
    else:
        broker = {"bootstrap.servers": request.getfixturevalue("kafka")}
        made = KafkaLog(broker | PROTOCOLS[request.param], partitions=1)
    yield made
    await made.close()


async def fill(log, topic, count=0):
    await log.create_topics([Topic(topic, 3600)])
    await log.append(numbered(count, topic=topic))


async def test_a_pattern_finds_new_topics_and_never_the_dead_letters(log, unique_name):
    first, later, dead = (f"{unique_name}.{each}" for each in ("first", "later", "dead"))
    calls, at_once, most = Counter(), Counter(), Counter()

    async def handle(record):
        calls[record.topic] += 1
        at_once[record.topic] += 1
        most[record.topic] = max(most[record.topic], at_once[record.topic])
        await asyncio.sleep(0.001)
        at_once[record.topic] -= 1
        if record.offset == 0:
            raise Reject

    await fill(log, dead)
    await fill(log, f"not.{unique_name}.this", 1)
    options = {"dead_letters": dead, "topic_concurrency": 2, "drain_time": 5}
    group, pattern = log.group(unique_name), rf"^{unique_name}\."
    async with running(group, handle, [pattern], **options) as consumer:
        await until(lambda: consumer.snapshot().running)
        await fill(log, first, 20)
        await until(lambda: consumer.snapshot().completed == 20)
        await fill(log, later, 20)
        await until(lambda: consumer.snapshot().completed == 40)
        await until(lambda: len(consumer.snapshot().partitions) == 2)
        assert [each.topic for each in consumer.snapshot().partitions] == [first, later]
    assert (calls, most) == ({first: 20, later: 20}, {first: 2, later: 2})


async def test_each_topic_has_its_own_handler_decoder_and_key():
    seen = []

    async def on_order(record):
        await asyncio.sleep(0.01 * (record.offset == 0))
        seen.append(("order", record.value["n"]))

    def on_audit(record):
        seen.append((record.topic, record.value))

    orders = [Produce("orders", json.dumps({"customer": 1, "n": n}), str(n)) for n in range(2)]
    await consume(
        {"^audit": on_audit, "orders": on_order, "audit.noisy": lambda record: None},
        [*orders, *(Produce(topic, "7") for topic in ("audit.a", "audit.b", "audit.noisy", "x"))],
        topics=["orders", "^audit"],
        decode={"orders": json.loads, "audit.a": int},
        key={"orders": lambda record: record.value["customer"]},
    )
    assert [each for each in seen if each[0] == "order"] == [("order", 0), ("order", 1)]
    assert {each for each in seen if each[0] != "order"} == {("audit.a", 7), ("audit.b", b"7")}


async def test_caps_are_found_by_name_and_then_by_pattern():
    log = MemoryLog()
    for topic in ("a.1", "a.2", "b"):
        await fill(log, topic, 9)

    async def handle(record):
        await forever()

    def in_flight():
        return [each.in_flight for each in consumer.snapshot().partitions]

    async with running(log, handle, ["^."], topic_concurrency={"^a": 2, "a.2": 3}) as consumer:
        await until(lambda: in_flight() == [2, 3, 9])


async def test_a_deleted_topic_is_given_up():
    log = MemoryLog()
    await fill(log, "a")
    await fill(log, "__consumer_offsets")
    async with running(log, print, ["^.*"]) as consumer:
        await until(lambda: [each.topic for each in consumer.snapshot().partitions] == ["a"])

        async def none():
            return []

        log.topic_names = none
        await until(lambda: not consumer.snapshot().partitions)


@pytest.mark.parametrize(
    ("topics", "options", "complaint"),
    [
        (["^("], {}, "invalid pattern"),
        (["a", "b"], {"handler": {"a": print}}, r"handler has no entry for \['b'\]"),
        (["^a"], {"handler": {"a1": print}}, r"handler has no entry for \['\^a'\]"),
        (["^a"], {"decode": {"b": int}}, "decode names topics that are not read"),
        (["a"], {"key": {"^b": id}}, "key names topics that are not read"),
        (["a"], {"handler": {"a": None}}, "handler has no entry"),
        (["a"], {"decode": {"a": forever}}, "must not be async"),
        (["a"], {"decode": {"a": "json"}}, "decode must be a Callable"),
    ],
)
def test_a_mistake_is_refused_at_once(topics, options, complaint):
    with pytest.raises((ValueError, TypeError), match=complaint):
        ParallelConsumer(MemoryLog().group("group"), topics, **{"handler": print, **options})
