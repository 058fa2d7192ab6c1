"""The guarantees under crashes and vendors' faults, judged by what the vendors received."""

import asyncio
import signal
import time
from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest

from pabal.framework.topics import Topics
from pabal.log import Produce
from pabal.simulator import faults
from tests.support.guarantees import (
    Cause,
    check_bounded_repeats,
    check_isolation,
    check_no_loss,
    check_no_stale_sends,
    check_no_stall,
    check_order,
)
from tests.support.site import BACK_ENDS, open_site, open_site_on
from tests.support.traffic import Traffic, log_of, reading, rewind
from tests.support.waiting import until

REBALANCES = ("Partitions revoked", "Partitions lost")
on_both = pytest.mark.parametrize("back_end", BACK_ENDS)


def inject(site, fault):
    for vendor in site.vendors.vendors.values():
        vendor.inject(fault)


def is_calling(vendor, for_seconds=0):
    latest = time.time() - for_seconds
    return any(push.ended_at is None and push.at <= latest for push in vendor.received[-50:])


def check_all(traffic, **excuses):
    """Returns the repeats by cause."""
    arrivals = traffic.arrivals()
    check_no_loss(traffic.submitted, arrivals)
    check_order(traffic.submitted, arrivals)
    check_no_stale_sends(traffic.submitted, arrivals, slack=10)
    return check_bounded_repeats(arrivals, **excuses)


async def until_all_taken(traffic):
    while not traffic.all_taken():
        taken = traffic.taken()
        await until(lambda taken=taken: traffic.taken() > taken, timeout=60)
        await asyncio.sleep(0.2)


@on_both
async def test_5000_pushes_survive_two_kills_and_a_replay_sends_nothing(
    back_end, request, tmp_path
):
    async with open_site_on(back_end, request, tmp_path, lane="concurrency = 200") as site:
        inject(site, faults.Latency(0.4))
        traffic, kills = Traffic(site), []
        await traffic.add_users(100)
        for _ in range(2):
            before = traffic.taken()
            await traffic.send(traffic.mixed(2500))
            await until(lambda before=before: traffic.taken() > before + 600, timeout=90)
            await until(lambda: is_calling(site.vendors.fcm))
            assert traffic.taken() < traffic.deliveries
            kills.append(time.time())
            await site.stop(signal.SIGKILL)
            await site.start()
        await until_all_taken(traffic)
        repeats = check_all(traffic, crashes=kills, in_flight_cap=2 * 200, settle=5)
        assert repeats[Cause.CRASH] > 0
        print(f"{traffic.deliveries} deliveries; repeats: {dict(repeats)}")
        for message in traffic.submitted[::25]:
            assert (await site.timeline(message.id))["status"] == "sent"

        assert await site.stop() == 0
        received = len(traffic.arrivals())
        group = f"{site.settings.topics.prefix}.send.realtime"
        async with log_of(site) as log:
            await asyncio.to_thread(rewind, log.group(group), [f"{group}.android", f"{group}.ios"])
        await site.start()
        await until(
            lambda: site.reaches("pabal_replays_absorbed_total", traffic.deliveries), timeout=90
        )
        assert len(traffic.arrivals()) == received


@on_both
async def test_a_graceful_restart_repeats_nothing(back_end, request, tmp_path):
    async with open_site_on(back_end, request, tmp_path, lane="concurrency = 100") as site:
        inject(site, faults.Latency(0.3))
        traffic = Traffic(site)
        await traffic.send(traffic.mixed(2000))
        await until(lambda: traffic.taken() > 200)
        assert await site.stop() == 0
        assert traffic.taken() < traffic.deliveries
        await site.start()
        await until_all_taken(traffic)
        assert check_all(traffic) == {}
        assert {line["level"] for line in site.logs()} == {"info"}


@on_both
async def test_calls_that_hang_for_ever_hold_up_nothing_else(back_end, request, tmp_path):
    async with open_site_on(back_end, request, tmp_path, lane="time_limit = 5") as site:
        traffic = Traffic(site)
        await traffic.send(traffic.to("fcm", 1) + traffic.to("apns", 1))
        await until_all_taken(traffic)
        inject(site, faults.Latency(0.02))
        inject(site, faults.Hang(share=0.01))
        sent = await traffic.send(traffic.to("fcm", 2000) + traffic.to("apns", 2000))
        await until_all_taken(traffic)

        arrivals = await traffic.arrivals_as_heard()
        hung = [arrival.n for arrival in arrivals if arrival.answered == "never"]
        assert len(hung) > 10
        assert check_bounded_repeats(arrivals)[Cause.UNANSWERED] >= len(hung)
        rebalances = sum(line["event"].startswith(REBALANCES) for line in site.logs())
        assert any(line["event"] == "Partitions assigned" for line in site.logs())
        others = [message for message in sent if message.n not in hung]
        check_no_stall(others, arrivals, longest_pause=4.5, rebalances=rebalances)


@pytest.mark.parametrize(
    "fault", [faults.DropConnections(), faults.Silence(), faults.GoAway()], ids=repr
)
async def test_every_resend_after_a_lost_connection_is_on_record(fault, tmp_path):
    async with open_site(tmp_path, lane="time_limit = 2\nconcurrency = 150") as site:
        inject(site, faults.Latency(0.2))
        traffic = Traffic(site)
        await traffic.send(traffic.to("fcm", 700) + traffic.to("apns", 700))
        await until(lambda: traffic.taken() > 300 and is_calling(site.vendors.fcm))
        cut = time.time()
        inject(site, fault)
        await until_all_taken(traffic)

        arrivals = await traffic.arrivals_as_heard()
        repeats = check_bounded_repeats(arrivals, cuts=[("fcm", cut), ("apns", cut)], settle=5)
        assert repeats or isinstance(fault, faults.GoAway)
        times = Counter(arrival.n for arrival in arrivals)
        for message in traffic.submitted:
            if times[message.n] > 1:
                [delivery] = (await site.timeline(message.id))["deliveries"]
                assert len(delivery["attempts"]) >= times[message.n]


async def test_a_bulk_flood_and_a_dead_vendor_do_not_hold_up_realtime(tmp_path):
    async with open_site(tmp_path, lane="concurrency = 20\ntime_limit = 100") as site:
        site.vendors.apns.inject(faults.Latency(1))
        site.vendors.fcm.inject(faults.Hang())
        traffic = Traffic(site)
        await traffic.send(traffic.to("apns", 5000, lane="bulk") + traffic.to("fcm", 1000))
        await until(lambda: site.vendors.fcm.received and traffic.taken())
        urgent = await traffic.send(traffic.to("apns", 20))
        for message in urgent:
            await site.timeline(message.id)
        # Behind either backlog they would wait for minutes.
        check_isolation(urgent, traffic.arrivals(), within=30)


@on_both
async def test_junk_and_refusals_go_to_dead_letters_with_their_cause(back_end, request, tmp_path):
    options = {"lane": "attempts = 2", "start": False}
    async with open_site_on(back_end, request, tmp_path, **options) as site:
        assert (await site.pabal("migrate")).returncode == 0
        topics = Topics(site.settings.topics.prefix)
        junk = [b"\xff not json", b'{"v":2}', b"[" * 100_000, b"", None]
        names = [topics.resolve("bulk"), topics.send("bulk", "ios"), topics.retry("bulk", "10s")]
        planted = [Produce(name, value) for name in [*names, topics.events] for value in junk]
        async with log_of(site) as log:
            await log.append(planted)

        await site.start()
        traffic = Traffic(site)
        await traffic.add_users(1)
        site.vendors.apns.inject(faults.Answer(503, "ServiceUnavailable", count=1))
        [through] = await traffic.send(traffic.mixed(1, lane="bulk"))
        assert (await site.timeline(through.id))["status"] == "sent"

        site.vendors.apns.inject(faults.Answer(403, "InvalidProviderToken"))
        site.vendors.fcm.inject(faults.Answer(500, "INTERNAL"))
        refused = await traffic.send(traffic.to("apns", 1) + traffic.to("fcm", 1))
        reasons = [(await site.timeline(message.id))["reason"] for message in refused]
        assert reasons == ["account_refused", "out_of_attempts"]

        await until(lambda: site.reaches("pabal_consumer_dead_letters_total", len(planted)))
        assert await site.stop() == 0
        async with log_of(site) as log, reading(log, topics.dead_letters) as letters:
            await until(lambda: len(letters) == len(planted) + 2)
    found = [(dict(letter.headers), letter.value) for letter in letters]
    assert Counter((h["pabal.dead.topic"].decode(), v) for h, v in found if v in junk) == Counter(
        (record.topic, record.value) for record in planted
    )
    assert {h["pabal.dead.cause"] for h, value in found if value not in junk} == {
        b"account_refused: ios: InvalidProviderToken",
        b"out_of_attempts: android: INTERNAL",
    }


async def test_wrong_settings_retire_no_device_for_good(tmp_path):
    async with open_site(tmp_path) as site:
        tokens = [f"{n:064x}" for n in range(30)]
        for token in tokens:
            await site.register(token, apns=token)
        assert await site.stop() == 0
        right = site.config.read_text()
        site.config.write_text(right + 'environment = "sandbox"\n')
        site.vendors.apns.inject(faults.Answer(400, "BadDeviceToken"))

        async def reasons():
            request = {"channel": "push", "lane": "bulk", "body": "Hi"}
            message_ids = await site.send(request | {"to": [{"user": token} for token in tokens]})
            return Counter([(await site.timeline(one))["reason"] for one in message_ids])

        async def have_their_devices_back():
            return await reasons() == {"account_refused": 30}

        await site.start()
        assert await reasons() == {"account_refused": 30}
        await until(have_their_devices_back)
        assert await site.stop() == 0
        site.config.write_text(right)
        site.vendors.apns.heal()
        await site.start()
        assert await reasons() == {None: 30}


async def test_scheduled_pushes_follow_a_renamed_provider_and_end_with_a_removed_one(tmp_path):
    async with open_site(tmp_path, start=False) as site:
        await site.start("--roles", "api")
        traffic, soon = Traffic(site), (datetime.now(UTC) + timedelta(seconds=3)).isoformat()
        requests = traffic.to("fcm", 1, send_at=soon) + traffic.to("apns", 1, send_at=soon)
        message_ids = await site.send(*requests)
        await site.stop()
        settings = site.config.read_text().partition("[providers.ios]")[0]
        site.config.write_text(settings.replace("providers.android", "providers.google"))
        await site.start()
        messages = [await site.timeline(message_id) for message_id in message_ids]
        assert [(m["status"], m["reason"]) for m in messages] == [
            ("sent", None),
            ("failed", "no_vendor"),
        ]
