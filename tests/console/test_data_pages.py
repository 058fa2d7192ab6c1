"""The pages of templates, users, callers and suppressions, in Chromium and as each role."""

import pytest
from playwright.async_api import expect

from tests.console.browser import agree, figure, fill_in, press, shows, sign_in_as
from tests.console.identity_provider import signed_in_as
from tests.support.site import fcm_token, phone, text
from tests.support.waiting import until

pytestmark = pytest.mark.asyncio(loop_scope="module")
MARKUP = "<blink>안녕</blink>"


def buttons(page, name):
    return page.get_by_role("button", name=name, exact=True)


async def test_a_marketer_writes_a_template_and_the_phone_gets_what_the_preview_showed(
    visitor, site
):
    page, preview = visitor, visitor.locator(".preview")
    page.expected_errors = ["422"]
    await sign_in_as(page, "choi+shop-ads", "#/templates/new")
    await fill_in(page, Name="paid.v1", Syntax="Liquid: {{ name }}", Body="{% if %}")
    await expect(preview.locator(".notice")).to_contain_text("body")
    await fill_in(page, Body=MARKUP + " {{ total | number }}", Channel="SMS")
    await expect(preview).to_have_text(f"{MARKUP} 12,000")
    await press(page, "Add a language")
    await fill_in(page, Language_tag="de")
    await press(page, "Add")
    await expect(buttons(page, "de")).to_be_visible()
    await fill_in(page, Body="Summe {{ total | number }}", total="4500")
    await expect(preview).to_have_text("Summe 4.500")
    await press(page, "Create template")
    await shows(page, "by oidc:choi@example.com")

    number = phone()
    await site.http.put("/v1/users/hans", json={"phone": number, "locale": "de", "app": "shop"})
    request = {"channel": "sms", "app": "shop", "to": [{"user": "hans"}], "template": "paid.v1"}
    await site.fate(request | {"variables": {"total": 4500}})
    assert [each.payload["text"] for each in site.received(number)] == ["Summe 4.500"]
    actions = {each["action"] for each in (await site.http.get("/v1/audit")).json()["items"]}
    assert {action for action in actions if "template" in action or "draft" in action} == {
        "put_template"
    }


async def test_an_edit_keeps_what_it_did_not_touch_and_asks_before_replacing_a_colleagues(
    page, site
):
    path = "/v1/templates/notice"
    stored = {
        "title": "Notice",
        "body": "Hello #{name}",
        "alimtalk": {"solapi": "KA01"},
        "buttons": [{"name": "Open", "link": "https://shop.example/#{order}"}],
        "locales": {"ko": {"body": "안녕 #{name}"}},
        "attachments": [{"filename": "terms.txt", "content": "aGk="}],
    }
    first = (await site.http.put(path, json=stored)).json()
    await page.goto("/console/#/templates")
    await page.get_by_role("link", name="notice").click()
    await fill_in(page, Title="Mine", Channel="AlimTalk")
    await expect(page.locator(".preview")).to_contain_text("https://shop.example/order")
    await site.http.put(path, json=stored | {"title": "Theirs"})
    await agree(page, "Save as a new version", "Replace it")
    await expect(page.get_by_label("Version")).to_have_value("3")
    saved = (await site.http.get(path)).json()
    changed = {name for name in saved if saved[name] != first[name]}
    assert changed == {"title", "version", "created_at"}

    await fill_in(page, Version="Version 2")
    await shows(page, "This is an old version")
    await expect(page.get_by_label("Title")).to_have_value("Theirs")
    await agree(page, "Archive", "Archive it")
    await shows(page, "It is archived")
    assert (await site.http.get(path)).json()["archived_at"]
    await press(page, "Restore")
    await expect(buttons(page, "Archive")).to_be_visible()


async def test_an_emails_preview_is_styled_but_runs_nothing(page, site):
    page.expected_errors = ["Blocked script execution"]
    html = (
        '<p style="color: rgb(255, 0, 0)">Hi #{name}</p>'
        "<script>document.body.textContent = 'ran'</script>"
    )
    await site.http.put("/v1/templates/mail", json={"title": "To #{name}", "html": html})
    await page.goto("/console/#/templates?name=mail")
    await fill_in(page, name=MARKUP)
    # Typing replaces the frame, and Playwright fails if that happens while it looks inside.
    await shows(page, f"To {MARKUP}")
    greeting = page.frame_locator("iframe.mail").frame_locator("iframe").locator("p")
    await expect(greeting).to_have_text(f"Hi {MARKUP}")
    await expect(greeting).to_have_css("color", "rgb(255, 0, 0)")
    assert [await frame.evaluate("origin") for frame in page.frames[1:]] == ["null", "null"]


async def test_support_sees_a_user_whole_but_no_content(visitor, site):
    number, user = phone(), "/v1/users/a%2Fb"
    await site.http.put(user, json={"phone": number, "attributes": {"note": MARKUP, "vip": False}})
    await site.http.post(f"{user}/devices", json={"fcm": fcm_token()})
    await site.http.put("/v1/categories/reviews", json={"optional": True})
    await site.http.put(f"{user}/preferences", json={"categories": {"reviews": {"sms": False}}})
    refusal = {"to": {"phone": number}, "channel": "sms", "ads": False}
    await site.http.put("/v1/consents", json=refusal)
    request = {"to": [{"user": "a/b"}], "body": "A secret", "keep_content": True}
    for channel in ("sms", "inbox"):
        await site.fate(request | {"channel": channel})

    await sign_in_as(visitor, "lee+help", "#/users")
    await expect(visitor.get_by_role("navigation").get_by_role("link")).to_have_text(
        ["Messages", "Users"]
    )
    await fill_in(visitor, User_id="a/b")
    await press(visitor, "Look up")
    await shows(visitor, number, MARKUP, "vipfalse", "FCM token", "Off: SMS", "in the inbox1")
    await expect(visitor.get_by_role("row", name="Refused").first).to_contain_text("Phone number")
    [received] = site.received(number)
    assert received.content.delivered
    await visitor.get_by_role("row", name="delivered SMS").get_by_role("link").click()
    await shows(visitor, "Hidden.")
    assert "A secret" not in await visitor.content()


async def test_an_admin_takes_a_caller_from_a_new_key_to_a_revoked_one(page, site):
    await page.goto("/console/#/callers")
    await fill_in(page, Caller="billing team")
    await press(page, "Create key")
    headers = {"Authorization": f"Bearer {await page.locator('.secret').text_content()}"}
    number = phone()

    async def send():
        return await site.http.post("/v1/messages", json=text(number), headers=headers)

    assert (await send()).status_code == 202
    await page.get_by_role("link", name="billing team").click()
    await expect(figure(page, "Sent")).to_have_text("1")
    assert len(site.received(number)) == 1
    for name, label, value in (("Budget", "Monthly budget", "5000"), ("Share", "Share", "3")):
        await press(page, f"Change {name.lower()}")
        await page.get_by_role("dialog").get_by_label(label).fill(value)
        await press(page, "Save")
        await expect(figure(page, name)).to_have_text(f"{int(value):,}")
    await agree(page, "Revoke", "Revoke it")
    await shows(page, "Revoked")

    async def refused():
        return (await send()).status_code == 401

    await until(refused)
    assert headers["Authorization"][7:] not in (await site.http.get("/v1/audit")).text


async def test_a_marketers_campaign_is_refused_once_their_budget_is_spent(page, site):
    await page.goto("/console/#/callers")
    await fill_in(page, Person="park@example.com", Their_monthly_budget="0")
    await press(page, "Set budget")
    await expect(page.get_by_role("row", name="oidc:park@example.com")).to_contain_text("0 of 0")
    entry = (await site.http.get("/v1/audit?action=put_budget")).json()["items"][0]
    assert entry["details"] == {"amount": 0}
    request = {"channel": "sms", "lane": "bulk", "body": "Sale", "app": "shop"}
    async with signed_in_as(site, "park+shop-ads") as marketer:
        path = f"/v1/campaigns/{(await marketer.post('/v1/campaigns', json=request)).json()['id']}"
        await marketer.put(f"{path}/file", content=f"phone\n{phone()}\n")
        assert (await marketer.post(f"{path}/start")).json()["code"] == "budget_exceeded"


async def test_an_operator_edits_suppressions_but_only_reads_callers_and_templates(visitor, site):
    await sign_in_as(visitor, "kim+ops", "#/suppressions")
    await fill_in(visitor, Email_address="gone@example.com")
    await press(visitor, "Suppress")
    await shows(visitor, "Added by hand")
    [entry] = (await site.http.get("/v1/suppressions")).json()["items"]
    assert (entry["email"], entry["app"]) == ("gone@example.com", None)
    await agree(visitor, "Remove", "Remove it")
    await shows(visitor, "No suppressed addresses found")

    await visitor.goto("/console/#/callers?name=tests")
    await shows(visitor, "In use")
    await expect(visitor.get_by_role("main").get_by_role("button")).to_have_count(0)
    await site.http.put("/v1/templates/plain", json={"body": "Hello"})
    await visitor.goto("/console/#/templates?name=plain")
    await expect(visitor.locator(".preview")).to_have_text("Hello")
    await expect(visitor.get_by_label("Body")).to_be_disabled()
    await expect(buttons(visitor, "Archive")).to_have_count(0)


async def test_a_served_platform_has_no_demo_routes(page, site):
    for route in ("GET vendors", "GET phones", "PUT vendors/solapi/fault"):
        method, path = route.replace(" ", " /v1/demo/").split()
        assert (await site.http.request(method, path)).status_code == 404
        assert (await page.request.fetch(f"/console{path}", method=method)).status in (404, 405)
    await page.goto("/console/#/demo")
    await shows(page, "This page is not open to you")
    await expect(page.get_by_role("link", name="Demo")).to_have_count(0)
