"""Countries, usage and budgets as callers meet them, checked against what the vendors received."""

import asyncio
import csv
import json
import signal
from collections import Counter
from decimal import Decimal

import pytest
import pytest_asyncio

from pabal.client import AsyncClient, Forbidden
from pabal.simulator import faults
from tests.holds.test_api import hold_caller, is_held
from tests.support.site import BACK_ENDS, apns_token, open_site_on, phone, push, text
from tests.support.traffic import log_of, rewind
from tests.support.waiting import until

pytestmark = pytest.mark.asyncio(loop_scope="module")

PROVIDERS = {
    "android": {},
    "ios": {},
    "nhn": {"prices.sms": 8.4, "prices.lms": 27.3},
    "twilio": {"prices.sms": 0.0079, "weight": 1},
    "mail": {"prices.email": 0.1},
}
AMERICAN, NIGERIAN = "+12015550123", "+2348021234567"
IN_FLIGHT = 20


@pytest_asyncio.fixture(scope="module", loop_scope="module", params=BACK_ENDS)
async def site(request, tmp_path_factory):
    options = {"providers": PROVIDERS, "bulk": f"concurrency = {IN_FLIGHT}", "start": False}
    folder = tmp_path_factory.mktemp("usage")
    async with open_site_on(request.param, request, folder, **options) as site:
        alerts = "[alerts]\ninterval = 0.2\nopen_after = 0.2\n"
        site.config.write_text(f"{site.config.read_text()}\n{alerts}")
        await site.start()
        await route_texts(site, nhn=100, twilio=0)
        yield site


async def route_texts(site, **weights):
    answer = await site.http.put("/v1/routes/sms", json={"weights": weights})
    assert answer.is_success, answer.text
    await site.follows("sms", weights)


async def new_key(site, name, **limits):
    answer = await site.http.post("/v1/keys", json={"name": name, **limits})
    return {"Authorization": f"Bearer {answer.json()['secret']}"}


async def new_user(site, user, number):
    assert (await site.http.put(f"/v1/users/{user}", json={"phone": number})).is_success
    return {"user": user}


async def refusal(site, request, key=None):
    answer = await site.http.post("/v1/messages", json=request, headers=key)
    return answer.status_code, answer.json().get("code")


async def reasons(site, ids):
    """How each message ended on its last channel."""
    return Counter([(await site.timeline(each))["deliveries"][-1]["reason"] for each in ids])


async def usage(site, key, count):
    """The caller's usage, once it includes this many sends."""

    async def reached():
        report = (await site.http.get("/v1/usage", headers=key)).json()
        return report["count"] >= count and report

    return await until(reached, timeout=60)


async def dry_run(site, key, rows, **fields):
    body = {"channel": "sms", "lane": "bulk", "body": "#{text}", **fields}
    campaign = (await site.http.post("/v1/campaigns", json=body, headers=key)).json()
    path, file = f"/v1/campaigns/{campaign['id']}", "\n".join(["phone,text", *rows])
    await site.http.put(f"{path}/file", content=file.encode(), headers=key)

    async def checked():
        campaign = (await site.http.get(path)).json()
        return campaign["state"] != "checking" and campaign

    return await until(checked, timeout=60)


async def test_texts_reach_only_allowed_countries_however_the_number_is_named(site):
    await route_texts(site, nhn=100, twilio=1)
    abroad = await new_key(site, "abroad", countries=["US", "GB"])
    assert await refusal(site, text(AMERICAN)) == (422, "country_not_allowed")
    assert await refusal(site, text(NIGERIAN), abroad) == (422, "country_not_allowed")
    for number in ("+449098790000", "+19002345678", "+881612345678"):
        assert await refusal(site, text(number), abroad) == (422, "premium_number")

    american = await new_user(site, "us", AMERICAN)
    nigerian = await new_user(site, "ng", NIGERIAN)
    premium = await new_user(site, "900", "+19002345678")
    requests = text(american, body="가" * 71), text(nigerian), push(premium, fallback=["sms"])
    ids = await site.send(*requests, **abroad) + await site.send(text(american))
    assert await reasons(site, ids) == {None: 1, "country_not_allowed": 2, "premium_number": 1}
    assert [each.token for each in site.vendors.twilio.received] == [AMERICAN]
    [line] = (await usage(site, abroad, 1))["items"]
    assert (line["provider"], line["segments"], line["cost"]) == ("twilio", 2, 0.0158)
    await route_texts(site, nhn=100, twilio=0)


async def test_a_number_that_changes_while_its_text_waits_is_checked_again(site):
    key, user = await new_key(site, "waiting"), await new_user(site, "moving", phone())
    hold = await hold_caller(site, "waiting", key)
    [message_id] = await site.send(text(user), **key)
    await site.timeline(message_id, is_held)
    await new_user(site, "moving", NIGERIAN)
    await site.http.post(f"{hold}/release")
    assert (await site.timeline(message_id))["reason"] == "country_not_allowed"


async def test_a_dry_run_shows_its_cost_and_the_numbers_that_cannot_be_texted(site):
    rows = [f"{phone()},short" for _ in range(3)] + [f"{phone()},{'가' * 46}", f"{NIGERIAN},hi"]
    report = (await dry_run(site, None, rows))["report"]
    assert (report["recipients"], report["cost"]) == (4, 52.5)
    [bad] = report["bad_rows"]
    assert "is in NG, and texts go only to KR" in bad["reason"]


async def test_a_bad_push_key_cannot_spend_more_on_fallbacks_than_the_budget(site):
    key = await new_key(site, "shop", budget=90)  # Ten texts.
    numbers = [phone() for _ in range(40)]
    users = [await new_user(site, f"u{number[1:]}", number) for number in numbers]
    for user in users:
        await site.register(user["user"], apns=apns_token())
    site.vendors.apns.inject(faults.Answer(400, "BadTopic"))
    ids = await site.send(*(push(u, title=None, fallback=["sms"], ttl=120) for u in users), **key)
    assert await reasons(site, ids) == {None: 10, "budget_exceeded": 30}
    assert sum(len(site.received(number)) for number in numbers) == 10
    site.vendors.apns.heal()

    async def alerts():
        found = (await site.http.get("/v1/alerts")).json()["items"]
        return {"budget:shop", "budget-spent:shop"} <= {each["subject"] for each in found}

    await until(alerts)
    assert (await usage(site, key, 10))["budgets"] == [
        {"caller": "shop", "budget": 90, "spent": 84}
    ]
    async with AsyncClient(site.url, key["Authorization"].split()[1]) as shop:
        with pytest.raises(Forbidden, match="has spent 84 of its budget of 90") as refused:
            await shop.send("sms", {"phone": phone()}, body="One more")
        assert refused.value.code == "budget_exceeded"
        with pytest.raises(Forbidden):
            await shop.usage(caller="abroad")

        admin = site.http.headers["Authorization"].split()[1]
        assert (await site.pabal("budget", "shop", "100", "--key", admin)).returncode == 0
        ids = await site.send(text(phone()), text(phone()), **key)
        assert await reasons(site, ids) == {None: 1, "budget_exceeded": 1}
        free = await shop.send("push", {"apns": apns_token()}, body="Free")
        assert (await site.timeline(free))["status"] == "sent"
        [line] = [x for x in csv.reader((await shop.usage_csv()).splitlines()) if "sms" in x]
        assert line == ["shop", "sms", "nhn", "11", "0", "0", "11", "92.4"]
        assert (await shop.usage("2020-01")).items == []
    assert "shop has spent 92.4 of 100." in (await site.pabal("usage", "--key", admin)).stdout


async def test_a_spent_budget_refuses_new_requests_but_not_a_repeat(site):
    key, request = await new_key(site, "repeats", budget=10), text(phone())
    first, second = key | {"Idempotency-Key": "first"}, key | {"Idempotency-Key": "second"}
    campaign = await dry_run(site, key, [f"{phone()},Hello"])
    ids = await site.send(request, **first)

    async def is_spent():
        return await refusal(site, text(phone()), key) == (403, "budget_exceeded")

    await site.timeline(ids[0])
    await until(is_spent)
    assert await site.send(request, **first) == ids
    await site.stop()
    await site.start()  # So that only the shared state knows the key.
    assert await site.send(request, **first) == ids
    assert await refusal(site, text(phone()), first) == (422, "idempotency_key_reused")
    for _ in range(2):
        assert await refusal(site, request, second) == (403, "budget_exceeded")
    by_admin = await site.http.post(f"/v1/campaigns/{campaign['id']}/start")
    assert by_admin.json().get("code") == "budget_exceeded"


async def test_a_test_key_costs_nothing(site):
    key = await new_key(site, "staging", test=True, budget=0)
    ids = await site.send(text(phone()), push({"apns": apns_token()}), **key)
    assert await reasons(site, ids) == {None: 2}
    assert (await usage(site, key, 0))["items"] == []


async def test_usage_agrees_with_the_vendors_after_a_kill_and_replays(site):
    key, each = await new_key(site, "crashes", budget=1e6), 150
    vendors = {"nhn": site.vendors.nhn, "mail": site.vendors.smtp, "ios": site.vendors.apns}
    names = {"nhn": Decimal("8.4"), "mail": Decimal("0.1"), "ios": Decimal(0)}
    earlier = {name: len(vendors[name].received) for name in names}

    def received(name):
        return [each.token for each in vendors[name].received[earlier[name] :]]

    requests = []
    for n in range(each):
        email = {"channel": "email", "to": [{"email": f"{n}@example.com"}], "title": "Hi"}
        requests += [text(phone()), email | {"body": "Hello"}, push({"apns": apns_token()})]
    for name in names:
        vendors[name].inject(faults.Latency(0.1))
    ids = await site.send(*(request | {"lane": "bulk"} for request in requests), **key)
    await until(lambda: len(received("nhn")) > 2 * IN_FLIGHT)
    await site.stop(signal.SIGKILL)
    assert len(received("nhn")) < each
    for name in names:
        vendors[name].heal()
    await site.start()
    await until(lambda: all(len(set(received(name))) == each for name in names), timeout=90)
    for message_id in ids[-30:]:
        await site.timeline(message_id, lambda message: message["status"] in ("sent", "delivered"))
    await usage(site, key, len(ids))
    assert await site.stop() == 0

    prefix = site.settings.topics.prefix
    async with log_of(site) as log:
        send = f"{prefix}.send.bulk"
        topics = [f"{send}.{route}" for route in ("sms", "email", "ios")]
        await asyncio.to_thread(rewind, log.group(send), topics)
        await asyncio.to_thread(rewind, log.group(f"{prefix}.history"), [f"{prefix}.events"])
    site.config.write_text(site.config.read_text().replace("= 8.4", "= 99"))  # Only from now on.
    await site.start()
    await until(lambda: site.reaches("pabal_replays_absorbed_total", len(ids)), timeout=90)
    await site.fate(push({"apns": apns_token()}))  # History has now read all that came before.

    answer = await site.http.get("/v1/usage", headers=key)
    lines = json.loads(answer.text, parse_float=Decimal)["items"]
    assert {line["provider"] for line in lines} == names.keys()
    for line in lines:
        # Only a call that was in flight at the kill can be missing, and it was then repeated.
        calls = len(received(line["provider"])) - (line["provider"] == "ios")
        assert each <= line["count"] <= calls <= each + 2 * IN_FLIGHT
        assert line["cost"] == line["count"] * names[line["provider"]]
