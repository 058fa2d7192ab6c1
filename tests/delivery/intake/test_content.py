"""Content, variables and times as ordinary programs send them, through a running platform."""

from datetime import UTC, datetime, timedelta
from urllib.parse import quote

import pytest

from pabal.client import AsyncClient
from pabal.simulator import faults
from tests.campaigns.test_api import Campaign
from tests.delivery.intake.test_api import problem
from tests.support.site import fcm_token, phone, push, text
from tests.support.waiting import until

pytestmark = pytest.mark.asyncio(loop_scope="module")
PROVIDERS = {"android": {}, "solapi": {}}
TALK = {"body": "#{name}님, 도착했습니다.", "alimtalk": {"solapi": "KA01TP9"}}


async def put(site, path, body):
    answer = await site.http.put(path, json=body)
    assert answer.status_code == 200, answer.text
    return answer.json()


async def user_with(site, name, **devices):
    number = phone()
    await put(site, f"/v1/users/{name}", {"phone": number})
    if devices:
        await site.register(name, **devices)
    return number


async def talk_template(site, name, **more):
    site.vendors.solapi.inject(faults.AlimTalkTemplate("KA01TP9", TALK["body"]))
    return await put(site, f"/v1/templates/{name}", TALK | more)


def talk_variables(site, number):
    [talk] = site.received(number)
    return talk.payload["variables"]


async def test_a_push_goes_though_its_fallback_cannot_carry_the_text(site):
    token = fcm_token()
    await user_with(site, "has-app", fcm=token)
    plain, rare = await user_with(site, "plain"), await user_with(site, "rare")
    dishes = {"has-app": "café", "plain": "김밥", "rare": "똠양꿍"}
    to = [{"user": user, "variables": {"dish": dish}} for user, dish in dishes.items()]
    request = push({}, body="#{dish} 도착", lane="realtime", fallback=["sms"]) | {"to": to}

    answer = (await site.http.post("/v1/messages", json=request)).json()

    first, _, third = answer["ids"]
    skipped = answer["skipped_fallbacks"]
    assert [(each.pop("id"), each["channel"], each["field"]) for each in skipped] == [
        (first, "sms", "body"),
        (third, "sms", "body"),
    ]
    assert "U+B620 (똠)" in skipped[1]["detail"]
    messages = [await site.timeline(message_id) for message_id in answer["ids"]]
    assert [(m["status"], m["reason"], m["skipped_fallbacks"]) for m in messages] == [
        ("sent", None, skipped[:1]),
        ("delivered", None, []),
        ("suppressed", "no_device", skipped[1:]),
    ]
    assert [len(site.received(address)) for address in (token, plain, rare)] == [1, 1, 0]
    key = site.http.headers["authorization"].removeprefix("Bearer ")
    async with AsyncClient(site.url, key) as client:
        assert [each.channel for each in (await client.get(third)).skipped_fallbacks] == ["sms"]


async def test_the_fallbacks_that_can_carry_the_text_are_kept(site):
    await talk_template(site, "talk")
    number = await user_with(site, "no-app")
    request = {"channel": "push", "to": [{"user": "no-app"}], "fallback": ["alimtalk", "sms"]}
    message = await site.fate(request | {"template": "talk", "variables": {"name": "🙂"}})
    assert [each["channel"] for each in message["skipped_fallbacks"]] == ["sms"]
    assert [(d["channel"], d["status"]) for d in message["deliveries"]] == [
        ("alimtalk", "delivered")
    ]
    assert len(site.received(number)) == 1


@pytest.mark.parametrize(
    ("fields", "field"),
    [({"fallback": ["alimtalk"]}, "template"), ({"fallback": ["sms"], "body": None}, "body")],
)
async def test_a_fallback_that_could_carry_no_text_at_all_is_refused(site, fields, field):
    answer = await site.http.post("/v1/messages", json=push({"user": "u"}, **fields))
    assert problem(answer) == (422, "invalid_field", field)


async def test_a_text_loses_what_only_looks_like_euc_kr(site):
    number = phone()
    body = "오후\u202f3시\u00a0결제\u200b \u20a9#{price}"
    await site.fate(text(f"\u3164{number}", body=body, variables={"price": 5000}))
    assert site.received(number)[0].payload["text"] == "오후 3시 결제 \uffe65000"


async def test_variables_fill_a_pushs_data_and_options(site):
    token = fcm_token()
    request = push(
        {"fcm": token, "variables": {"order": 17}},
        data={"link": "app://orders/#{order}"},
        collapse_key="order-#{order}",
        fcm={"webpush": {"fcm_options": {"link": "https://example.com/#{order}"}}},
    )
    await site.fate(request)
    sent = site.received(token)[0].payload["message"]
    assert sent["data"]["link"] == "app://orders/17"
    assert sent["android"]["collapse_key"] == "order-17"
    assert sent["webpush"]["fcm_options"] == {"link": "https://example.com/17"}

    for values, code in (({}, "missing_variable"), ({"order": None}, "invalid_field")):
        request["to"] = [{"fcm": token, "variables": values}]
        answer = await site.http.post("/v1/messages", json=request)
        assert problem(answer) == (422, code, "to[0].variables.order")


async def test_a_variable_of_an_alimtalk_button_reaches_the_vendor(site):
    await talk_template(site, "talk")
    number, values = phone(), {"name": "민지", "order": "17"}
    to = [{"phone": number}]
    await site.fate({"channel": "alimtalk", "to": to, "template": "talk", "variables": values})
    assert talk_variables(site, number) == {"#{name}": "민지", "#{order}": "17"}


async def test_a_campaign_reads_the_columns_of_buttons_and_no_others(site):
    template = await talk_template(site, "buttons", button_variables=["order"])
    assert template["variables"] == ["name", "order"]
    number = phone()
    file = f"phone,name,order,salary\n{number},민지,17,secret\n"
    fields = {"channel": "alimtalk", "template": "buttons", "variables": {"shop": 3}}
    campaign = await Campaign.of(site, file, body=None, **fields)
    await campaign.do("start")
    await until(lambda: site.received(number))
    assert talk_variables(site, number) == {"#{name}": "민지", "#{order}": "17", "#{shop}": "3"}


async def test_a_campaign_fills_data_and_reports_skipped_fallbacks(site):
    token = fcm_token()
    await user_with(site, "reader", fcm=token)
    file = "user,name,code\nnobody,Kim,A1\nreader,Zoé,B2\n"
    campaign = await Campaign.of(site, file, data={"link": "/#{code}"}, fallback=["sms"])
    report = (await campaign.do("start"))["report"]
    assert (report["recipients"], report["bad"], report["skipped_fallbacks"]) == (2, 0, 1)
    [row] = report["skipped_fallback_rows"]
    assert row["row"] == 3
    assert "(é)" in row["reason"]
    [arrival] = await until(lambda: site.received(token))
    assert arrival.payload["message"]["data"]["link"] == "/B2"


async def test_every_route_takes_a_time_without_seconds(site):
    now = datetime.now(UTC).replace(second=0, microsecond=0)
    tomorrow, past = ((now + timedelta(days=n)).isoformat(timespec="minutes") for n in (1, -1))
    [message_id] = await site.send(push({"fcm": fcm_token()}, send_at=tomorrow))
    message = await site.timeline(message_id, when=bool)
    assert datetime.fromisoformat(message["send_at"]) == now + timedelta(days=1)

    await Campaign.of(site, None, send_at=tomorrow)
    consent = {"to": {"phone": phone()}, "channel": "sms", "ads": True, "at": past}
    answers = [
        await site.http.post("/v1/consents/import", json={"items": [consent]}),
        await site.http.get(f"/v1/messages?since={quote(past)}"),
        await site.http.get(f"/v1/stats?since={quote(past)}"),
        await site.http.get(f"/v1/dead-letters?since={quote(past)}"),
    ]
    assert [answer.text for answer in answers if answer.status_code != 200] == []


async def test_a_malformed_field_is_explained_in_words(site):
    answers = [
        await site.http.post("/v1/messages", json=push({"user": "a\nb"})),
        await site.http.put("/v1/templates/a b", json={"body": "x"}),
        await site.http.post("/v1/keys", json={"name": "!", "scopes": ["send"]}),
        await site.http.get("/v1/dead-letters?cursor=x"),
    ]
    for answer in answers:
        assert ": must be " in answer.json()["detail"]
        assert "^" not in answer.text
