"""Categories, limits and preferences through a running platform."""

import itertools
import json
from collections import Counter

import pytest
import pytest_asyncio

from pabal.client import AsyncClient, Category, CategoryLimit, NotFound
from pabal.simulator import faults
from tests.channels.test_channels import legs, put
from tests.delivery.intake.test_api import problem
from tests.keys.test_api import bearer, create
from tests.support.site import apns_token, fcm_token, open_site, phone, push, text
from tests.support.waiting import until

pytestmark = pytest.mark.asyncio(loop_scope="module")
PROVIDERS = {"android": {}, "ios": {}, "solapi": {}, "mail": {}}
OVER, OFF = ("suppressed", "recipient_limit"), ("suppressed", "preference")
DELIVERED, SENT = ("delivered", None), ("sent", None)
_users = (f"user-{n}" for n in itertools.count())


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def running_site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    async with open_site(folder, 'apps = ["blog"]', providers=PROVIDERS) as site:
        await put(site, "/v1/categories/login", {"limit": {"count": 2, "per": 3600}})
        await put(site, "/v1/categories/reviews", {"optional": True})
        site.key = site.http.headers["Authorization"].removeprefix("Bearer ")
        yield site


async def endings(site, *requests, **headers):
    messages = [await site.timeline(each) for each in await site.send(*requests, **headers)]
    return [(message["status"], message["reason"]) for message in messages]


async def new_user(site, *tokens):
    user, number = next(_users), phone()
    await put(site, f"/v1/users/{user}", {"phone": number})
    for token in tokens:
        await site.register(user, **{"fcm" if token.startswith("fcm") else "apns": token})
    return {"user": user}, number


async def turn_off(site, to, channel):
    choices = {"categories": {"reviews": {channel: False}}}
    assert await put(site, f"/v1/users/{to['user']}/preferences", choices) == choices


async def test_the_client_manages_an_apps_categories(site):
    async with AsyncClient(site.url, site.key) as client:
        stored = await client.put_category("news", limit={"count": 1, "per": 60}, app="blog")
        assert stored == Category("blog", "news", False, CategoryLimit(1, 60))
        assert await client.categories(app="blog") == [stored]
        assert await client.get_category("news", app="blog") == stored
        with pytest.raises(NotFound):
            await client.get_category("news")
        await client.delete_category("news", app="blog")
        assert await client.categories(app="blog") == []
        sent = await client.send("push", {"fcm": fcm_token()}, body="Hi", category="reviews")
        assert (await client.wait(sent)).category == "reviews"


async def test_the_command_sets_and_lists_categories(site):
    options = "--key", site.key
    await site.pabal("categories", "put", "otp", "--count", "5", "--per", "60", *options)
    listed = await site.pabal("categories", *options)
    assert "default otp no 5 per 60 s" in " ".join(listed.stdout.split()), listed.stderr


async def test_bad_categories_and_preferences_are_refused(site):
    async def refusal(method, path, body, **options):
        return problem(await site.http.request(method, f"/v1/{path}", json=body, **options))

    unknown = (422, "unknown_category", "category")
    assert await refusal("POST", "messages", text(phone(), category="nope")) == unknown
    assert await refusal("POST", "messages", text(phone(), category="login", app="blog")) == unknown
    campaign = {"channel": "sms", "lane": "bulk", "body": "Hi", "category": "nope"}
    assert await refusal("POST", "campaigns", campaign) == unknown
    for body, field in (
        ({"digest": {"window": 0}}, "digest.window"),
        ({"limit": {"count": 0, "per": 1}}, "limit.count"),
        ({"limit": {"count": 1, "per": 10**9}}, "limit.per"),
    ):
        assert (await refusal("PUT", "categories/likes", body))[::2] == (422, field)
    for name, code in (("login", "not_optional"), ("nope", "unknown_category")):
        body = {"categories": {name: {"sms": False}}}
        assert await refusal("PUT", "users/u/preferences", body) == (
            422,
            code,
            f"categories.{name}",
        )
    sender = bearer((await create(site, "sender", scopes=["send"]))["secret"])
    assert (await refusal("DELETE", "categories/login", None, headers=sender))[0] == 403


async def test_a_user_and_every_spelling_of_their_number_share_a_limit(site):
    user, number = await new_user(site)
    local = f"0{number[3:5]}-{number[5:9]}-{number[9:]}"
    codes = [text(to, n, category="login") for n, to in enumerate([user, number, local] * 4)]
    assert Counter(await endings(site, *codes)) == {DELIVERED: 2, OVER: 10}
    assert len(site.received(number)) == 2
    assert await endings(site, text(number), text(phone(), category="login")) == [DELIVERED] * 2


async def test_devices_retries_and_fallbacks_count_once(site):
    android, iphone = fcm_token(), apns_token()
    user, number = await new_user(site, android, iphone)
    code = push(user, category="login", fallback=["sms"])
    site.vendors.vendors["fcm"].inject(faults.Answer(status=503, count=1))
    first = await site.fate(code)
    assert sorted(len(each["attempts"]) for each in first["deliveries"]) == [1, 2]
    assert legs(first) == [("push", *SENT)] * 2

    for vendor, token in (("fcm", android), ("apns", iphone)):
        site.vendors.vendors[vendor].inject(faults.DeadTokens(tokens={token}))
    assert legs(await site.fate(code))[-1] == ("sms", *DELIVERED)

    await site.register(user["user"], fcm=fcm_token())
    assert legs(await site.fate(code)) == [("push", *OVER)]
    assert len(site.received(number)) == 1


async def test_a_test_key_has_a_count_of_its_own(site):
    staging = bearer((await create(site, "staging", scopes=["send"], test=True))["secret"])
    codes = [text(phone(), category="login")] * 3
    assert (await endings(site, *codes, **staging)).count(OVER) == 1
    assert Counter(await endings(site, *codes)) == {DELIVERED: 2, OVER: 1}


async def test_a_preference_stops_one_category_on_one_channel(site):
    token = fcm_token()
    user, _ = await new_user(site, token)
    await turn_off(site, user, "push")
    review = {"category": "reviews"}
    stopped = [push(user, **review), push({"fcm": token}, **review)]
    assert await endings(site, *stopped) == [OFF, OFF]
    assert not site.received(token)
    allowed = [text(user, **review), push(user, category="login"), push(user)]
    assert await endings(site, *allowed) == [DELIVERED, SENT, SENT]


@pytest.mark.parametrize(("off", "devices"), [("push", 1), ("push", 0), ("sms", 0)])
async def test_a_fallback_does_not_get_round_a_preference(site, off, devices):
    user, number = await new_user(site, *[fcm_token()] * devices)
    await turn_off(site, user, off)
    assert await endings(site, push(user, category="reviews", fallback=["sms"])) == [OFF]
    assert not site.received(number)


async def test_a_preference_reaches_a_message_that_is_already_queued(site):
    user, _ = await new_user(site, fcm_token())
    hold = (await site.http.post("/v1/holds", json={"lane": "bulk"})).json()["id"]

    async def held():
        [message] = await site.send(push(user, category="reviews", lane="bulk"))
        return (await site.timeline(message, lambda m: m["deliveries"]))["reason"] and message

    message = await until(held)
    await turn_off(site, user, "push")
    await site.http.post(f"/v1/holds/{hold}/release")
    assert legs(await site.timeline(message)) == [("push", *OFF)]


async def test_a_campaign_keeps_to_preferences(site):
    (user, number), other = await new_user(site), phone()
    await turn_off(site, user, "sms")
    request = {"channel": "sms", "lane": "bulk", "body": "Hi", "category": "reviews"}
    campaign = (await site.http.post("/v1/campaigns", json=request)).json()
    assert campaign["category"] == "reviews"
    path = f"/v1/campaigns/{campaign['id']}"
    await site.http.put(f"{path}/file", content=f"phone\n{number}\n{other}\n")
    await site.http.post(f"{path}/start")

    async def has_ended():
        return (await site.http.get(path)).json()["counts"] == {"suppressed": 1, "delivered": 1}

    await until(has_ended)
    assert not site.received(number)


async def test_erasure_removes_preferences_and_leaves_a_numbers_count(site):
    user, number = await new_user(site)
    await endings(site, *[text(user, category="login")] * 2)
    async with AsyncClient(site.url, site.key) as client:
        choices = await client.put_preferences(user["user"], {"reviews": {"sms": False}})
        assert await client.get_preferences(user["user"]) == choices == {"reviews": {"sms": False}}
        await client.delete_user(user["user"])
        assert await client.get_preferences(user["user"]) == {}
    assert await endings(site, text(number, category="login")) == [OVER]


async def test_patch_keeps_other_fields_refusals_and_the_audit_trail(site):
    user, old = await new_user(site)
    name, new = user["user"], phone()
    async with AsyncClient(site.url, site.key) as client:
        await client.put_consent(user, "sms", ads=False)
        patched = await client.patch_user(name, time_zone="Asia/Seoul", email="a@example.com")
        assert (patched.phone, patched.time_zone) == (old, "Asia/Seoul")
        patched = await client.patch_user(name, phone=new, email=None)
        assert (patched.phone, patched.email, patched.time_zone) == (new, None, "Asia/Seoul")
        assert await client.get_user(name) == patched
        assert [each.ads for each in await client.consents({"phone": old})] == [False]
        latest = (await client.call("GET", "/v1/audit"))["items"][0]
    assert latest["action"] == "change_contact"
    assert new[-4:] in json.dumps(latest["details"]["phone"]["to"])
