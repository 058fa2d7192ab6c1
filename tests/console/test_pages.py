"""Each page's main action in Chromium. Whatever comes from outside holds markup."""

import re
from datetime import UTC, datetime, timedelta
from urllib.parse import quote

import pytest
from playwright.async_api import expect

from pabal.simulator import faults
from tests.console.browser import agree, downloaded, figure, fill_in, press, shows, sign_in_as
from tests.support.site import fcm_token, phone, push, text
from tests.support.store import open_store
from tests.support.waiting import until

pytestmark = pytest.mark.asyncio(loop_scope="module")
MARKUP = "<blink>안녕</blink>"


async def test_signing_in_by_keyboard_keeps_the_page_asked_for(visitor, site):
    visitor.expected_errors = ["401"]
    await visitor.goto("/#/holds")
    await expect(visitor.get_by_label("API key")).to_be_focused()
    await visitor.keyboard.type("wrong\n")
    await expect(visitor.get_by_role("alert")).to_have_text("This API key is unknown or revoked.")
    await fill_in(visitor, API_key=site.key)
    await visitor.keyboard.press("Enter")
    await shows(visitor, "Nothing is held")
    assert await visitor.evaluate("document.cookie + JSON.stringify(localStorage)") == "{}"

    await expect(visitor.get_by_role("button", name="Sign out")).to_be_in_viewport(ratio=1)
    await press(visitor, "Sign out")
    await expect(visitor.get_by_label("API key")).to_be_visible()
    assert await visitor.context.cookies() == []


async def test_revoking_the_key_takes_an_open_console_back_to_sign_in(visitor, site):
    visitor.expected_errors = ["401"]
    key = (await site.create_key("leaver", "admin"))["Authorization"].removeprefix("Bearer ")
    await visitor.request.post("/console/session", data={"key": key})
    await visitor.goto("/console/#/weights")
    await shows(visitor, "solapi")
    async with open_store(site.settings) as store:
        await store.keys.revoke("leaver")
    await visitor.get_by_role("link", name="Holds").click()
    await shows(visitor, "The session has ended")


async def test_the_overview_shows_success_by_vendor_and_carrier(page, site):
    for vendor in (site.vendors.solapi, site.vendors.nhn):
        vendor.inject(faults.FailDelivery(carrier="kt", count=1))
    await site.http.put("/v1/routes/sms", json={"weights": {"solapi": 1}})
    await site.follows("sms", {"solapi": 1, "nhn": 0})
    for message_id in await site.send(*(text(phone(c)) for c in ("skt", "skt", "kt", "kt"))):
        await site.timeline(message_id)
    await site.http.delete("/v1/routes/sms")

    await page.goto("/console/")
    cells = page.locator(".vendors").get_by_role("row", name="solapi").get_by_role("cell")
    await expect(cells).to_contain_text(["solapi SMS", "4", "100%", "75%", "100%", "50%", "–"])
    await expect(page.get_by_role("img", name=re.compile("^Realtime: "))).to_have_count(3)


async def test_a_test_send_shows_its_fate_with_the_vendors_words_as_text(page, site):
    # The built-in adapters pass on only plain codes. A plug-in might pass on anything.
    async def with_markup_for_a_code(route):
        answer = await route.fetch()
        await route.fulfill(
            response=answer, body=(await answer.text()).replace("UNAVAILABLE", MARKUP)
        )

    page.expected_errors = ["503"]  # The page looks at once, and history may be behind.
    await page.route(re.compile("/v1/messages/."), with_markup_for_a_code)
    site.vendors.fcm.inject(faults.Answer(503, count=1))
    await page.goto("/console/#/send")
    await fill_in(page, Send_to="FCM token", Recipient=fcm_token(), Body=MARKUP)
    await page.get_by_label("Keep the content").check()
    await press(page, "Send")
    await shows(page, "android failed for now", MARKUP, "android accepted it")
    await page.get_by_role("link", name="Open this message").click()
    await expect(page.locator(".bubble")).to_have_text(MARKUP)


async def test_a_refused_form_names_its_field(page):
    page.expected_errors = ["422"]
    await page.goto("/console/#/send")
    await fill_in(page, Channel="SMS", Send_to="Phone number", Recipient="12", Body="Hello")
    await press(page, "Send")
    await expect(page.get_by_role("alert")).to_contain_text("to[0].phone")
    await expect(page.get_by_label("Recipient")).to_be_focused()


async def test_search_leads_to_a_timeline_with_fallback_and_receipt_and_exports(page, site):
    user = f"{MARKUP} &#?"
    await site.http.put(f"/v1/users/{quote(user)}", json={"phone": phone()})
    found = await site.fate(push({"user": user}, fallback=["sms"], reference="=1+1"))
    await page.goto("/console/#/messages")
    await page.get_by_text("More filters").click()
    await fill_in(page, User=user, Status="Delivered", Since="2020-01-01T09:00")
    await press(page, "Search")
    await expect(page.locator("tbody tr")).to_contain_text([user])
    await page.reload()
    await expect(page.get_by_label("Since")).to_have_value("2020-01-01T09:00")

    [row] = await downloaded(page, "Export CSV")
    assert (row["id"].lstrip("'"), row["reference"]) == (found["id"], "'=1+1")
    await page.locator("tbody").get_by_role("link").click()
    await shows(page, user, "Fallback to SMS", "Delivered", "receipt from")


async def test_a_timeline_says_why_a_fallback_was_skipped(page, site):
    message = await site.fate(push({"user": "no-app"}, body="똠양꿍", fallback=["sms"]))
    await page.goto(f"/console/#/messages/{message['id']}")
    await shows(page, "Fallback to SMS skipped", "U+B620 (똠)")


async def test_a_message_links_to_the_digest_that_went_in_its_place(page, site):
    await site.http.put("/v1/categories/likes", json={"digest": {"window": 1}})
    await site.http.put("/v1/templates/likes", json={"body": "New likes"})
    request = {"channel": "inbox", "to": [{"user": "fan"}], "template": "likes"}
    message = await site.fate(request | {"category": "likes"})
    await page.goto(f"/console/#/messages/{message['id']}")
    await page.get_by_role("link", name=message["digest"]).click()
    await shows(page, "By Inbox")


async def test_a_dry_run_says_which_rows_skip_a_fallback(page, site):
    request = {"channel": "push", "lane": "bulk", "body": "Hi #{name}", "fallback": ["sms"]}
    campaign = (await site.http.post("/v1/campaigns", json=request)).json()["id"]
    await site.http.put(f"/v1/campaigns/{campaign}/file", content="user,name\na,Kim\nb,Zoé\n")
    await page.goto(f"/console/#/campaigns/{campaign}")
    await shows(page, "will be skipped for 1 of the recipients", "U+00E9 (é)")


async def test_search_goes_on_page_by_page_and_back_keeps_the_pages(page, site):
    request = push({"fcm": fcm_token()}, reference="many", lane="bulk")
    for message_id in await site.send(*[request] * 5):
        await site.timeline(message_id)
    await page.goto("/console/#/messages?reference=many&limit=3")
    await press(page, "Show more")
    await expect(page.locator("tbody tr")).to_have_count(5)
    await expect(page.get_by_role("button", name="Show more")).to_have_count(0)

    await page.locator("tbody").get_by_role("link").last.click()
    await shows(page, "Timeline")
    await page.go_back()
    await expect(page.locator("tbody tr")).to_have_count(5)


async def test_a_hold_counts_what_it_catches_and_asks_before_it_ends(page, site):
    tokens = [fcm_token() for _ in range(3)]
    await page.goto("/console/#/holds")
    await fill_in(page, Lane="Bulk", Note=MARKUP)
    await agree(page, "Place hold", "Hold them")
    await shows(page, "Messages with lane bulk", MARKUP)

    async def probe_is_held():
        [probe] = await site.send(push({"fcm": fcm_token()}, lane="bulk"))
        status = (await site.timeline(probe, lambda message: message["deliveries"]))["status"]
        return status != "sent"

    await until(probe_is_held)
    ids = await site.send(*(push({"fcm": token}, lane="bulk") for token in tokens))
    await site.timeline(ids[0], lambda message: message["deliveries"])
    await page.goto(f"/console/#/messages/{ids[0]}")
    await agree(page, "Cancel message", "Cancel the message")
    await shows(page, "cancelled")

    await page.goto("/console/#/holds")
    await expect(figure(page, "Held now")).to_have_text(re.compile("[34]"))
    await agree(page, "Discard", "Go back")
    await agree(page, "Release", "Send them")
    await shows(page, "Nothing is held", "released")
    assert [(await site.timeline(n))["status"] for n in ids] == ["cancelled", "sent", "sent"]

    page.expected_errors = ("503",)
    busy = {"status": 503, "json": {"code": "unavailable", "detail": "The database is busy."}}
    await page.route("**/v1/holds/*", lambda route: route.fulfill(**busy))
    await fill_in(page, Caller="tests")
    await agree(page, "Place hold", "Hold them")
    await shows(page, "Its figures cannot be counted just now.")
    await agree(page, "Discard", "Discard them")
    await shows(page, "Nothing is held", "discarded")


async def test_weights_change_and_the_audit_log_says_who_did_it(page, site):
    await page.goto("/console/#/weights")
    await press(page, "Change SMS")
    await fill_in(page, solapi="70", nhn="30", solapi_for_KT="0")
    await agree(page, "Save", "Change them")
    await shows(page, "70%", "solapi 70, nhn 30; KT: solapi 0, nhn 30")
    await site.follows("sms", {"solapi": 70, "nhn": 30})

    await page.get_by_role("link", name="Audit log").click()
    await expect(page.locator("tbody tr").first).to_contain_text("tests consoleput_route")


async def test_dead_letters_are_replayed_after_a_dry_run(page, site):
    tokens = {fcm_token() for _ in range(2)}
    site.vendors.fcm.inject(faults.Answer(503, tokens=tokens))
    ids = await site.send(*(push({"fcm": t}, body=MARKUP, keep_content=True) for t in tokens))
    for message_id in ids:
        await site.timeline(message_id)
    site.vendors.fcm.heal()

    await page.goto("/console/#/dead-letters?limit=1")
    await press(page, "Show more")
    await expect(page.get_by_role("row", name="Order ·")).to_have_count(2)

    await page.goto("/console/#/dead-letters")
    cause = page.get_by_role("row", name="Replay")
    await expect(cause.get_by_role("cell").nth(1)).to_have_text("2")
    await shows(page, f"Order · {MARKUP}")
    await press(cause, "Replay…")
    await expect(page.get_by_role("dialog")).to_contain_text("To be queued again2")
    assert [len(site.received(token)) for token in tokens] == [2, 2]
    await fill_in(page, Messages_a_second="")
    await press(page, "Replay them")
    await expect(page.locator("dialog[open] input:invalid")).to_be_focused()
    await fill_in(page, Messages_a_second="50")
    await press(page, "Replay them")
    await shows(page, "No dead letters", "2 queued again", "2 sent")
    for message_id in ids:
        await site.timeline(message_id, lambda message: message["status"] == "sent")


async def upload_campaign(page, rows, **settings):
    await page.goto("/console/#/campaigns")
    content = "\n".join(["fcm,name", *rows]).encode("cp949")
    file = {"name": f"{MARKUP}.csv", "mimeType": "text/csv", "buffer": content}
    await page.get_by_label("Recipients", exact=True).set_input_files(file)
    await page.get_by_text("Template, pace and time").click()
    await fill_in(page, Lane="Bulk: notices", Title="News", Body="Hi #{name}", **settings)
    await press(page, "Upload for a dry run")


async def test_a_campaign_goes_from_file_to_dry_run_to_export(page, site):
    first, second = fcm_token(), fcm_token()
    await upload_campaign(page, [f"{first},{MARKUP}", ",김", f"{second},이", f"{first},박"])
    await shows(page, f"{MARKUP}.csv", f"Hi {MARKUP}")
    for name, number in {"Recipients": "2", "Listed twice": "1", "Bad rows": "1"}.items():
        await expect(figure(page, name)).to_have_text(number)
    await expect(page.locator("tbody td").first).to_have_text("3")
    assert site.received(first) == []

    await agree(page, "Skip bad rows and start", "Start sending")
    await expect(page.get_by_role("progressbar")).to_have_attribute("aria-valuenow", "100")
    assert len(site.received(first)) == len(site.received(second)) == 1
    assert len(await downloaded(page, "Export")) == 4


async def test_a_campaign_is_paused_resumed_and_cancelled(page):
    await upload_campaign(page, [f"{fcm_token()},김" for _ in range(100)], Messages_a_second="0.5")
    await agree(page, "Start", "Start sending")
    for button, state in (("Pause", "paused"), ("Resume", "sending")):
        await press(page, button)
        await expect(page.locator(".page-head .badge")).to_have_text(state)
    await agree(page, "Cancel", "Cancel the campaign")
    await expect(page.locator(".page-head .badge")).to_have_text("cancelled")


@pytest.mark.parametrize("locale", ["en-US", "ko-KR"])
async def test_every_page_fits_a_phone_and_labels_its_controls(page, locale):
    await page.set_viewport_size({"width": 375, "height": 700})
    await page.goto("/console/")
    await expect(page.locator(".sidebar nav a").first).to_be_visible()
    await expect(page.locator("html")).to_have_attribute("lang", locale[:2])
    for link in await page.locator(".sidebar nav a").all():
        await link.click()
        await expect(page.get_by_role("heading", level=1)).to_have_text(await link.inner_text())
        await expect(page.locator(".loading")).to_have_count(0)
        assert await page.evaluate("document.documentElement.scrollWidth") == 375
        overflowing = "all => all.filter(one => one.scrollWidth > one.clientWidth).length"
        assert await page.locator(".table, .reading").evaluate_all(overflowing) == 0
        controls = page.locator("input, select, textarea")
        assert await controls.evaluate_all("all => all.every(one => one.labels.length)")
    await page.goto("/console/#/overview?wall=on")
    await expect(page.locator(".page-head .button")).to_be_visible()  # The only way back.


@pytest.mark.parametrize("locale", ["ko-KR"])
async def test_a_korean_browser_gets_korean_until_english_is_chosen(page, site, locale):
    page.expected_errors = ["422"]
    message = await site.fate(push({"user": "nobody"}))
    await page.goto("/console/#/messages?phone=12")
    await shows(page, "입력값이 올바르지 않습니다. (phone")
    await page.goto(f"/console/#/messages/{message['id']}")
    await shows(page, "타임라인", "발송 제외", "등록된 기기 없음")
    await expect(page.locator("time").first).to_have_text(re.compile(r"^\d{4}\. \d+\. \d+\. "))

    await press(page, "English")
    await shows(page, "Timeline", "no device")
    await page.reload()
    await expect(page.locator("html")).to_have_attribute("lang", "en")
    await expect(page.locator("time").first).to_have_text(re.compile(r"^\w{3} \d+, \d{4} "))


async def test_an_operator_signs_in_at_the_provider_and_is_named_in_the_audit_log(visitor):
    await sign_in_as(visitor, "kim+ops", "#/holds")
    await fill_in(visitor, Lane="Ad")
    await agree(visitor, "Place hold", "Hold them")
    await agree(visitor, "Release", "Send them")
    await shows(visitor, "Nothing is held")
    await visitor.get_by_role("link", name="Audit log").click()
    await expect(visitor.locator("tbody tr").first).to_contain_text("kim@example.com console")
    await visitor.get_by_role("link", name="Campaigns").click()
    await shows(visitor, "Recent campaigns")
    await expect(visitor.get_by_text("New campaign")).to_have_count(0)
    await press(visitor, "Sign out")
    await expect(visitor.get_by_label("API key")).to_be_visible()
    assert await visitor.context.cookies(visitor.url) == []


async def test_support_gets_only_its_pages_and_no_content_or_buttons(visitor, site):
    tomorrow = (datetime.now(UTC) + timedelta(days=1)).isoformat()
    [waiting] = await site.send(text(phone(), keep_content=True, send_at=tomorrow))
    await site.timeline(waiting, when=bool)
    await sign_in_as(visitor, "lee+help")
    await expect(visitor.get_by_role("heading", level=1)).to_have_text("Messages")
    await expect(visitor.get_by_role("link", name="Holds")).to_have_count(0)
    await visitor.goto(f"/console/#/messages/{waiting}")
    await shows(visitor, "More may happen.", "Hidden. Only operators and admins")
    await expect(visitor.get_by_role("main").get_by_role("button")).to_have_count(0)
    await visitor.goto("/console/#/holds")
    await shows(visitor, "This page is not open to you")


async def test_someone_who_is_not_let_in_is_told_why(visitor):
    await visitor.goto("/console/oidc-sign-in")
    await press(visitor, "Deny")
    await expect(visitor.get_by_role("alert")).to_contain_text("did not let you in")
    await sign_in_as(visitor, "park+accounting")
    await expect(visitor.get_by_role("alert")).to_contain_text("in no group that may use")
    assert await visitor.context.cookies(visitor.url) == []


async def test_the_campaign_list_refreshes_and_a_file_error_names_no_flag(page, site):
    await page.goto("/console/#/campaigns")
    await expect(page.locator(".loading")).to_have_count(0)
    await shows(page, "Recent campaigns")
    request = {"channel": "sms", "lane": "bulk", "body": "Hi", "name": "by a colleague"}
    campaign = (await site.http.post("/v1/campaigns", json=request)).json()["id"]
    await site.http.put(f"/v1/campaigns/{campaign}/file", content="name\nKim\n")
    await page.get_by_role("link", name="by a colleague").click()
    await expect(page.locator(".notice")).to_have_text(re.compile("the recipients' column$"))


async def test_an_invalid_filter_is_asked_for_once(page):
    page.expected_errors, asked = ["422"], []
    page.on("request", lambda request: "/v1/messages?" in request.url and asked.append(request))
    await page.clock.install()
    await page.goto("/console/#/messages?phone=12")
    await shows(page, "This could not be loaded")
    await page.clock.run_for(60_000)
    await page.evaluate("fetch('session')")  # Any repeat has been seen by the time this answers.
    assert len(asked) == 1


async def test_nothing_typed_is_left_for_the_next_person_to_sign_in(page, site):
    await upload_campaign(page, [f"{fcm_token()},김"])
    await shows(page, "Dry run")
    await page.get_by_role("link", name="Campaigns").click()
    await expect(page.get_by_label("Title")).to_have_value("News")
    await page.goto("/console/#/messages?user=a-customer")
    await press(page, "Sign out")
    await fill_in(page, API_key=site.key)
    assert "a-customer" not in page.url
    await press(page, "Sign in")
    await page.get_by_role("link", name="Campaigns").click()
    await expect(page.get_by_label("Title")).to_have_value("")


async def test_a_holds_caller_is_chosen_from_a_menu_or_typed_if_that_cannot_load(page):
    page.expected_errors = ["503"]
    await page.goto("/console/#/holds")
    await page.get_by_role("combobox", name="Caller").select_option("tests")
    busy = {"status": 503, "json": {"code": "store_unavailable", "detail": "Try again."}}
    await page.route("**/v1/keys", lambda route: route.fulfill(**busy))
    await page.reload()
    await expect(page.get_by_role("textbox", name="Caller")).to_be_editable()


async def test_a_test_send_goes_once_after_a_double_click_or_a_lost_answer(page, site):
    async def lose_the_answer(route):
        await route.fetch()
        await route.abort()

    page.expected_errors, token = ["net::ERR_", "503", "422"], fcm_token()
    await page.goto("/console/#/send")
    await fill_in(page, Recipient="010-2000-0000")
    await expect(page.get_by_label("Send to")).to_have_value("phone")
    await fill_in(page, Send_to="FCM token", Recipient=token, Body="Once")
    await page.route("**/v1/messages", lose_the_answer, times=1)
    await press(page, "Send")
    await shows(page, "It may have been sent")
    await page.get_by_role("button", name="Send", exact=True).dblclick(delay=300)
    await shows(page, "android accepted it")
    await agree(page, "Send", "Go back")
    assert len(site.received(token)) == 1

    await fill_in(page, Body="", Template="missing")
    await press(page, "Send")
    await shows(page, "Not sent")
    await expect(page.get_by_text("android accepted it")).to_have_count(0)


async def test_a_refused_export_says_why(page):
    page.expected_errors = ["422"]
    await page.goto("/console/#/messages?phone=12")
    await page.get_by_role("link", name="Export CSV").click()
    await expect(page.locator("#toasts")).to_contain_text("phone")


async def test_a_double_click_only_pauses_and_resume_asks_about_anothers_hold(page, site):
    await upload_campaign(page, [f"{fcm_token()},이" for _ in range(100)], Messages_a_second="0.5")
    await agree(page, "Start", "Start sending")
    path = f"/v1/campaigns/{page.url.rpartition('/')[2]}"
    await press(page, "Pause")
    await expect(page.get_by_role("button", name="Resume")).to_be_visible()
    await page.get_by_role("button", name="Resume").dispatch_event("click", {"detail": 2})
    await site.http.post(f"{path}/pause", headers=await site.create_key("colleague", "admin"))
    own = [
        p["id"] for p in (await site.http.get(path)).json()["pauses"] if p["placed_by"] == "tests"
    ]
    assert len(own) == 1
    assert (await site.http.post(f"{path}/resume", params={"pauses": own[0]})).status_code == 409

    await shows(page, "by colleague")
    await press(page, "Resume")
    await expect(page.get_by_role("dialog")).to_contain_text("by colleague")
    await press(page, "Lift it and resume")
    await expect(page.locator(".page-head .badge")).to_have_text("sending")
    await site.http.post(f"{path}/cancel")


async def test_a_stale_weights_editor_asks_and_reset_shows_its_target(page, site):
    page.expected_errors = ["409"]
    await page.goto("/console/#/weights")
    await press(page, "Change SMS")
    theirs = {"solapi": 3, "nhn": 4}
    route = (await site.http.put("/v1/routes/sms", json={"weights": theirs})).json()
    await fill_in(page, solapi="9")
    await agree(page, "Save", "Change them")
    await expect(page.get_by_role("dialog")).to_contain_text("Nowsolapi 3, nhn 4")
    await press(page, "Go back")
    assert (await site.http.get("/v1/routes/sms")).json()["weights"] == theirs
    await shows(page, "solapi 3, nhn 4")
    await press(page, "Reset")
    target = "Afterwardssolapi {solapi}, nhn {nhn}".format_map(route["default_weights"])
    await expect(page.get_by_role("dialog")).to_contain_text(target)
    await press(page, "Reset them")
    await site.follows("sms", route["default_weights"])


async def test_a_replay_says_what_failed_again_and_what_a_hold_discarded(page, site):
    key, token = await site.create_key("replayed", "send"), fcm_token()
    site.vendors.fcm.inject(faults.Answer(503, tokens={token}))
    await site.send(push({"fcm": token}), **key)
    await page.goto("/console/#/dead-letters?caller=replayed")
    await agree(page, "Replay…", "Replay them")
    await shows(page, "1 queued again", "1 not sent")
    assert len(site.received(token)) == 4

    hold = (await site.http.post("/v1/holds", json={"caller": "replayed"})).json()
    await site.http.post(f"/v1/holds/{hold['id']}/discard")
    await press(page, "Replay…")
    await expect(page.get_by_role("dialog")).to_contain_text("Discarded1")


async def test_a_timeline_explains_codes_and_overdue_receipts(page, site):
    site.vendors.solapi.inject(faults.FailDelivery(carrier="kt", code="3043"))
    site.vendors.solapi.inject(faults.NeverReport(carrier="lgu"))
    await site.http.put("/v1/routes/sms", json={"weights": {"solapi": 1}})
    await site.follows("sms", {"solapi": 1, "nhn": 0})
    failed, lost = await site.send(text(phone("kt")), text(phone("lgu")))
    await page.goto(f"/console/#/messages/{failed}")
    await shows(page, "3043 (phone switched off)")
    await page.goto(f"/console/#/messages/{lost}")
    await shows(page, "The receipt from solapi is overdue")
    await site.http.delete("/v1/routes/sms")


async def test_discard_says_what_it_cancels_and_a_timeline_names_who_did(page, site):
    key = await site.create_key("weekly", "send")
    later = (datetime.now(UTC) + timedelta(days=7)).isoformat()
    ids = await site.send(*[push({"fcm": fcm_token()}, send_at=later)] * 3, **key)
    await site.timeline(ids[0], when=bool)
    await site.http.post("/v1/holds", json={"caller": "weekly"})
    await page.goto(f"/console/#/messages/{ids[0]}")
    await shows(page, "Hold by tests")
    await agree(page, "Cancel message", "Cancel the message")
    await shows(page, "tests asked to cancel it", "It was not sent.")
    await page.get_by_role("link", name="Audit entries").click()
    await shows(page, "cancel_message")
    await page.get_by_role("link", name=ids[0]).first.click()
    await shows(page, "Timeline")

    await page.goto("/console/#/holds")
    await press(page, "Discard")
    await expect(page.get_by_role("dialog")).to_contain_text("Scheduled for later2")
    await press(page, "Discard them")
    await shows(page, "0 held · 2 scheduled")


async def test_the_chosen_theme_outlasts_a_reload(page):
    await page.goto("/console/")
    await press(page, "Theme")
    await page.reload()
    await expect(page.locator("html")).to_have_css("color-scheme", "dark")


async def test_a_wall_screen_says_when_the_server_is_away_and_comes_back_alone(page, site):
    page.expected_errors = ["net::ERR_"]
    await page.goto("/console/#/overview?wall=on")
    await shows(page, "sent a second")
    await site.stop()
    await expect(page.get_by_role("alert")).to_contain_text("Pabal has not answered since")
    await expect(page.locator(".stale .lanes")).to_be_visible()
    await site.start()
    await expect(page.locator(".stale")).to_have_count(0)
    await expect(page.get_by_role("alert")).to_be_hidden()
    await shows(page, "sent a second")
