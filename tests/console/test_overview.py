"""The overview during vendors' faults, compared with what the simulators recorded.

The tests share one site, so each expects the record of everything that was sent so far.
"""

import itertools
from collections import defaultdict

import pytest
import pytest_asyncio
from playwright.async_api import expect

from pabal.simulator import carrier_of, faults
from tests.console.browser import press, shows
from tests.support.site import fcm_token, open_site, phone, push, text
from tests.support.store import open_store
from tests.support.waiting import until

pytestmark = pytest.mark.asyncio(loop_scope="module")

QUICK_ALERTS = "[alerts]\ninterval = 0.25\nopen_after = 0.5\nclose_after = 0.5\n"
KT, SKT = [phone("kt") for _ in range(10)], [phone("skt") for _ in range(2)]
_serials = itertools.count()


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def running_site(tmp_path_factory):
    """Sends texts through solapi alone, and has learned the carriers of `KT` and `SKT`."""
    providers = {"android": {}, "solapi": {}, "nhn": {}}
    options = {"lane": "attempts = 2", "providers": providers, "window": 2}
    options["bulk"] = "time_limit = 120"  # So that a hung vendor's backlog stays to be seen.
    async with open_site(tmp_path_factory.mktemp("site"), QUICK_ALERTS, **options) as site:
        site.key = site.http.headers["Authorization"].removeprefix("Bearer ")
        site.issuer = site.url
        await route_to(site, solapi=1, nhn=0)
        await deliver(site, KT + SKT)
        await learned(site, KT + SKT)
        yield site


async def route_to(site, **weights):
    await site.http.put("/v1/routes/sms", json={"weights": weights})
    await site.follows("sms", weights)


async def deliver(site, numbers, when=lambda message: message["final"]):
    for message_id in await site.send(*(text(number, next(_serials)) for number in numbers)):
        await site.timeline(message_id, when)


async def learned(site, numbers):
    async with open_store(site.settings) as store:

        async def has_all():
            return await store.users.carriers(numbers) == {n: carrier_of(n) for n in numbers}

        await until(has_all)


def share(calls, field):
    permille = 1000 * sum(bool(call.payload[field]) for call in calls) // len(calls)
    return f"{permille / 10:g}%"


@pytest.mark.parametrize(
    "fault",
    [
        faults.NeverReport(carrier="kt"),
        faults.FailDelivery(carrier="kt"),
        *(faults.Refuse(code=code, carrier="kt") for code in (2254, 1024, 1999)),
    ],
    ids=["never_report", "fail_delivery", "2254", "1024", "1999"],
)
async def test_the_figures_are_those_of_the_vendors_record(page, site, fault):
    solapi = site.vendors.solapi
    await deliver(site, KT + SKT)  # Successes between the faults keep every breaker closed.
    solapi.inject(fault)
    is_silent = isinstance(fault, faults.NeverReport)
    await deliver(site, KT[:1], lambda m: m["status"] == "sent" if is_silent else m["final"])

    calls, by_text = list(solapi.received), defaultdict(list)
    for call in calls:
        by_text[call.payload["text"]].append(call.payload)
    lost = [tries[-1] for tries in by_text.values() if not tries[-1]["delivered"]]
    silent = sum(last["taken"] and last["result"] is None for last in lost)
    kt = [call for call in calls if call.token in KT]

    async def is_counted():  # Saves waiting for the page's next refresh.
        [totals] = (await site.http.get("/v1/stats?by=")).json()["totals"]
        return sum(totals["receipts"].values()) == sum(call.payload["taken"] for call in calls)

    await until(is_counted)
    await page.goto("/console/")
    row = page.locator(".vendors").get_by_role("row", name="solapi")
    rates = share(calls, "taken"), share(calls, "delivered"), "100%", share(kt, "delivered")
    await expect(row.locator(".number")).to_have_text([str(len(calls)), *rates, "–", "–"])
    badges = {"not delivered": len(lost) - silent, "with no receipt": silent}
    await expect(page.locator(".lane.realtime .badge")).to_have_text(
        [f"{count} {words}" for words, count in badges.items() if count]
    )


async def test_carriers_are_learned_from_nhn_and_the_form_says_what_a_rule_reaches(page, site):
    numbers = [phone("kt"), phone("kt"), phone("lgu")]
    await route_to(site, solapi=0, nhn=1)
    await deliver(site, numbers)
    await learned(site, numbers)
    await deliver(site, numbers[:1])
    await route_to(site, solapi=1, nhn=0)

    await page.goto("/console/")
    volumes = page.locator(".card", has_text="Texts by carrier").get_by_role("row", name="nhn")
    await expect(volumes.get_by_role("cell").nth(1)).to_have_text("4")
    await expect(volumes.get_by_role("cell").last).to_have_text("3 (75%)")

    vendors = site.vendors.solapi, site.vendors.nhn
    texts = [call.token for vendor in vendors for call in vendor.received if call.payload["taken"]]
    await page.goto("/console/#/weights")
    await press(page, "Change SMS")
    await shows(page, f"that was {len(texts) - len(set(texts))} of {len(texts)} texts")


@pytest.mark.parametrize("locale", ["ko-KR"])
async def test_an_alert_names_the_vendor_and_carrier_in_korean_and_closes(page, site):
    numbers = [phone("kt") for _ in range(30)]
    await route_to(site, solapi=1000, nhn=1)
    site.vendors.solapi.inject(faults.FailDelivery(carrier="kt"))
    await deliver(site, numbers)

    async def vendor_alerts():
        alerts = (await site.http.get("/v1/alerts")).json()["items"]
        return [alert for alert in alerts if alert["subject"] in ("vendor:solapi", "vendor:nhn")]

    await until(vendor_alerts)
    await page.goto("/console/")
    await shows(page, "solapi 벤더의 메시지가 도달하지 않습니다", "Carrier kt", "실패 발생")
    await expect(page.locator(".alerts")).not_to_contain_text("unknown")
    site.vendors.solapi.heal()
    probes = itertools.cycle(numbers)

    async def has_closed():
        await site.send(text(next(probes), next(_serials)))
        return all(alert["closed_at"] for alert in await vendor_alerts())

    await until(has_closed)
    assert "vendor:nhn" not in {alert["subject"] for alert in await vendor_alerts()}


async def test_a_lanes_backlog_counts_the_messages_in_shared_records(page, site):
    site.vendors.fcm.inject(faults.Hang())
    request = push({}, lane="bulk") | {"to": [{"fcm": fcm_token()} for _ in range(600)]}
    assert (await site.http.post("/v1/messages", json=request)).status_code == 202

    async def is_measured():  # Until the senders have reported every record, it is an estimate.
        lanes = (await site.call("GET", "lanes"))["items"]
        return {each["lane"]: each["backlog"] for each in lanes}["bulk"] == 600

    await until(is_measured)
    await page.goto("/console/")
    await expect(page.locator(".lane.bulk .pair .reading strong").first).to_have_text("600")
