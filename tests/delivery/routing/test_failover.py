"""Vendors falling sick under load, with no person to help."""

import asyncio
import signal
import time
from collections import Counter
from contextlib import asynccontextmanager
from random import Random

import pytest

from pabal.delivery.routing.receipt_breaker import SLOT
from pabal.simulator import faults
from tests.support.guarantees import check_bounded_repeats, check_isolation, check_no_loss
from tests.support.site import BACK_ENDS, PUSH, open_site, open_site_on, phone, push, text
from tests.support.traffic import Traffic
from tests.support.waiting import until

TWO = {"solapi": {}, "nhn": {}}
CARRIERS = ["skt"] * 5 + ["kt"] * 3 + ["lgu"] * 2


@asynccontextmanager
async def texting(traffic, recipient=phone):
    """200 texts a second, or as many as the machine can post, for two minutes at most."""

    random = Random(1)

    async def post():
        began = time.monotonic()
        for tick in range(1200):
            await traffic.send(
                traffic.texts([recipient(c) for c in random.sample(CARRIERS * 2, 20)])
            )
            await asyncio.sleep(began + (tick + 1) / 10 - time.monotonic())
            if stopping:
                print(f"posted {len(traffic.submitted) / (time.monotonic() - began):.0f} a second")
                return

    stopping, posting = False, asyncio.create_task(post())
    try:
        yield
    finally:
        stopping = True
        await posting


def solapis_share(site, last=300, of=lambda push: True):
    """Of the latest texts that reached either vendor."""
    return sum(push.vendor == "solapi" for push in latest_texts(site, last, of)) / last


def latest_texts(site, last, of):
    both = site.vendors.solapi.received[-5 * last :] + site.vendors.nhn.received[-5 * last :]
    return sorted(filter(of, both), key=lambda push: push.at)[-last:]


def report(what, seconds):
    """Timings are for reading, with `pytest -rP`. A loaded machine must not fail the test."""
    print(f"{what}: {seconds:.1f} s")


@pytest.mark.parametrize(
    "fault",
    [faults.Answer(503), faults.Refuse("1030"), faults.Hang()],
    ids=["503", "balance", "hang"],
)
async def test_traffic_leaves_a_failing_vendor_and_returns_when_it_heals(fault, request, tmp_path):
    async with open_site_on(
        "cluster", request, tmp_path, providers=TWO, lane="time_limit = 3"
    ) as site:
        traffic = Traffic(site)
        async with texting(traffic):
            await until(lambda: solapis_share(site) > 0.3)
            site.vendors.solapi.inject(fault)
            sick_at = time.time()
            await until(lambda: site.reaches("pabal_breaker_open", 1))
            await until(lambda: solapis_share(site) < 0.02)
            report("left after the fault began", time.time() - sick_at)
            site.vendors.solapi.heal()
            healed_at = time.time()
            await until(lambda: solapis_share(site) > 0.3, timeout=60)
            report("back to 30% after healing", time.time() - healed_at)
        await until(traffic.all_taken, timeout=60)

        arrivals = await traffic.arrivals_as_heard()
        check_no_loss(traffic.submitted, arrivals)
        check_bounded_repeats(arrivals)
        touched = {arrival.n for arrival in arrivals if arrival.vendor == "solapi"}
        others = [m for m in traffic.submitted if m.n not in touched and m.accepted_at > sick_at]
        check_isolation(others, arrivals, within=2.9, share=0.9)
        first = {a.n: a.at for a in reversed(arrivals)}
        report("longest wait of the others", max(first[m.n] - m.accepted_at for m in others))


@pytest.mark.parametrize(
    "fault", [faults.NeverReport, faults.FailDelivery], ids=["silent", "failed"]
)
@pytest.mark.parametrize("known", [True, False], ids=["known", "unknown"])
async def test_a_carrier_that_a_vendor_cannot_reach_is_moved_and_returns(
    fault, known, request, tmp_path
):
    window = 5

    def recipient(carrier):
        return {"phone": phone(carrier)} | ({"carrier": carrier} if known else {})

    def on_kt(push):
        return push.token.endswith("5")

    async def is_avoided():
        avoided = (await site.http.get("/v1/routes/sms")).json()["avoided"]
        paths = {(each["provider"], each["carrier"]) for each in avoided}
        return ("solapi", "kt" if known else "unknown") in paths

    def gets_only_probes():
        """Probes go by the clock, so they are a larger share of a slow machine's texts."""
        latest = latest_texts(site, 100, on_kt)
        probes = (latest[-1].at - latest[0].at) / (SLOT * window)
        return sum(push.vendor == "solapi" for push in latest) <= probes + 1

    back_end = "cluster" if known else "embedded"
    async with open_site_on(back_end, request, tmp_path, providers=TWO, window=window) as site:
        traffic = Traffic(site)
        async with texting(traffic, recipient):
            await until(lambda: solapis_share(site, 100, on_kt) > 0.3)
            site.vendors.solapi.inject(fault(carrier="kt"))
            sick_at = time.time()
            await until(is_avoided, timeout=60)
            await until(gets_only_probes, timeout=60)
            report(f"left, with a window of {window} s", time.time() - sick_at)
            if known:
                await until(lambda: solapis_share(site, 100, lambda push: not on_kt(push)) > 0.3)
            site.vendors.solapi.heal()
            healed_at = time.time()
            await until(lambda: solapis_share(site, 100, on_kt) > 0.3, timeout=90)
            report("back to 30% after healing", time.time() - healed_at)
        await until(traffic.all_taken, timeout=60)
        assert check_bounded_repeats(traffic.arrivals()) == {}


async def test_a_zero_weight_holds_and_with_no_vendor_texts_wait_until_they_expire(tmp_path):
    async with open_site(tmp_path, providers={"solapi": {}, "nhn": {"weight": 0}}) as site:
        site.vendors.solapi.inject(faults.Answer(503))
        traffic = Traffic(site)
        lasting = await traffic.send(traffic.texts([phone() for _ in range(200)]))
        await until(lambda: site.reaches("pabal_breaker_open", 1))
        assert (await site.fate(text(phone(), "brief", ttl=2)))["status"] == "expired"

        began = time.monotonic()
        assert await site.stop() == 0
        report("drained with every text waiting", time.monotonic() - began)
        site.vendors.solapi.heal()
        await site.start()
        for message in lasting:
            assert (await site.timeline(message.id))["status"] == "delivered"
        assert site.vendors.nhn.received == []


async def test_texts_that_only_a_busy_vendor_can_carry_step_aside(tmp_path):
    providers = {"solapi": {}, "twilio": {"rate": 0.2}}
    toml = '[sms]\ncountries = ["KR", "US"]'
    async with open_site(tmp_path, toml, providers=providers, lane="concurrency = 5") as site:
        await site.send(*(text(f"+1201555{n:04}") for n in range(100, 140)))
        domestic = text(phone(), body="가" * 900)
        await site.http.put("/v1/routes/sms", json={"weights": {"solapi": 1_000_000, "twilio": 1}})
        assert (await site.fate(domestic))["status"] == "delivered"
        assert len(site.vendors.twilio.received) < 25


async def test_recipients_own_faults_count_against_no_vendor(tmp_path):
    async with open_site(tmp_path, providers={"solapi": {}}, window=1) as site:
        for fault in (
            faults.Refuse("1061"),
            faults.FailDelivery("3043"),
            faults.FailDelivery("3032"),
        ):
            site.vendors.solapi.heal()
            site.vendors.solapi.inject(fault)
            for message_id in await site.send(*(text(phone()) for _ in range(100))):
                assert (await site.timeline(message_id))["status"] == "failed"
        assert "breaker opened" not in site.log_file.read_text()


async def test_a_receipt_spares_the_repeat_of_an_unanswered_text(tmp_path):
    options = {"providers": {"solapi": {}}, "lane": "time_limit = 2", "start": False}
    async with open_site(tmp_path, **options) as site:
        site.config.write_text(site.config.read_text().replace("delay = 0.", "delay = 5."))
        await site.start()
        site.vendors.solapi.inject(faults.Hang(taken=True))
        assert (await site.fate(text(phone())))["status"] == "delivered"
        await until(lambda: site.reaches("pabal_replays_absorbed_total", 1))
        assert len(site.vendors.solapi.received) == 1


@pytest.mark.parametrize("vendor", ["solapi", "nhn", "twilio"])
async def test_the_failure_of_an_unanswered_attempt_does_not_end_the_next(vendor, tmp_path):
    async with open_site(tmp_path, providers={vendor: {}}, lane="time_limit = 2") as site:
        simulator = site.vendors.vendors[vendor]
        simulator.inject(faults.Hang(taken=True, count=1))
        simulator.inject(faults.FailDelivery(count=1))
        simulator.inject(faults.ReceiptDelay(1))
        assert (await site.fate(text(phone())))["status"] == "delivered"
        assert simulator.received[0].content.delivered is False


async def test_failing_over_does_not_return_to_a_vendor_before_its_retry_after(tmp_path):
    async with open_site(tmp_path, providers=TWO | {"twilio": {}}) as site:
        for vendor in TWO:
            site.vendors.vendors[vendor].inject(faults.Throttle(retry_after=600, count=1))
        site.vendors.twilio.inject(faults.Answer(503, count=2))
        weights = dict.fromkeys(TWO, 10**6) | {"twilio": 1}
        await site.http.put("/v1/routes/sms", json={"weights": weights})
        await site.follows("sms", weights)
        assert (await site.fate(text(phone(), ttl=900)))["status"] == "delivered"
        assert [len(site.vendors.vendors[vendor].received) for vendor in TWO] == [1, 1]


async def test_a_text_expires_at_once_if_every_vendor_asks_for_more_than_its_life(tmp_path):
    async with open_site(tmp_path, providers=TWO) as site:
        for vendor in TWO:
            site.vendors.vendors[vendor].inject(faults.Throttle(retry_after=900))
        assert (await site.fate(text(phone(), ttl=600)))["status"] == "expired"
        assert [len(site.vendors.vendors[vendor].received) for vendor in TWO] == [1, 1]


@pytest.mark.parametrize("back_end", BACK_ENDS)
async def test_a_fallback_happens_once_across_crashes_and_replays(back_end, request, tmp_path):
    options = {"providers": PUSH | {"solapi": {}}, "start": False}
    async with open_site_on(back_end, request, tmp_path, **options) as site:
        await site.start("--roles", "api,resolve,send,retry,history")
        numbers = {f"user-{n}": phone() for n in range(20)}
        for user, number in numbers.items():
            await site.http.put(f"/v1/users/{user}", json={"phone": number})
            await site.register(user, fcm=f"token-of-{user}")
        site.vendors.fcm.inject(faults.DeadTokens({f"token-of-user-{n}" for n in range(10)}))
        requests = [push({"user": user}, fallback=["sms"]) for user in numbers]
        key = {"Idempotency-Key": "once"}
        message_ids = await site.send(*requests, **key)
        for message_id in message_ids:
            await site.timeline(message_id, when=lambda message: message["deliveries"])
        assert not (await site.timeline(message_ids[0], when=bool))["final"]

        await site.stop(signal.SIGKILL)
        await site.start()
        for user in numbers:  # The repeat will find no device, where the first found one.
            await site.http.request(
                "DELETE", f"/v1/users/{user}/devices", json={"fcm": f"token-of-{user}"}
            )
        await site.send(*requests, **key)
        await site.http.put("/v1/users/last", json={"phone": phone()})
        await site.fate(push({"user": "last"}, fallback=["sms"]))
        statuses = [(await site.timeline(message_id))["status"] for message_id in message_ids]
        assert statuses == ["delivered"] * 10 + ["sent"] * 10
        assert [len(site.received(number)) for number in numbers.values()] == [1] * 10 + [0] * 10


async def test_with_fcm_wholly_hung_apns_and_sms_in_its_lane_go_on(tmp_path):
    options = {"providers": PUSH | TWO, "lane": "concurrency = 50\ntime_limit = 100"}
    async with open_site(tmp_path, **options) as site:
        site.vendors.fcm.inject(faults.Hang())
        traffic = Traffic(site)
        await traffic.send(traffic.to("fcm", 3000))
        await until(lambda: site.vendors.fcm.received)
        others = await traffic.send(
            traffic.to("apns", 100) + traffic.texts([phone() for _ in range(100)])
        )
        await until(lambda: traffic.taken() == 200)
        check_isolation(others, traffic.arrivals(), within=30)
        report(
            "longest wait",
            max(a.at for a in traffic.arrivals() if a.answered == "accepted")
            - others[0].accepted_at,
        )


@pytest.mark.parametrize("back_end", BACK_ENDS)
async def test_a_rate_holds_over_all_processes_and_realtime_keeps_its_share(
    back_end, request, tmp_path
):
    options = {"providers": {"android": {"rate": 100}}, "start": False, "partitions": 2}
    async with open_site_on(back_end, request, tmp_path, **options) as site:
        await site.start("--workers", "2" if back_end == "cluster" else "1")
        traffic = Traffic(site)
        [first] = await traffic.send(traffic.to("fcm", 1, lane="bulk"))
        await site.timeline(first.id)  # Time spent starting would loosen the bound below.
        site.vendors.fcm.inject(faults.Answer(503, "UNAVAILABLE", share=0.2))
        flood = traffic.to("fcm", 10_000, lane="bulk")
        began = time.time()
        await traffic.send(flood)
        await until(lambda: len(site.vendors.fcm.received) > 400, timeout=60)
        times = [push.at for push in site.vendors.fcm.received if push.at >= began]
        site.vendors.fcm.heal()
        urgent = await traffic.send(traffic.to("fcm", 5))
        for message in urgent:
            await site.timeline(message.id)
        # Not from the first arrival, which may come long after it was allowed.
        assert len(times) <= 80 * (times[-1] - began + 0.5) + 10
        check_isolation(urgent, traffic.arrivals(), within=10)
        waits = [site.received(m.tokens[0])[0].at - m.accepted_at for m in urgent]
        print(
            f"bulk: {len(times) / (times[-1] - times[0]):.0f}/s; realtime waited {max(waits):.3f} s"
        )


async def test_a_429_for_one_device_slows_only_it_and_for_many_the_provider(tmp_path):
    async with open_site(tmp_path, lane="concurrency = 10") as site:
        traffic = Traffic(site)
        site.vendors.fcm.inject(faults.Throttle(retry_after=600, tokens={"busy"}))
        await site.send(*[push({"fcm": "busy"}, lane="bulk")] * 50)
        await traffic.send(traffic.to("fcm", 50, lane="bulk"))
        await until(lambda: traffic.taken() == 50)

        await asyncio.sleep(1)  # The share of 429s is of one second's answers.
        site.vendors.fcm.inject(faults.Throttle(retry_after=3, count=30))
        await traffic.send(traffic.to("fcm", 200, lane="bulk"))
        await until(traffic.all_taken)
        later = site.vendors.fcm.received[100:]
        in_the_pause = Counter(push.status for push in later if push.at < later[0].at + 2.5)
        assert set(in_the_pause) == {429}
