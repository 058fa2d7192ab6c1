"""Real processes on real Kafka, stopped, killed and frozen. The protocols run side by side."""

import asyncio
import signal
from contextlib import AsyncExitStack

import pytest
from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient, NewTopic

from pabal.consumer import Produce, offset_map
from tests.consumer.fleet import PATIENCE, Fleet
from tests.consumer.harness import Seen
from tests.consumer.site import PROTOCOLS, Site
from tests.support.services import kafka_server
from tests.support.waiting import until


async def restart_kill_and_freeze(fleet):
    async with fleet.traffic():
        for name in ("a", "b", "c"):
            fleet.start(name)
        await fleet.at_work("a", "b", "c")
        for old, new in {"a": "killed", "b": "frozen", "c": "survivor"}.items():
            await fleet.stop(old)
            fleet.start(new)
            await fleet.at_work(new)
        await fleet.at_work("killed", "frozen", "survivor")
        await fleet.caught_up()
        assert fleet.repeated() == {}

        fleet.members["frozen"].send_signal(signal.SIGUSR1)
        await until(lambda: fleet.values("frozen"), PATIENCE)
        fleet.members["killed"].kill()
        await fleet.caught_up()  # which takes the sessions of both to run out
        taken_over, woken_at = set(fleet.values("end", "survivor")), len(fleet.journal())
        fleet.members["frozen"].send_signal(signal.SIGCONT)
        await until(lambda: fleet.values("start", "frozen", since=woken_at), PATIENCE)
        await fleet.at_work("frozen", "survivor")

    assert taken_over.isdisjoint(fleet.values("start", "frozen", since=woken_at))
    assert {members[0] for members in fleet.repeated().values()} <= {"killed", "frozen"}
    fleet.assert_each_key_in_order()


async def test_three_consumers_lose_nothing_to_restarts_a_kill_and_a_freeze(
    kafka, unique_name, tmp_path
):
    async with AsyncExitStack() as stack, asyncio.TaskGroup() as runs:
        for name, protocol in PROTOCOLS.items():
            fleet = Fleet(kafka, f"{unique_name}-{name}", tmp_path, protocol)
            runs.create_task(restart_kill_and_freeze(stack.enter_context(fleet)))


async def test_a_million_finish_behind_a_stuck_record_and_only_it_repeats(
    kafka, unique_name, tmp_path
):
    count = 1_200_000  # past the widest bitset, so that the map changes its form on the way
    with Fleet(kafka, unique_name, tmp_path, PROTOCOLS["eager"]) as fleet:
        await fleet.fill([Produce(fleet.topic, b"", "stuck")])
        producer = Producer({"bootstrap.servers": kafka, "queue.buffering.max.messages": count})
        for number in range(count):
            producer.produce(fleet.topic, b"value", b"%d" % number)
        assert producer.flush(PATIENCE) == 0
        fleet.start("first", "stuck_on_the_first")
        all_but_one = offset_map.encode(offset_map.OffsetMap(0, ((1, count + 1),)))
        await until(lambda: fleet.committed() == (0, all_but_one), PATIENCE)
        fleet.members["first"].kill()
        memory = fleet.values("memory")
        assert max(memory) - memory[2] < 50 << 20  # the records together take 400 MB
        async with fleet.consumer(again := Seen()):
            await until(lambda: fleet.committed() == (count + 1, None), PATIENCE)
    assert again == [0]


@pytest.fixture(scope="module")
def own_broker():
    with kafka_server({"log.cleaner.backoff.ms": 100}) as broker:
        yield broker


async def test_pending_records_that_were_compacted_away_do_not_hold_the_commit(
    own_broker, unique_name
):
    admin = AdminClient({"bootstrap.servers": own_broker.address})
    eagerly = {"cleanup.policy": "compact", "min.cleanable.dirty.ratio": "0", "segment.ms": "1"}
    admin.create_topics([NewTopic(unique_name, 1, 1, config=eagerly)])[unique_name].result(30)
    with Site(own_broker.address, unique_name) as site:
        await site.fill([Produce(site.topic, b"", key) for key in "abcde"])
        site.commit(0, offset_map.encode(offset_map.OffsetMap(0, ((1, 2), (4, 5)))))
        for keys in ("ac", "z"):  # the newest segment is never compacted
            await site.fill([Produce(site.topic, b"", key) for key in keys])
        await until(lambda: [each.offset() for each in site.read(site.topic, 2)] == [1, 3])
        async with site.consumer(again := Seen()):
            await until(lambda: site.committed() == (8, None))
    assert again == [3, 5, 6, 7]


async def test_a_header_name_that_is_not_text_stops_nothing(own_broker, unique_name):
    headers, seen = [("first", b"1"), ("QQQQ", b"2"), ("QQQQ", None), ("last", b"3")], []

    async def handle(record):
        seen.append((record.key, record.value, record.headers))

    with Site(own_broker.address, unique_name) as site:
        await site.fill([Produce(site.topic, b"value", b"key", headers)] * 100)
        # Producers in C or Go can write such a name, and Python's cannot.
        (segment,) = own_broker.folder.glob(f"data/{site.topic}-0/*.log")
        with segment.open("r+b") as file:
            file.write(segment.read_bytes().replace(b"QQQQ", b"\xff\xfe\xfd\xfc"))
        async with site.consumer(handle):
            await until(lambda: site.committed() == (100, None))
    mended = [(name.replace("QQQQ", "\ufffd"), content) for name, content in headers]
    assert seen == [(b"key", b"value", mended)] * 100


async def test_a_stop_ends_with_the_broker_gone_and_the_others_go_on_when_it_is_back(
    own_broker, unique_name, tmp_path
):
    async with AsyncExitStack() as stack:
        fleets = []
        for name, protocol in PROTOCOLS.items():
            fleet = Fleet(own_broker.address, f"{unique_name}-{name}", tmp_path, protocol)
            fleets.append(stack.enter_context(fleet))
            await stack.enter_async_context(fleet.traffic())
            fleet.start("staying")
            fleet.start("leaving", LAST_COMMIT_TIME="2")
        await asyncio.gather(*(fleet.at_work("staying", "leaving") for fleet in fleets))
        own_broker.kill()
        try:
            await asyncio.gather(*(fleet.stop("leaving") for fleet in fleets))
        finally:
            await asyncio.to_thread(own_broker.start)
        await asyncio.gather(*(fleet.at_work("staying") for fleet in fleets))
    for fleet in fleets:
        fleet.assert_each_key_in_order()
