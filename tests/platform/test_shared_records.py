"""Recipients that share a log record still each have every guarantee."""

import signal
import time

import msgspec
import pytest
import pytest_asyncio

from pabal.domain import ids
from pabal.domain.messages import Content, Message
from pabal.domain.shared_records import SharedRecordPacker
from pabal.framework.topics import Topics
from pabal.log import Produce
from pabal.simulator import faults
from tests.platform.test_guarantees import inject, is_calling, until_all_taken
from tests.support.guarantees import Cause, check_bounded_repeats, check_no_loss
from tests.support.site import fcm_token, open_site_on, push
from tests.support.traffic import Traffic, log_of, reading
from tests.support.waiting import until

pytestmark = pytest.mark.asyncio(loop_scope="module")
IN_FLIGHT = 50


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def site(request, tmp_path_factory):
    folder, bulk = (
        tmp_path_factory.mktemp("shared"),
        f"concurrency = {IN_FLIGHT}\ntime_limit = 60\nattempts = 3",
    )
    async with open_site_on("cluster", request, folder, partitions=2, bulk=bulk) as site:
        yield site


def one_text(tokens, **fields):
    return push({}, lane="bulk", **fields) | {"to": [{"fcm": token} for token in tokens]}


def topics_of(site):
    return Topics(site.settings.topics.prefix)


async def test_a_kill_repeats_only_the_sends_in_flight_and_a_graceful_restart_none(site):
    inject(site, faults.Latency(0.03))
    traffic = Traffic(site)
    await traffic.send(traffic.to("fcm", 1500, lane="bulk"))
    await until(lambda: traffic.taken() > 150)
    inject(site, faults.Latency(3))  # So that the kill cannot fall between two rounds of calls.
    await until(lambda: is_calling(site.vendors.fcm, for_seconds=0.2))
    killed_at = time.time()
    await site.stop(signal.SIGKILL)
    inject(site, faults.Latency(0.03))
    await site.start()
    before = traffic.taken()
    await until(lambda: traffic.taken() > before + 100, timeout=90)
    assert await site.stop() == 0
    assert traffic.taken() < traffic.deliveries
    inject(site, faults.Latency(0))
    await site.start()
    await until_all_taken(traffic)
    arrivals = traffic.arrivals()
    check_no_loss(traffic.submitted, arrivals)
    repeats = check_bounded_repeats(
        arrivals, crashes=[killed_at], in_flight_cap=IN_FLIGHT, settle=5
    )
    assert 0 < repeats[Cause.CRASH] <= IN_FLIGHT
    for message in traffic.submitted[::100]:
        assert (await site.timeline(message.id))["status"] == "sent"
    async with log_of(site) as log, reading(log, topics_of(site).send("bulk", "android")) as read:
        await until(lambda: sum(len(record.value) for record in read) > 1500 * len(fcm_token()))
        assert len(read) <= 8


async def test_a_hung_a_retried_and_a_dead_lettered_recipient_delay_no_other(site):
    hung, retried, refused, *others = tokens = [fcm_token() for _ in range(200)]
    fcm = site.vendors.fcm
    fcm.inject(faults.Hang(tokens={hung}))
    fcm.inject(faults.Answer(503, tokens={retried}, count=2))
    fcm.inject(faults.Answer(500, tokens={refused}, retry_after=0))
    message_ids = await site.send(one_text(tokens))
    assert (await site.timeline(message_ids[1]))["status"] == "sent"
    assert (await site.timeline(message_ids[2]))["status"] == "failed"
    await until(lambda: all(site.received(token) for token in others))
    assert [len(site.received(token)) for token in (hung, retried, *others)] == [1, 3] + [1] * 197

    async with log_of(site) as log, reading(log, topics_of(site).dead_letters) as read:
        await until(lambda: read)
        assert [token for token in tokens if token.encode() in read[0].value] == [refused]
    fcm.heal()
    fcm.inject(faults.DropConnections())


async def test_copies_of_a_delivery_never_run_at_once_however_they_are_packed(site):
    inject(site, faults.Latency(0.3))
    tokens = [fcm_token() for _ in range(4)]
    [first_id] = await site.send(push({"fcm": fcm_token()}))
    messages = [
        Message(
            1, each, "tests", "push", "bulk", "fcm", token, Content(body="b"), 1e10, shared=True
        )
        for each, token in zip(ids.neighbours(first_id, b"\x81\x82\x83\x84"), tokens, strict=True)
    ]
    topic, records = topics_of(site).send("bulk", "android"), []
    for some in (messages, messages[1:], messages):
        packer = SharedRecordPacker()
        packer.add_all(some, "android")
        records += [Produce(topic, value, common.log_key()) for common, _, value in packer.pack()]
    alone = messages[0].delivery_to("android", tokens[0])
    records.append(Produce(topic, msgspec.json.encode(alone), alone.log_key()))
    before = await site.metric("pabal_replays_absorbed_total")
    async with log_of(site) as log:
        await log.append(records)
    await until(lambda: site.reaches("pabal_replays_absorbed_total", before + 8))
    assert [len(site.received(token)) for token in tokens] == [1] * 4


async def test_a_replay_leaves_a_throttled_recipient_to_its_retry(site):
    inject(site, faults.Latency(0))
    throttled, *_ = tokens = [fcm_token() for _ in range(3)]
    site.vendors.fcm.inject(faults.Throttle(tokens={throttled}, retry_after=600, count=1))
    topic = topics_of(site).send("bulk", "android")
    async with log_of(site) as log, reading(log, topic) as read:
        await site.send(one_text(tokens))
        [record] = await until(lambda: [r for r in read if throttled.encode() in r.value])
        await until(lambda: all(map(site.received, tokens)))
        before = await site.metric("pabal_replays_absorbed_total")
        await log.append([Produce(topic, record.value, record.key)])

    async def is_handled():
        is_absorbed = await site.reaches("pabal_replays_absorbed_total", before + 3)
        return is_absorbed or len(site.received(throttled)) > 1

    await until(is_handled)
    assert [len(site.received(token)) for token in tokens] == [1, 1, 1]


@pytest.mark.parametrize("route", ["android", ""], ids=["send", "resolve"])
async def test_a_damaged_shared_record_is_a_dead_letter(site, route):
    [message_id] = await site.send(push({"fcm": fcm_token()}))
    packer = SharedRecordPacker()
    message = Message(1, message_id, "t", "push", "bulk", "user", "u", Content(), 1e10, shared=True)
    packer.add_all([message], route)
    [(_, _, value)] = packer.pack()
    damaged, topics = value.replace(b'["u"]', b'["u","v"]'), topics_of(site)
    async with log_of(site) as log, reading(log, topics.dead_letters) as read:
        topic = topics.send("bulk", route) if route else topics.resolve("bulk")
        await log.append([Produce(topic, damaged)])
        await until(lambda: damaged in [record.value for record in read])
