"""SMS, AlimTalk and email through a running platform: intake, templates, receipts and fallback."""

import json

import pytest

from pabal.simulator import Simulators, faults
from tests.delivery.intake.test_api import problem
from tests.support.site import apns_token, fcm_token, phone, push, text
from tests.support.waiting import until

pytestmark = pytest.mark.asyncio(loop_scope="module")
PROVIDERS = {name: {} for name in Simulators.ALL}
TEXT_VENDORS = ["solapi", "nhn", "twilio"]
ARRIVAL = {
    "body": "#{name}님, 주문하신 음식이 도착했습니다.",
    "sms": "[가게] #{name}님 도착",
    "alimtalk": {"solapi": "KA01TP1", "nhn": "arrived"},
}


async def only(site, channel, vendor):
    """Routes a channel to one vendor, and waits until the senders follow."""
    answer = await site.http.put(f"/v1/routes/{channel}", json={"weights": {vendor: 1}})
    assert answer.status_code == 200
    await site.follows(channel, answer.json()["weights"])


async def put(site, path, body):
    answer = await site.http.put(path, json=body)
    assert answer.status_code == 200, answer.text
    return answer.json()


async def alimtalk(site, to, **fields):
    await put(site, "/v1/templates/arrival", ARRIVAL)
    for vendor, template in ARRIVAL["alimtalk"].items():
        site.vendors.vendors[vendor].inject(faults.AlimTalkTemplate(template, ARRIVAL["body"]))
    recipient = to | {"variables": {"name": "민수"}}
    return {"channel": "alimtalk", "to": [recipient], "template": "arrival", **fields}


def legs(message):
    return [(d["channel"], d["status"], d["reason"]) for d in message["deliveries"]]


@pytest.mark.parametrize("vendor", TEXT_VENDORS)
async def test_receipts_close_a_text_however_they_come(site, vendor):
    await only(site, "sms", vendor)
    simulator = site.vendors.vendors[vendor]
    for fault in ("EarlyWebhooks", "RepeatWebhooks", "ReorderWebhooks", "WithholdWebhooks"):
        simulator.heal()
        simulator.inject(getattr(faults, fault)())
        good, bad = phone("kt"), phone("kt")
        simulator.inject(faults.FailDelivery(tokens={bad}))
        messages = [await site.timeline(one) for one in await site.send(text(good), text(bad))]
        assert [(m["status"], m["reason"]) for m in messages] == [
            ("delivered", None),
            ("failed", "undelivered"),
        ], fault
        assert [push.vendor for push in site.received(good) + site.received(bad)] == [vendor] * 2
    assert messages[0]["deliveries"][0]["receipt"]["carrier"] == (
        None if vendor == "twilio" else "kt"
    )


async def test_a_text_is_sent_but_not_final_until_its_receipt(site):
    await only(site, "sms", "solapi")
    site.vendors.solapi.inject(faults.NeverReport())
    [message_id] = await site.send(text(phone()))
    message = await site.timeline(message_id, when=lambda message: message["deliveries"])
    assert (message["status"], message["final"]) == ("sent", False)


@pytest.mark.parametrize("vendor", TEXT_VENDORS)
async def test_a_forged_webhook_is_refused(site, vendor):
    answer = await site.http.post(f"/receipts/{vendor}", content=b"[]")
    assert problem(answer)[:2] == (401, "unauthorized")


async def test_numbers_as_people_type_them_and_the_length_chooses_sms_or_lms(site):
    await only(site, "sms", "nhn")
    bodies = {
        "010-3456-7890": "가" * 45,
        "+82 10 3456 7890": "가" * 45 + "a",
        "０１０３４５６７８９０": "가" * 1000,
    }
    for number, body in bodies.items():
        assert (await site.fate(text(number, body=body)))["to"] == {"phone": "+821034567890"}
    got = [(push.payload["type"], push.payload["text"]) for push in site.received("+821034567890")]
    assert got == list(zip(["SMS", "LMS", "LMS"], bodies.values(), strict=True))


async def test_what_no_vendor_can_carry_is_refused_with_its_cause(site):
    async def refusal(request):
        answer = await site.http.post("/v1/messages", json=request)
        return problem(answer)[2], answer.json()["detail"]

    for character in "😀똠é":
        field, detail = await refusal(text(phone(), body=f"안녕 {character}"))
        assert field == "body"
        assert f"U+{ord(character):04X}" in detail
    assert (await refusal(text({"user": "u"}, body="😀")))[0] == "body"
    assert (await refusal(text(phone(), body="가" * 1601)))[0] == "body"
    assert (await refusal(text("010-12")))[0] == "to[0].phone"
    assert (await refusal(text({"email": "a@example.com"})))[0] == "to[0].email"
    assert (await refusal(text(phone(), data={"a": "b"})))[0] == "data"
    assert (await refusal(text(phone(), channel="alimtalk")))[0] == "template"
    assert (await refusal(text(phone(), fallback=["push"])))[0] == "fallback"
    assert (await refusal(push({"fcm": "token"}, fallback=["sms"])))[0] == "to[0].fcm"


async def test_only_a_vendor_that_can_carry_a_text_gets_it(site):
    await put(site, "/v1/routes/sms", {"weights": {"solapi": 1000, "nhn": 1000, "twilio": 1}})
    key = (await site.http.post("/v1/keys", json={"name": "abroad", "countries": ["US"]})).json()
    request = text("+1 201 555 0123", body="On its way 🛵")
    [message_id] = await site.send(request, Authorization=f"Bearer {key['secret']}")
    message = await site.timeline(message_id)
    assert (message["status"], message["deliveries"][0]["provider"]) == ("delivered", "twilio")


async def test_templates_are_versioned_previewed_and_need_every_variable(site):
    first = {"title": "Code", "body": "#{code} is your code"}
    assert (await put(site, "/v1/templates/login", first))["variables"] == ["code"]
    assert (await put(site, "/v1/templates/login", first))["version"] == 1
    assert (await put(site, "/v1/templates/login", {"body": "Code: #{code}"}))["version"] == 2
    preview = await site.http.post("/v1/templates/login/preview", json={"variables": {"code": "1"}})
    assert preview.json()["channels"]["sms"] == {"body": "Code: 1"}

    token = fcm_token()
    request = {"channel": "push", "to": [{"fcm": token}], "template": "login"}
    missing = await site.http.post("/v1/messages", json=request)
    assert problem(missing) == (422, "missing_variable", "to[0].variables.code")
    unknown = await site.http.post("/v1/messages", json=request | {"template_version": 9})
    assert problem(unknown) == (422, "unknown_template", "template")

    request["variables"] = {"code": "481516 #{code}"}
    messages = [await site.fate(request), await site.fate(request | {"template_version": 1})]
    bodies = [push.payload["message"]["notification"]["body"] for push in site.received(token)]
    assert bodies == ["Code: 481516 #{code}", "481516 #{code} is your code"]
    assert messages[0]["template"] == "login"
    assert "481516" not in json.dumps(messages) + site.log_file.read_text()


async def test_values_stay_text_in_an_email(site):
    wording = {"title": "Hi #{name}", "body": "Hi #{name}", "html": '<a title="#{name}">Hi</a>'}
    await put(site, "/v1/templates/welcome", wording)
    await put(site, "/v1/users/reader", {"email": "Reader@Example.COM"})
    name = '"><b>민수\r\nBcc: other@example.com'
    to = {"user": "reader", "variables": {"name": name}}
    message = await site.fate({"channel": "email", "to": [to], "template": "welcome"})
    assert (message["status"], message["final"]) == ("sent", True)
    [mail] = site.vendors.smtp.received
    assert mail.token == "Reader@example.com"
    assert mail.payload["subject"] == 'Hi "><b>민수 Bcc: other@example.com'
    assert mail.payload["html"].startswith('<a title="&quot;&gt;&lt;b&gt;민수')


async def test_a_user_is_reached_by_their_profile_until_deleted(site):
    await only(site, "sms", "solapi")
    number = phone()
    profile = {"phone": f"0{number[3:]}", "time_zone": "Asia/Seoul"}
    assert (await put(site, "/v1/users/rider", profile))["phone"] == number
    assert (await site.http.get("/v1/users/rider")).json()["time_zone"] == "Asia/Seoul"
    assert (await site.fate(text({"user": "rider"})))["status"] == "delivered"
    bad_zone = await site.http.put("/v1/users/rider", json={"time_zone": "../etc"})
    assert problem(bad_zone) == (422, "invalid_field", "time_zone")

    assert (await site.http.delete("/v1/users/rider")).status_code == 204
    assert (await site.http.get("/v1/users/rider")).status_code == 404
    assert (await site.fate(text({"user": "rider"})))["reason"] == "no_address"
    assert len(site.received(number)) == 1


async def test_only_an_admin_sees_a_whole_number(site):
    key, number = await site.create_key("texter", "send"), phone()
    [message_id] = await site.send(text(number), **key)
    assert (await site.timeline(message_id))["to"] == {"phone": number}
    assert number[:-4] not in (await site.http.get(f"/v1/messages/{message_id}", headers=key)).text


@pytest.mark.parametrize(("vendor", "no_kakao"), [("solapi", "3104"), ("nhn", "3019")])
async def test_alimtalk_falls_back_once_on_a_failed_receipt_and_never_otherwise(
    site, vendor, no_kakao
):
    await only(site, "alimtalk", vendor)
    await only(site, "sms", "twilio")
    on_kakao, elsewhere = phone(), phone()
    site.vendors.vendors[vendor].inject(faults.FailDelivery(no_kakao, tokens={elsewhere}))
    site.vendors.vendors[vendor].inject(faults.RepeatWebhooks())
    fates = [
        await site.fate(await alimtalk(site, {"phone": number}, fallback=["sms"]))
        for number in (on_kakao, elsewhere)
    ]
    assert [message["status"] for message in fates] == ["delivered", "delivered"]
    assert legs(fates[0]) == [("alimtalk", "delivered", None)]
    assert legs(fates[1]) == [("alimtalk", "failed", "unreachable"), ("sms", "delivered", None)]
    [kakao], (_, sms) = site.received(on_kakao), site.received(elsewhere)
    assert kakao.payload["text"] == "민수님, 주문하신 음식이 도착했습니다."
    assert not kakao.payload["vendor_fallback"]
    assert sms.payload["text"] == "[가게] 민수님 도착"


async def test_a_push_falls_back_only_when_no_device_took_it(site):
    await only(site, "alimtalk", "solapi")
    await only(site, "sms", "twilio")
    number, android, iphone = phone(), fcm_token(), apns_token()
    await put(site, "/v1/users/eater", {"phone": number})
    await site.register("eater", fcm=android)
    await site.register("eater", apns=iphone)
    request = await alimtalk(site, {"user": "eater"}, channel="push", fallback=["alimtalk", "sms"])

    site.vendors.fcm.inject(faults.Answer(400, "INVALID_ARGUMENT"))
    assert (await site.fate(request))["status"] == "sent"
    site.vendors.apns.inject(faults.DeadTokens({iphone}))
    site.vendors.solapi.inject(faults.FailDelivery("3104"))
    message = await site.fate(request)
    assert [channel for channel, *_ in legs(message)] == ["push", "push", "alimtalk", "sms"]
    assert message["status"] == "delivered"
    assert [push.payload["type"] for push in site.received(number)] == ["ATA", "SMS"]


async def test_a_push_that_keeps_failing_leaves_its_fallback_time_to_go(site):
    await only(site, "sms", "solapi")
    await put(site, "/v1/users/waiter", {"phone": phone()})
    await site.register("waiter", fcm=fcm_token())
    site.vendors.fcm.inject(faults.Throttle(retry_after=60))
    message = await site.fate(push({"user": "waiter"}, ttl=100, fallback=["sms"]))
    assert legs(message) == [("push", "expired", "ttl_elapsed"), ("sms", "delivered", None)]


async def test_an_opt_out_is_not_routed_round(site):
    await only(site, "alimtalk", "solapi")
    number = phone()
    site.vendors.solapi.inject(faults.Refuse("1061"))
    message = await site.fate(await alimtalk(site, {"phone": number}, fallback=["sms"]))
    assert legs(message) == [("alimtalk", "failed", "opted_out")]
    assert len(site.received(number)) == 1


async def test_weights_are_set_by_an_admin_with_a_record_of_who(site):
    key = "--key", (await site.create_key("on-call", "admin"))["Authorization"].split()[1]
    await site.http.delete("/v1/routes/sms")
    await site.pabal("routes", *key, "sms", "twilio=0", "nhn=1")
    await site.pabal("routes", *key, "sms", "solapi=0", "nhn=1", "twilio=9", "--carrier", "kt")
    shown = await site.pabal("routes", *key, "sms", "nhn=5")
    assert "on-call at 20" in shown.stdout
    route = (await site.http.get("/v1/routes/sms")).json()
    assert route["weights"] == {"solapi": 100, "nhn": 5, "twilio": 0}
    assert [change["changed_by"] for change in route["changes"][:4]] == ["on-call"] * 3 + ["tests"]
    stranger = await site.http.put("/v1/routes/sms", json={"weights": {"mail": 1}})
    assert problem(stranger) == (422, "no_provider", "weights.mail")

    await site.follows("sms", route["weights"])
    numbers = [phone("kt") for _ in range(20)]
    await site.send(*(text({"phone": number, "carrier": "kt"}) for number in numbers))
    await until(lambda: all(map(site.received, numbers)))
    assert {push.vendor for number in numbers for push in site.received(number)} == {"nhn"}
