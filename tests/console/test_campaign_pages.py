"""A campaign to an audience, from its form to its outcomes."""

import pytest
from playwright.async_api import expect

from tests.campaigns.test_api import arrivals
from tests.console.browser import agree, figure, fill_in, press, shows

pytestmark = pytest.mark.asyncio(loop_scope="module")


async def test_an_audience_is_forecast_tested_sent_and_not_sent_twice_unasked(page, site):
    page.expected_errors = ("409",)
    items = [
        {"user": f"u{age}", "attributes": {"city": "Seoul", "age": age}}
        | {"devices": [{"fcm": f"seoul-{age}"}] if age != 21 else []}
        for age in (19, 20, 21, 30)
    ]
    (await site.http.post("/v1/users/import", json={"items": items})).raise_for_status()
    await page.goto("/console/#/campaigns")
    await fill_in(page, Send_to="An audience of users", Conditions_on_attributes="age != 20")
    await fill_in(page, Lane="Bulk: notices", Title="Lunch", Body="In #{city}", Link="shop://a")
    await press(page, "Count for a dry run")
    await shows(page, "This condition is unclear, or repeats another: age != 20")
    await fill_in(page, Conditions_on_attributes="city = Seoul, Busan\nage >= 20\nage < 30")
    await press(page, "Count for a dry run")
    for name, number in {"Now": "1", "Later": "0", "Never": "1"}.items():
        await expect(figure(page, name)).to_have_text(number)
    await shows(page, "no device", "In Seoul", "city = Seoul, Busan · age >= 20 · age < 30")

    await press(page, "Test send")
    await fill_in(page, User_ids="u30")
    await press(page, "Send the test")
    await expect(page.locator("#toasts")).to_contain_text("1 test message is on the way.")
    await agree(page, "Start", "Start sending")
    await expect(page.locator(".page-head .badge")).to_have_text("finished")
    await shows(page, "no device", "In #{city}")
    sent = {each.token: each.payload["message"]["data"] for each in arrivals(site, "seoul")}
    assert sent.keys() == {"seoul-20", "seoul-30"}
    await site.http.post(f"/v1/messages/{sent['seoul-20']['pabal_id']}/opened")
    await expect(figure(page, "Opened")).to_have_text("1")

    await page.get_by_role("link", name="Campaigns").click()
    await press(page, "Count for a dry run")  # The form still has the last campaign.
    await agree(page, "Start", "Start sending")
    await press(page.get_by_role("dialog"), "Send again")
    await expect(page.locator(".page-head .badge")).to_have_text("finished")
