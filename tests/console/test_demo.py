"""The demo as a newcomer uses it: what its page shows is compared with the simulators' records."""

import asyncio
import re

import httpx
import pytest
import pytest_asyncio
from playwright.async_api import expect

from pabal.cli.demo_platform import open_demo
from tests.console.browser import fill_in, press, shows
from tests.support.waiting import until

pytestmark = pytest.mark.asyncio(loop_scope="module")


class DemoSite:
    """As much of a `Site` as the browser's fixtures need."""

    def __init__(self, demo, http):
        self.url = self.issuer = demo.url
        self.key, self.vendors, self.http = demo.key, demo.vendors, http

    def delivered(self, address):
        """The texts or emails that reached an address, oldest first."""
        received = [each for vendor in self.vendors.vendors.values() for each in vendor.received]
        theirs = sorted((each for each in received if each.token == address), key=lambda r: r.at)
        return [each.content for each in theirs if each.content.delivered]


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def running_site():
    async with open_demo("127.0.0.1:0", asyncio.Event()) as demo:
        options = {"headers": {"Authorization": f"Bearer {demo.key}"}, "trust_env": False}
        async with httpx.AsyncClient(base_url=demo.url, timeout=60, **options) as http:
            yield DemoSite(demo, http)


def messages_on(page, phone):
    return page.get_by_role("region", name=phone, exact=True).get_by_role("listitem")


async def test_each_example_reaches_the_phones_as_the_simulators_recorded_it(page, site):
    await page.goto("/console/#/demo")
    for example in ("Push, or else SMS", "AlimTalk", "SMS advertisement", "Email receipt"):
        await press(page, example)
    # The user with no device gets an SMS in place of the push.
    await expect(messages_on(page, "u-18")).to_have_count(4)
    await expect(messages_on(page, "u-19")).to_have_count(4)
    await expect(messages_on(page, "u-17")).to_have_count(5)  # The latest of six.

    recorded = site.delivered("+821020000000") + site.delivered("u-18@example.com")
    shown = await messages_on(page, "u-18").locator(".bubble p:last-child").all_text_contents()
    assert sorted(shown) == sorted(content.text for content in recorded)
    assert {"ATA", "SMS", "EMAIL"} <= {content.type for content in recorded}
    assert any(text.startswith("(광고)") and "080" in text for text in shown)
    english = "".join(await messages_on(page, "u-19").all_text_contents())
    assert "Alex, your food arrives in 5 min." in english
    assert "Alex, you paid ₩23,500." in english

    await press(page, "Inbox message")
    await page.get_by_role("link", name="u-19").click()
    await expect(page.locator("dt:text('Unread in the inbox') + dd")).to_have_text("1")


async def test_the_example_campaign_reaches_its_audience_at_a_cost(page, site):
    await page.goto("/console/#/demo")
    await press(page, "Campaign to gold customers")
    await page.wait_for_url(re.compile("#/campaigns/"))
    campaign = f"/v1/campaigns/{page.url.rpartition('/')[2]}"

    async def started():
        return (await site.http.post(f"{campaign}/start")).is_success

    await until(started, timeout=60)
    await page.goto("/console/#/demo?to=010-4000-0004")
    await expect(messages_on(page, "+821040000004")).to_contain_text("고객4님")
    assert site.delivered("+821040000001") == []

    async def cost():
        return (await site.http.get("/v1/usage")).json()["cost"]

    await until(cost, timeout=60)


async def test_a_broken_carrier_gets_nothing_until_the_vendor_is_healed(page, site):
    kt, skt, solapi = "+821050000005", "+821050000000", site.vendors.solapi

    async def send(body):
        request = {"channel": "sms", "lane": "realtime", "body": body}
        request["to"] = [{"phone": kt}, {"phone": skt}]
        assert (await site.http.post("/v1/messages", json=request)).is_success
        await until(lambda: any(content.text == body for content in site.delivered(skt)))

    await page.goto(f"/console/#/demo?to={kt.replace('+', '%2B')}")
    row, dialog = page.get_by_role("row", name="solapi"), page.get_by_role("dialog")
    await press(row, "Break")
    await expect(dialog.get_by_label("Carrier")).to_be_disabled()
    await fill_in(dialog, Fault="Accepts texts, then loses them", Carrier="KT")
    await press(dialog, "Break it")
    await shows(page, "Accepts texts, then loses them · KT")
    await send("Lost")
    await until(lambda: any(each.token == kt and each.accepted for each in solapi.received))

    await press(row, "Heal")
    await expect(row).to_contain_text("Healthy")
    await send("Arrived")
    await expect(messages_on(page, kt)).to_have_text([re.compile("Arrived$")])
    assert [content.text for content in site.delivered(kt)] == ["Arrived"]
    await expect(row.get_by_role("cell").last).to_have_text(str(solapi.counts.accepted))


async def test_a_vendor_takes_only_the_faults_that_it_offers(site):
    for vendor in (await site.http.get("/v1/demo/vendors")).json()["items"]:
        path = f"/v1/demo/vendors/{vendor['name']}/fault"
        for fault in ("outage", "throttle", "hang", "refuse", "fail_delivery", "never_report"):
            for carrier, offered in ((None, "faults"), ("kt", "carrier_faults")):
                answer = await site.http.put(path, json={"fault": fault, "carrier": carrier})
                assert answer.status_code == (204 if fault in vendor[offered] else 422)
        assert (await site.http.delete(path)).status_code == 204
    assert (await site.http.delete("/v1/demo/vendors/other/fault")).status_code == 404
