"""Templates on a running platform, as callers and the vendors' simulators see them."""

import json

import pytest
import pytest_asyncio

from pabal.client import ApiError, AsyncClient
from pabal.simulator import faults
from tests.support.site import apns_token, fcm_token, open_site_on, phone
from tests.support.waiting import until

pytestmark = pytest.mark.asyncio(loop_scope="module")

LINES = "{% for item in items %}{{ item.name }} x{{ item.count }}, {% endfor %}"
PAGE = "https://shop.example/orders/"
ORDER = {"id": "A 1", "items": [{"name": "Rice", "count": 2}, {"name": "Cola", "count": 1}]}
LINK, IMAGE = f"{PAGE}A%201", "https://shop.example/Rice.jpg"
LANGUAGES = {
    "ko": ("주문 완료", "모두 {{ 9500 | number }}원", "모두 9,500원", "주문 보기"),
    "en": ("Order placed", "{{ 9500 | number }} won", "9,500 won", "View order"),
}
"""The title, the end of the body as written and as shown, and the button's name."""
GREETING = {"body": "안녕", "locales": {"en": {"body": "Hello"}}}


@pytest_asyncio.fixture(scope="module", loop_scope="module", params=["embedded", "cluster"])
async def site(request, tmp_path_factory):
    providers = {"android": {}, "ios": {}, "solapi": {}, "nhn": {}, "mail": {}}
    folder = tmp_path_factory.mktemp("site")
    async with open_site_on(request.param, request, folder, providers=providers) as site:
        key = site.http.headers["authorization"].removeprefix("Bearer ")
        async with AsyncClient(site.url, key) as site.client:
            yield site


async def refused(call):
    with pytest.raises(ApiError) as refusal:
        await call
    return refusal.value.code, refusal.value.field


async def pushed_to(site, token):
    [push] = await until(lambda: site.received(token))
    return push.payload


@pytest.mark.parametrize("vendor", ["solapi", "nhn"])
async def test_an_order_update_falls_back_in_each_users_language(site, vendor):
    simulator, client = site.vendors.vendors[vendor], site.client
    texts, users = {}, {}
    for language, (title, ending, shown, button) in LANGUAGES.items():
        approved = [{"name": button, "link": PAGE + "#{id}"}]
        simulator.inject(faults.AlimTalkTemplate(language, "#{items}, " + shown, approved))
        texts[language] = {
            "title": title,
            "body": LINES + ending,
            "alimtalk": {vendor: language},
            "buttons": [{"name": button, "link": PAGE + "{{ id | url_escape }}"}],
        }
        user, number, fcm, apns = f"{vendor}-{language}", phone(), fcm_token(), apns_token()
        users[language] = number, fcm, apns
        await client.put_user(user, phone=number, locale={"en": "en-GB"}.get(language, "ko-KR"))
        await site.register(user, fcm=fcm)
        await site.register(user, apns=apns)
        site.vendors.fcm.inject(faults.DeadTokens({fcm}))
        site.vendors.apns.inject(faults.DeadTokens({apns}))
        simulator.inject(
            faults.FailDelivery({"solapi": "3104", "nhn": "3019"}[vendor], tokens={number}, count=1)
        )
    await client.put_template(
        vendor,
        syntax="liquid",
        image="https://shop.example/{{ items.first.name }}.jpg",
        link=PAGE + "{{ id | url_escape }}",
        locales={"en": texts["en"]},
        **texts["ko"],
    )

    to = [{"user": f"{vendor}-{language}"} for language in LANGUAGES]
    request = {"channel": "push", "lane": "realtime", "to": to, "fallback": ["alimtalk", "sms"]}
    for sent in await site.send(request | {"template": vendor, "variables": ORDER}):
        assert (await site.timeline(sent))["status"] == "delivered"

    for language, (number, fcm, apns) in users.items():
        title, _, shown, button = LANGUAGES[language]
        body = f"Rice x2, Cola x1, {shown}"
        android, iphone = await pushed_to(site, fcm), await pushed_to(site, apns)
        android = android.get("message", android)
        assert android["notification"] == {"title": title, "body": body, "image": IMAGE}
        assert android["data"]["link"] == android["webpush"]["fcm_options"]["link"] == LINK
        assert android["apns"]["payload"]["aps"] == {"mutable-content": 1}
        assert iphone["aps"] == {"alert": {"title": title, "body": body}, "mutable-content": 1}
        assert (iphone["image"], iphone["link"]) == (IMAGE, LINK)
        talk, text = (each.payload for each in sorted(site.received(number), key=lambda r: r.at))
        assert (talk["type"], talk["text"], talk["delivered"]) == ("ATA", body, False)
        assert talk["buttons"] == [{"name": button, "type": "WL", "link": LINK}]
        assert (text["type"] != "ATA", text["delivered"]) == (True, True)
        assert text["text"].endswith(body)


async def test_a_recipients_locale_comes_before_the_users_in_requests_and_campaigns(site):
    client, token = site.client, fcm_token()
    await client.put_template("greeting", **GREETING)
    await client.put_user("speaker", locale="en")
    await site.register("speaker", fcm=token)
    await client.wait(
        await client.send("push", {"user": "speaker", "locale": "ko"}, template="greeting")
    )

    request = {"channel": "push", "lane": "bulk", "template": "greeting"}
    path = f"/v1/campaigns/{(await client.call('POST', '/v1/campaigns', request))['id']}"
    assert (await site.http.put(f"{path}/file", content="user\nspeaker\n")).is_success
    await client.archive_template("greeting")  # Which does not stop a campaign that has been made.

    async def started():
        return (await site.http.post(f"{path}/start")).is_success

    await until(started)
    await until(lambda: len(site.received(token)) == 2)
    shown = [json.dumps(push.payload, ensure_ascii=False) for push in site.received(token)]
    assert "안녕" in shown[0]
    assert "Hello" in shown[1]


async def test_an_archived_template_is_refused_until_it_is_restored(site):
    client, to = site.client, {"fcm": fcm_token()}
    await client.put_template("old", body="Hi")
    await client.send("push", to, template="old", template_version=1)
    assert (await client.archive_template("old")).archived_at
    for version in (None, 1):
        sending = client.send("push", to, template="old", template_version=version)
        assert await refused(sending) == ("unknown_template", "template")
    assert "old" not in {each.name for each in await client.templates()}
    assert "old" in {each.name for each in await client.templates(archived=True)}
    assert (await client.restore_template("old")).version == 1
    await client.send("push", to, template="old")


async def test_a_change_of_layout_reaches_every_mail_and_cannot_break_one(site):
    client = site.client
    mail = {"syntax": "liquid", "title": "Hi", "html": "<p>{{ name }}</p>", "layout": "frame"}
    assert await refused(client.put_template("mail", **mail)) == ("invalid_template", "layout")
    await client.put_template("frame", syntax="liquid", html="{{ content }}")
    await client.put_template("mail", **mail)
    for n, frame in enumerate(("<main>{{ content }}</main>", "<div>{{ content }}</div>")):
        await client.put_template("frame", syntax="liquid", html=frame)
        to = f"layout-{n}@example.com"
        await client.send("email", {"email": to}, template="mail", variables={"name": "<b>"})
        expected = frame.replace("{{ content }}", "<p>&lt;b&gt;</p>")
        assert (await pushed_to(site, to))["html"].strip() == expected
    without_slot = client.put_template("frame", syntax="liquid", html="<hr>")
    assert await refused(without_slot) == ("invalid_template", "html")
    assert (await refused(client.archive_template("frame")))[0] == "layout_in_use"


async def test_a_draft_is_previewed_for_a_channel_and_a_locale(site):
    draft = {"syntax": "liquid", "body": "-", "locales": {"de": {"sms": "{{ at | time }} Uhr"}}}
    preview = await site.client.preview_template(
        "unsaved", {"at": 0}, locale="de-AT", time_zone="Europe/Vienna", channel="sms", draft=draft
    )
    assert preview.channels == {"sms": {"body": "01:00 Uhr"}}
    nowhere = site.client.preview_template("unsaved", {}, time_zone="Mars", draft=draft)
    assert await refused(nowhere) == ("invalid_field", "time_zone")
