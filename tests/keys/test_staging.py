"""Test keys and `--only-to`: staging cannot reach a customer."""

import asyncio
import json
from datetime import UTC, datetime, timedelta

import pytest
import pytest_asyncio

from pabal.campaigns.rules import CampaignPlan
from pabal.keys.store import digest_of
from tests.callbacks.receiver import open_receiver
from tests.holds.test_api import hold_caller
from tests.keys.test_api import bearer, create, send
from tests.keys.test_boundaries import key, ok
from tests.support.site import fcm_token, open_site, open_store, phone, push, text
from tests.support.traffic import log_of, reading
from tests.support.waiting import until

pytestmark = pytest.mark.asyncio(loop_scope="module")

PROVIDERS = {"android": {}, "ios": {}, "solapi": {}, "mail": {}}
FAILURES = {
    "rejected": ("failed", "rejected", 1),
    "dead": ("failed", "dead_address", 1),
    "opted-out": ("failed", "opted_out", 1),
    "retry": ("sent", None, 2),
    "unavailable": ("failed", "out_of_attempts", 2),
    "unanswered": ("unknown", "out_of_attempts", 2),
    "account": ("failed", "out_of_attempts", 2),
}


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    async with open_site(folder, providers=PROVIDERS, lane="attempts = 2", start=False) as site:
        site.config.write_text(f'apps = ["shop"]\n{site.config.read_text()}')
        await site.start()
        site.secret = (await site.pabal("keys", "create", "staging", "--test")).stdout.strip()
        site.staging = bearer(site.secret)
        yield site


@pytest.fixture
def no_vendor(site):
    before = vendor_calls(site)
    yield
    assert vendor_calls(site) == before


def vendor_calls(site):
    return {name: len(vendor.received) for name, vendor in site.vendors.vendors.items()}


def attempts(timeline):
    return [attempt for delivery in timeline["deliveries"] for attempt in delivery["attempts"]]


async def fates(site, headers, *requests):
    return await asyncio.gather(*map(site.timeline, await site.send(*requests, **headers)))


async def user(site, name, number, *tokens):
    await ok(site, "PUT", f"/v1/users/{name}", json={"phone": number})
    for token in tokens:
        await site.register(name, fcm=token)
    return {"user": name}


async def run_campaign(site, headers, *numbers):
    """Return the counts of a campaign that this key creates and an admin starts."""
    request = {"channel": "sms", "lane": "bulk", "body": "Hello"}
    path = f"/v1/campaigns/{(await ok(site, 'POST', '/v1/campaigns', headers, json=request))['id']}"
    await ok(site, "PUT", f"{path}/file", headers, content="\n".join(["phone", *numbers]))
    await ok(site, "POST", f"{path}/start")

    async def counts():
        campaign = await ok(site, "GET", path, headers)
        return campaign["done"] == len(numbers) and campaign["counts"]

    return await until(counts)


@pytest.mark.usefixtures("no_vendor")
@pytest.mark.parametrize("kind", ["phone", "email", "fcm", "apns"])
async def test_the_documented_addresses_give_each_failure(site, kind):
    def request(number, name):
        return {
            "phone": text(f"010-5555-000{number}"),
            "email": text({"email": f"{name}@example.com"}, channel="email", title="Hi"),
            "fcm": push({"fcm": f"test-{name}"}),
            "apns": push({"apns": str(number) * 64}),
        }[kind]

    ended = await fates(site, site.staging, *(request(*each) for each in enumerate(FAILURES, 1)))
    push_only = {"account": ("failed", "account_refused", 1)} if kind in ("fcm", "apns") else {}
    found = [(each["status"], each["reason"], len(attempts(each))) for each in ended]
    assert dict(zip(FAILURES, found, strict=True)) == FAILURES | push_only


@pytest.mark.usefixtures("no_vendor")
async def test_a_fallback_and_a_schedule_are_simulated_and_change_nothing_real(site):
    to = await user(site, "customer", "+821055550003", "test-dead")
    soon = (datetime.now(UTC) + timedelta(seconds=1)).isoformat()
    async with open_receiver() as receiver:
        await ok(site, "PUT", "/v1/callbacks/staging", json={"url": receiver.url})
        requests = push(to, fallback=["sms"]), text(phone(), send_at=soon)
        fallen_back, scheduled = await fates(site, site.staging, *requests)
        await until(
            lambda: receiver.statuses(scheduled["id"]) and receiver.statuses(fallen_back["id"])
        )
        await ok(site, "DELETE", "/v1/callbacks/staging")

    calls = [(call["provider"], call["code"]) for call in attempts(fallen_back)]
    assert calls == [("_test", "test_dead"), ("_test", "test_opted_out")]
    assert len((await ok(site, "GET", "/v1/users/customer/devices"))["items"]) == 1
    assert (await ok(site, "GET", "/v1/consents/feed"))["items"] == []


@pytest.mark.usefixtures("no_vendor")
async def test_a_replayed_dead_letter_is_still_simulated(site):
    [dead] = await fates(site, site.staging, push({"fcm": "test-account"}))
    which = {"message": dead["id"]}

    async def is_listed():
        return (await ok(site, "GET", "/v1/dead-letters", params=which))["items"]

    await until(is_listed)
    async with open_store(site.settings) as store:
        assert await store.dead_letters.count_since(0) == 0  # So it opens no alert.
    await ok(site, "POST", "/v1/dead-letters/replay", json=which)
    replayed = await site.timeline(dead["id"], when=lambda each: len(attempts(each)) == 2)
    assert {call["provider"] for call in attempts(replayed)} == {"_test"}


@pytest.mark.usefixtures("no_vendor")
async def test_a_test_keys_campaign_is_simulated_whoever_starts_it(site):
    counts = await run_campaign(site, site.staging, phone(), "+821055550001")
    assert counts == {"sent": 1, "failed": 1}


async def test_a_release_that_would_ignore_the_limits_knows_neither_key_nor_record(site):
    async with open_store(site.settings) as store:
        assert digest_of(site.secret) not in {each.digest for each in await store.keys.list()}
    await fates(site, site.staging, text(phone(), lane="bulk"))
    await site.stop()
    async with log_of(site) as log, reading(log, "pabal.send.bulk._test") as records:
        await until(lambda: records)
    await site.start()
    assert all(b'"message":{"v":2,' in record.value for record in records)


@pytest.mark.parametrize("limit", [{"test": True}, {"only_to": ["010-2345-6789"]}])
async def test_a_release_that_would_ignore_the_limits_cannot_feed_the_campaign(site, limit):
    headers = await key(site, f"upgrade-{next(iter(limit))}", "send", **limit)
    request = {"channel": "sms", "lane": "bulk", "body": "Hello"}
    created = await ok(site, "POST", "/v1/campaigns", headers, json=request)
    async with open_store(site.settings) as store:
        stored = await store.campaigns.get(created["id"])
    # 0.1.1 ignores new fields, but pauses a campaign whose app it does not know.
    assert json.loads(stored.request).get("app", "default") not in site.settings.apps
    assert CampaignPlan(stored).request.app == "default"


async def test_test_messages_are_left_out_of_the_statistics(site):
    async def totals():
        return (await ok(site, "GET", "/v1/stats?by=channel&lane=bulk&channel=email"))["totals"]

    email = text({"email": "someone@example.com"}, channel="email", title="Hi", lane="bulk")
    rejected = email | {"to": [{"email": "rejected@example.com"}]}
    await fates(site, site.staging, email, rejected)
    assert await totals() == []
    await fates(site, {}, email)
    [real] = await totals()
    assert (real["accepted"], real["endings"]) == (1, {"sent": 1})


async def test_only_to_cannot_reword_what_real_keys_send(site):
    qa = await key(site, "wording", "send", only_to=[phone()], apps=["shop"])
    answer = await site.http.put("/v1/templates/welcome", json={"body": "Testing"}, headers=qa)
    assert (answer.status_code, answer.json().get("code")) == (403, "forbidden")


async def test_only_to_refuses_any_other_address_at_once(site):
    created = await create(site, "qa", only_to=["010-2345-6789", "QA@Example.com"])
    email = text({"email": "qa@example.com"}, channel="email", title="Hi")
    assert (await send(site, created["secret"], text("+82 10 2345 6789"), email)).is_success
    for other in text(phone()), push({"fcm": fcm_token()}):
        answer = await send(site, created["secret"], email, other)
        assert (answer.status_code, answer.json()["code"]) == (403, "recipient_not_allowed")


async def test_only_to_holds_for_profiles_devices_fallbacks_and_campaigns(site):
    ours, theirs, our_token, their_token = phone(), phone(), fcm_token(), fcm_token()
    qa = await key(site, "qa", "send", only_to=[ours, our_token])
    tester = await user(site, "tester", ours, our_token, their_token)
    stranger = await user(site, "stranger", theirs)

    requests = text(tester), push(tester), text(stranger), push(stranger, fallback=["sms"])
    ended = await fates(site, qa, *requests)
    assert [each["status"] for each in ended] == ["delivered", "sent", "suppressed", "suppressed"]
    assert {each["deliveries"][-1]["reason"] for each in ended[2:]} == {"recipient_not_allowed"}
    assert (await run_campaign(site, qa, ours, theirs))["suppressed"] == 1
    assert [len(site.received(token)) for token in (our_token, their_token)] == [1, 0]


async def test_only_to_holds_when_the_address_changes_while_it_waits(site):
    ours = phone()
    qa, mover = await key(site, "mover", "send", only_to=[ours]), await user(site, "mover", ours)
    hold = await hold_caller(site, "mover", await key(site, "mover", "send"))
    [message] = await site.send(text(mover), **qa)
    await site.timeline(message, when=lambda each: each["status"] == "scheduled")
    await user(site, "mover", phone())
    await ok(site, "POST", f"{hold}/release")
    ended = await site.timeline(message)
    assert (ended["reason"], attempts(ended)) == ("recipient_not_allowed", [])
