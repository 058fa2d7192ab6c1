"""Advertisements through a running platform, at whatever time of day the tests run."""

import itertools
import json
import os
import struct
import time
import zoneinfo
from datetime import UTC, datetime

import pytest
import pytest_asyncio
from sqlalchemy import NullPool, create_engine

from pabal.simulator import Simulators, faults
from pabal.simulator.texts import nhn
from tests.channels.test_channels import legs, only, put
from tests.delivery.intake.test_api import problem
from tests.support.guarantees import Permission, Submitted, arrivals_of, check_consent
from tests.support.site import apns_token, fcm_token, open_site, phone, push, text
from tests.support.waiting import until

pytestmark = pytest.mark.asyncio(loop_scope="module")
PROVIDERS = {name: {} for name in Simulators.ALL} | {"mail": {"connections": 1}}
_users = (f"user-{n}" for n in itertools.count())


def zone_where_it_is(hour):
    ahead = (hour - datetime.now(UTC).hour + 12) % 24 - 12
    return f"Etc/GMT{-ahead:+}"


DAY, NIGHT = zone_where_it_is(12), zone_where_it_is(1)
SETTINGS = f"""
[ads]
sender_name = "가게"
sender_phone = "1588-1234"
sender_address = "서울 중구 세종대로 1"
time_zone = "{DAY}"
daily_cap = 3
[lanes.ad]
first_delay = 0.05
max_delay = 0.2
attempts = 1000
"""


def set_clock(site, zone, hour, minute, second):
    """Writes a time zone in which it is now this time. Returns that moment."""
    now = int(time.time())
    ahead = (hour * 3600 + minute * 60 + second - now + 43_200) % 86_400 - 43_200
    counts = struct.pack(">6l", 0, 0, 0, 0, 1, 4)
    rules = struct.pack(">lbb4s", ahead, 0, 0, b"ZZZ")
    (site.folder / "zones" / zone).write_bytes(b"TZif" + bytes(16) + counts + rules)
    return now


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def running_site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    async with open_site(folder, SETTINGS, start=False, providers=PROVIDERS) as site:
        (folder / "zones").mkdir()
        for zone in ("Dawn", "Dusk"):  # Listed at once, but read only when first used.
            set_clock(site, zone, 0, 0, 0)
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("PYTHONTZPATH", os.pathsep.join([f"{folder}/zones", *zoneinfo.TZPATH]))
            await site.start()
        yield site


async def consent(site, to, channel="push", ads=True, **fields):
    return await put(site, "/v1/consents", {"to": to, "channel": channel, "ads": ads, **fields})


async def person(site, zone=DAY, device="fcm", agrees=("push",), night=False, **profile):
    """A new user, as a recipient, and their device's token."""
    name, token = next(_users), fcm_token() if device == "fcm" else apns_token()
    await put(site, f"/v1/users/{name}", {"time_zone": zone, **profile})
    if device:
        await site.register(name, **{device: token})
    for channel in agrees:
        await consent(site, {"user": name}, channel, night=night)
    return {"user": name}, token


async def subscriber(site):
    number = phone()
    await consent(site, {"phone": number}, "sms")
    return number


def ad(to, n=None, **fields):
    return push(to, n, lane="ad", **fields)


async def ending(site, request):
    message = await site.fate(request)
    return message["status"], message["reason"]


async def recorded(site, path="", **whose):
    answer = await site.http.get(f"/v1/consents{path}", params=whose)
    assert answer.status_code == 200, answer.text
    return [(each["channel"], each["ads"], each["source"]) for each in answer.json()["items"]]


def check(site, permissions):
    """Of all that these tokens got. A token that never had consent has None."""
    arrivals = arrivals_of(push for token in permissions for push in site.received(token))
    check_consent([Submitted(a.n, "", [a.token], "ad") for a in arrivals], arrivals, permissions)


async def test_only_those_who_agreed_get_a_push_and_only_at_an_hour_they_agreed_to(site):
    day, day_token = await person(site)
    apple, apple_token = await person(site, device="apns")
    owl, owl_token = await person(site, NIGHT, night=True)
    asleep, asleep_token = await person(site, NIGHT)
    stranger, stranger_token = await person(site, agrees=["sms"])

    for n, to in enumerate([day, apple, owl]):
        assert await ending(site, ad(to, n)) == ("sent", None)
    assert await ending(site, ad(stranger, 3)) == ("suppressed", "no_consent")
    assert await ending(site, ad({"fcm": asleep_token}, 4, ttl=600)) == (
        "suppressed",
        "quiet_hours",
    )
    [held] = await site.send(ad(asleep, 5))
    message = await site.timeline(held, when=lambda message: message["deliveries"])
    assert (message["status"], message["reason"]) == ("scheduled", "quiet_hours")

    by_day = dict.fromkeys([day_token, apple_token], Permission(DAY))
    by_night = {owl_token: Permission(NIGHT, night=True), asleep_token: Permission(NIGHT)}
    check(site, by_day | by_night | {stranger_token: None})
    assert site.received(day_token)[0].payload["message"]["notification"] == {
        "title": "(광고) 가게 Order 1588-1234",
        "body": "On its way\n수신거부: 설정 > 알림",
    }
    assert await ending(site, push(stranger)) == ("sent", None)


async def test_an_ad_goes_when_morning_comes_and_its_retries_stop_when_evening_does(site):
    early, early_token = await person(site, "Dawn")
    late, late_token = await person(site, "Dusk")
    site.vendors.fcm.inject(faults.Answer(503, tokens={late_token}))
    morning = set_clock(site, "Dawn", 7, 59, 58) + 2
    quiet = set_clock(site, "Dusk", 20, 58, 58) + 62
    first, second = await site.send(ad(early), ad(late, 1))

    assert (await site.timeline(first))["status"] == "sent"
    assert site.received(early_token)[0].at >= morning
    message = await site.timeline(second, when=lambda message: message["status"] == "scheduled")
    assert message["reason"] == "quiet_hours"
    assert all(arrival.kept_until < quiet for arrival in arrivals_of(site.received(late_token)))


async def test_a_withdrawal_stops_an_ad_that_is_retrying(site):
    user, token = await person(site)
    site.vendors.fcm.inject(faults.Answer(503, tokens={token}))
    [message_id] = await site.send(ad(user, 0))
    await until(lambda: len(site.received(token)) >= 2)
    await consent(site, {"fcm": token}, ads=False)
    permission = Permission(DAY, until=time.time())

    message = await site.timeline(message_id)
    assert (message["status"], message["reason"]) == ("suppressed", "consent_refused")
    check(site, {token: permission})


async def test_a_withdrawal_stops_ads_that_wait_in_line_for_a_slow_vendor(site):
    async def answer(ads):
        now = datetime.now(UTC).isoformat()
        items = [{"to": {"email": a}, "channel": "email", "ads": ads, "at": now} for a in addresses]
        imported = await site.http.post("/v1/consents/import", json={"items": items})
        assert imported.json() == {"received": len(items), "applied": len(items)}

    addresses = [f"reader-{n}@example.com" for n in range(100)]
    await answer(True)
    site.vendors.smtp.inject(faults.Latency(0.2))
    message_ids = await site.send(
        *(text({"email": a}, n, channel="email", lane="ad") for n, a in enumerate(addresses))
    )
    await until(lambda: any(map(site.received, addresses)))
    await answer(False)
    permission = Permission(DAY, until=time.time())

    reasons = {(await site.timeline(each))["reason"] for each in message_ids}
    assert reasons == {None, "consent_refused"}
    check(site, dict.fromkeys(addresses, permission))


async def test_ads_wait_while_consent_cannot_be_read(site):
    def rename(old, new):
        path = site.settings.data_dir / "store.db"
        with create_engine(f"sqlite:///{path}", poolclass=NullPool).begin() as connection:
            connection.exec_driver_sql(f"ALTER TABLE {old} RENAME TO {new}")

    user, token = await person(site)
    rename("consents", "away")
    try:
        [message_id] = await site.send(ad(user))
        await until(lambda: "advertisements wait" in site.log_file.read_text())
        assert await ending(site, push({"fcm": fcm_token()})) == ("sent", None)
        assert site.received(token) == []
    finally:
        rename("away", "consents")
    assert (await site.timeline(message_id))["status"] == "sent"


async def test_the_daily_cap_counts_messages_over_all_channels_not_devices_or_retries(site):
    number = phone()
    user, token = await person(site, agrees=["push", "sms"], phone=number)
    await site.register(user["user"], fcm=fcm_token())
    site.vendors.fcm.inject(faults.Answer(503, tokens={token}, count=4))
    messages = [await site.timeline(each) for each in await site.send(*[ad(user)] * 5)]
    assert sorted(map(legs, messages)) == (
        [[("push", "sent", None)] * 2] * 3 + [[("push", "suppressed", "daily_cap")] * 2] * 2
    )
    assert await ending(site, text(number, lane="ad")) == ("suppressed", "daily_cap")


async def test_a_fallback_needs_consent_for_its_own_channel(site):
    await only(site, "sms", "solapi")
    number = phone()
    user, _ = await person(site, device=None, phone=number)
    await site.fate(ad(user, fallback=["sms"]))
    assert site.received(number) == []
    await consent(site, user, "sms")
    assert await ending(site, ad(user, fallback=["sms"])) == ("delivered", None)
    [got] = site.received(number)
    assert got.content.subject == "(광고) 가게 Order"
    assert got.content.text == "(광고) 가게 On its way\n무료수신거부 080-765-4321"


async def test_a_text_ends_in_its_own_vendors_number_which_counts_towards_its_length(site):
    await only(site, "sms", "nhn")
    number, fits = await subscriber(site), "가" * 26
    for body in (f"[광고] {fits}", f"{fits}a"):
        assert await ending(site, text(number, lane="ad", body=body)) == ("delivered", None)
    assert [
        (p.headers["route"], p.content.subject, p.content.text) for p in site.received(number)
    ] == [
        ("sender/ad-sms", None, f"(광고) 가게 {fits}\n무료수신거부 080-123-4567"),
        ("sender/ad-mms", "(광고)", f"(광고) 가게 {fits}a\n무료수신거부 080-123-4567"),
    ]


async def test_a_vendor_with_no_080_number_is_passed_over(site):
    weights = {"twilio": 1_000_000, "nhn": 1}
    await put(site, "/v1/routes/sms", {"weights": weights})
    await site.follows("sms", weights)
    number = await subscriber(site)
    await site.fate(text(number, lane="ad"))
    assert [push.vendor for push in site.received(number)] == ["nhn"]


async def test_what_may_not_be_advertised_is_refused_at_intake(site):
    for request, code, field in [
        (text(phone(), body="가" * 990), "invalid_field", "body"),
        (text("+12015550123"), "invalid_field", "to[0]"),
        (text(phone(), channel="alimtalk"), "invalid_field", "channel"),
        (push({"user": "u"}, fallback=["alimtalk"]), "invalid_field", "fallback"),
    ]:
        answer = await site.http.post("/v1/messages", json=request | {"lane": "ad"})
        assert problem(answer) == (422, code, field)


async def test_opt_outs_that_vendors_report_become_refusals(site):
    await only(site, "sms", "solapi")
    answered, reported, called = [await subscriber(site) for _ in range(3)]
    site.vendors.solapi.inject(faults.Refuse("1061", tokens={answered}))
    site.vendors.solapi.inject(faults.FailDelivery("2061", tokens={reported}))
    assert await ending(site, text(answered)) == ("failed", "opted_out")
    assert await ending(site, text(reported, lane="ad")) == ("failed", "opted_out")
    event = {"event": "UNSUBSCRIBE", "hooks": [{}, {"recipientNo": f"0{called[3:]}"}]}
    signature = {"X-Toast-Webhook-Signature": nhn.SETTINGS["webhook_secret"]}
    assert (await site.http.post("/receipts/nhn", json=event, headers=signature)).is_success

    async def all_refused():
        found = [await recorded(site, phone=number) for number in (answered, reported, called)]
        return found == [[("sms", False, f"vendor:{name}")] for name in ("solapi", "solapi", "nhn")]

    await until(all_refused)
    assert await ending(site, text(called, lane="ad")) == ("suppressed", "consent_refused")


async def test_one_click_ends_email_ads_and_a_look_at_the_link_does_not(site):
    address = "Kim@example.com"
    user, _ = await person(site, NIGHT, agrees=["email"], email=address)
    mail = {
        "channel": "email",
        "lane": "ad",
        "title": "할인",
        "body": "오늘만",
        "html": "<p>오늘만",
    }
    assert await ending(site, mail | {"to": [user]}) == ("sent", None)
    [got] = site.received(address)
    link = got.headers["list-unsubscribe"].strip(" <>")
    assert got.headers["list-unsubscribe-post"] == "List-Unsubscribe=One-Click"
    assert got.content.subject == "(광고) 가게 할인"
    assert link in got.content.text
    assert f'href="{link}"' in got.content.html
    mailbox = site.settings.providers["mail"].settings.sender.strip(">").rpartition("<")[2]
    assert f"가게<br>서울 중구 세종대로 1<br>1588-1234<br>{mailbox}<br>" in got.content.html

    stranger = {"Authorization": ""}
    assert '<form method="post">' in (await site.http.get(link, headers=stranger)).text
    assert (await site.http.post(link[:-2], headers=stranger)).status_code == 404
    assert await recorded(site, **user) == [("email", True, "api")]
    one_click = {"List-Unsubscribe": "One-Click"}
    for _ in range(3):
        assert (await site.http.post(link, data=one_click, headers=stranger)).status_code == 200
    assert len(await recorded(site, "/changes", **user)) == 2
    assert await recorded(site, **user) == [("email", False, "unsubscribe")]
    to_address = mail | {"to": [{"email": address.lower()}]}
    assert await ending(site, to_address) == ("suppressed", "consent_refused")


async def changes_after(site, cursor):
    """All that the feed has, read in small pages, and the cursor to read on from."""
    changes = []
    while True:
        page = (await site.http.get(f"/v1/consents/feed?limit=50&cursor={cursor}")).json()
        changes, cursor = changes + page["items"], page["next"]
        if not page["items"]:
            return changes, cursor


async def test_a_link_refuses_for_a_mailbox_that_its_user_no_longer_has(site):
    address = "former@example.com"
    user, _ = await person(site, agrees=[], email=address)
    await consent(site, {"email": address}, "email")
    mail = {"channel": "email", "lane": "ad", "title": "할인", "body": "오늘만"}
    assert await ending(site, mail | {"to": [user]}) == ("sent", None)
    await put(site, f"/v1/users/{user['user']}", {})

    days = [datetime.now(zoneinfo.ZoneInfo(DAY)).date()]
    page = await site.http.post(site.received(address)[0].headers["list-unsubscribe"].strip(" <>"))
    days.append(datetime.now(zoneinfo.ZoneInfo(DAY)).date())

    assert "Sender: 가게" in page.text
    assert any(f"Date: {day}" in page.text for day in days)
    to_address = mail | {"to": [{"email": address}]}
    assert await ending(site, to_address) == ("suppressed", "consent_refused")
    assert await recorded(site, email=address) == [("email", False, "inherited")]
    *_, last = (await changes_after(site, ""))[0]
    assert (last["to"], last["ads"], last["source"]) == (user, False, "unsubscribe")


async def test_an_old_list_does_not_restart_ads_to_someone_who_refused_and_was_erased(site):
    user, token = await person(site)
    old = {"to": {"fcm": token}, "channel": "push", "ads": True, "at": "2020-01-01T00:00:00Z"}
    await site.http.post("/v1/consents/import", json={"items": [old]})
    await consent(site, user, ads=False)
    await site.http.delete(f"/v1/users/{user['user']}")
    await site.http.post("/v1/consents/import", json={"items": [old]})

    assert await ending(site, ad({"fcm": token})) == ("suppressed", "consent_refused")
    assert user not in [change["to"] for change in (await changes_after(site, ""))[0]]


async def test_the_feed_and_its_command_say_who_called_the_080_number(site):
    _, cursor = await changes_after(site, "")
    number = await subscriber(site)
    event = {"event": "UNSUBSCRIBE", "hooks": [{"recipientNo": f"0{number[3:]}"}]}
    signature = {"X-Toast-Webhook-Signature": nhn.SETTINGS["webhook_secret"]}
    await site.http.post("/receipts/nhn", json=event, headers=signature)

    async def both():
        changes, _ = await changes_after(site, cursor)
        return len(changes) == 2 and changes

    changes = await until(both)
    assert [(c["to"], c["channel"], c["ads"], c["source"]) for c in changes] == [
        ({"phone": number}, "sms", True, "api"),
        ({"phone": number}, "sms", False, "vendor:nhn"),
    ]
    key = site.http.headers["Authorization"].split()[1]
    command = "consents", "feed", "--cursor", cursor, "--key", key
    lines = (await site.pabal(*command, "--json")).stdout.splitlines()
    assert list(map(json.loads, lines)) == changes
    assert f"phone {number}  refused" in (await site.pabal(*command)).stdout


@pytest.mark.parametrize("query", ["cursor=x", "cursor=-1", f"cursor={'9' * 30}", "limit=1001"])
async def test_a_bad_feed_query_is_refused_by_its_field(site, query):
    answer = await site.http.get(f"/v1/consents/feed?{query}")
    assert problem(answer)[::2] == (422, query.partition("=")[0])


async def test_every_change_is_kept_and_an_older_one_does_not_take_force(site):
    await consent(site, {"phone": "010-9876-5432"}, "sms", False, source="call centre")
    old = {"source": "signup", "at": "2020-01-02T03:04:05+09:00", "night": True}
    assert (await consent(site, {"phone": "+821098765432"}, "sms", **old))["ads"] is False
    assert await recorded(site, "/changes", phone="01098765432") == [
        ("sms", False, "call centre"),
        ("sms", True, "signup"),
    ]


async def test_a_bad_record_is_refused_by_its_field_and_nothing_is_kept(site):
    good = {"to": {"user": "careless"}, "channel": "sms", "ads": True, "at": "2020-01-01T00:00:00Z"}
    for bad, field in [
        ({"at": None}, "at"),
        ({"at": "2999-01-01T00:00:00Z"}, "at"),
        ({"at": "2020-01-01T00:00:00"}, "at"),
        ({"channel": "alimtalk"}, "channel"),
        ({"app": "other"}, "app"),
        ({"to": {}}, "to"),
        ({"to": {"phone": "010"}}, "to.phone"),
        ({"to": {"email": "a@example.com"}}, "to.email"),
    ]:
        answer = await site.http.post("/v1/consents/import", json={"items": [good, good | bad]})
        assert problem(answer)[::2] == (422, f"items[1].{field}")
    assert await recorded(site, user="careless") == []
    assert problem(await site.http.get("/v1/consents"))[0] == 422
    sender = await site.create_key("sender", "send")
    assert problem(await site.http.put("/v1/consents", json=good, headers=sender))[0] == 403
