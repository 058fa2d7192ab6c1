"""The inbox and user tokens, through a running platform that has only a push provider."""

import asyncio
import itertools
import re

import httpx
import pytest
import pytest_asyncio

from pabal.client import AsyncClient
from pabal.user_tokens.auth import BURST
from tests.channels.test_channels import put
from tests.docs.test_examples import examples, run, run_python
from tests.holds.test_api import hold_caller, is_held
from tests.keys.test_api import bearer, create
from tests.support.site import open_site, open_site_on, push
from tests.support.waiting import until

pytestmark = pytest.mark.asyncio(loop_scope="module")
SENT = ("sent", None)
_users = (f"user-{n}" for n in itertools.count())


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def site(tmp_path_factory):
    toml = 'apps = ["blog"]\n[ads]\nsender_name = "가게"'
    async with open_site(tmp_path_factory.mktemp("site"), toml, providers={"android": {}}) as site:
        await put(site, "/v1/categories/news", {"optional": True})
        site.key = site.http.headers["Authorization"].removeprefix("Bearer ")
        yield site


def entry(user, **fields):
    return {"channel": "inbox", "to": [{"user": user}], "title": "Order", "body": "Here", **fields}


async def ending(site, request, **headers):
    [sent] = await site.send(request, **headers)
    message = await site.timeline(sent)
    return message["status"], message["reason"]


async def entries(site, user):
    return (await site.http.get(f"/v1/users/{user}/inbox")).json()["items"]


async def token_for(site, user, headers=None, **body):
    answer = await site.http.post(f"/v1/users/{user}/tokens", json=body, headers=headers)
    assert answer.status_code == 201, answer.text
    return bearer(answer.json()["token"])


async def status_with(site, token):
    return (await site.http.get("/v1/me/inbox", headers=token)).status_code


async def test_it_works_on_a_cluster_with_no_provider_at_all(request, tmp_path):
    async with open_site_on("cluster", request, tmp_path, providers={}) as site:
        to = [{"user": f"u{n % 2}"} for n in range(50)]
        ids = await site.send(entry("", to=to, lane="bulk"))
        token = await token_for(site, "u0")

        async def has_all():
            return (await site.http.get("/v1/me/inbox/count", headers=token)).json()["unread"] == 25

        await until(has_all, timeout=90)
        page = (await site.http.get("/v1/me/inbox?limit=100", headers=token)).json()
        assert {item["id"] for item in page["items"]} == set(ids[::2])


async def test_the_client_pages_reads_and_archives(site):
    user = "a/inbox/read"
    rich = {"data": {"n": "1"}, "image": "https://example.com/a.png", "link": "shop://orders/1"}
    async with AsyncClient(site.url, site.key) as client:
        ids = []
        for n in range(3):
            ids.insert(0, await client.send("inbox", {"user": user}, body=f"{n}", **rich))
            assert (await client.wait(ids[0])).status == "sent"
        first = await client.inbox(user, limit=2)
        second = await client.inbox(user, first.next, limit=2)
        assert [each.id for each in first.items + second.items] == ids
        assert (first.unread, second.next) == (3, None)
        assert {field: getattr(first.items[0], field) for field in rich} == rich

        assert await client.mark_inbox(user, "read", ids[:1]) == 2
        assert await client.mark_inbox(user, "archive", ids[1:2]) == 1
        shown = [(each.id, each.read) for each in (await client.inbox(user)).items]
        assert shown == [(ids[0], True), (ids[2], False)]
        assert [each.id for each in (await client.inbox(user, status="archived")).items] == ids[1:2]
        assert await client.mark_inbox(user, "read", "all") == await client.unread_count(user) == 0


async def test_a_push_to_a_user_with_no_device_falls_back_to_the_inbox(site):
    user = next(_users)
    assert await ending(site, push({"user": user}, 7, fallback=["inbox"])) == SENT
    [item] = await entries(site, user)
    assert (item["title"], item["body"], item["data"]) == ("Order", "On its way", {"n": "7"})


async def test_preferences_consent_and_test_keys_apply(site):
    user = next(_users)
    await put(site, f"/v1/users/{user}/preferences", {"categories": {"news": {"inbox": False}}})
    assert await ending(site, entry(user, category="news")) == ("suppressed", "preference")
    assert await ending(site, entry(user, lane="ad")) == ("suppressed", "no_consent")
    testing = bearer((await create(site, "staging", test=True))["secret"])
    assert await ending(site, entry(user), **testing) == SENT
    assert await entries(site, user) == []

    consent = {"to": {"user": user}, "channel": "inbox", "ads": True, "night": True}
    await put(site, "/v1/consents", consent)
    assert await ending(site, entry(user, lane="ad")) == SENT
    assert [item["title"] for item in await entries(site, user)] == ["(광고) 가게 Order"]


async def test_a_hold_keeps_an_entry_back_until_it_is_released(site):
    user, held = next(_users), await site.create_key("held", "send")
    hold = await hold_caller(site, "held", held)
    [sent] = await site.send(entry(user), **held)
    await site.timeline(sent, when=is_held)
    assert await entries(site, user) == []
    await site.http.post(f"{hold}/release")
    assert (await site.timeline(sent))["status"] == "sent"


async def test_support_sees_that_an_entry_is_unread_but_not_what_it_says(site):
    user = next(_users)
    await ending(site, entry(user, data={"code": "1"}))
    support = await site.create_key("support", "read")
    [item] = (await site.http.get(f"/v1/users/{user}/inbox", headers=support)).json()["items"]
    assert (item["read"], item["title"], item["body"], item["data"]) == (False, None, None, {})


@pytest.mark.parametrize(
    ("method", "path", "body", "field"),
    [
        ("POST", "messages", entry("u", title=None, body=None), "body"),
        ("POST", "messages", entry("u", body="가" * 60_000), "body"),
        ("POST", "messages", entry("u", data={"a": "a" * 17_000}), "data"),
        ("POST", "messages", entry("", to=[{"phone": "010-2000-0000"}]), "to[0].phone"),
        ("POST", "messages", entry("u", fallback=["push"]), "fallback"),
        ("GET", "users/u/inbox?limit=1000", None, "limit"),
        ("GET", f"users/u/inbox?cursor={'9' * 30}-{'0' * 32}", None, "cursor"),
        ("POST", "users/u/inbox/read", {}, "ids"),
        ("POST", "users/u/inbox/read", {"ids": [], "all": True}, "ids"),
        ("POST", "users/u/inbox/read", {"ids": ["\0"]}, "ids[0]"),
        ("POST", "users/u/inbox/read", {"ids": ["0" * 32] * 10_000}, "ids"),
        ("POST", "users/u/tokens", {"ttl": 864_000}, "ttl"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
async def test_bad_input_is_refused_by_name(site, method, path, body, field):
    answer = await site.http.request(method, f"/v1/{path}", json=body)
    assert (answer.status_code, answer.json()["field"]) == (422, field)


async def test_a_token_reaches_its_own_user_and_app_alone(site):
    user, other = next(_users), next(_users)
    ids = await site.send(entry(user, app="blog"), entry(user), entry(other, app="blog"))
    await asyncio.gather(*map(site.timeline, ids))
    token = await token_for(site, user, app="blog")

    async def call(method, path, body=None):
        return await site.http.request(method, f"/v1/{path}", json=body, headers=token)

    assert [item["id"] for item in (await call("GET", "me/inbox")).json()["items"]] == ids[:1]
    assert (await call("POST", "me/inbox/read", {"ids": ids})).json() == {"unread": 0}
    assert (await call("GET", f"me/inbox?user={other}")).status_code == 422
    assert (await call("GET", f"users/{other}/inbox?app=blog")).status_code == 401
    assert (await call("GET", "me/inbox?app=default")).status_code == 403
    assert (await call("GET", "me/inbox?app=blog&app=default")).status_code == 403
    assert (await call("POST", "me/inbox/read", {"all": True, "app": "default"})).status_code == 403
    assert (await call("POST", "me/tokens", {})).status_code == 404
    assert (await call("POST", "me/inbox/read", {"ids": ["0" * 32] * 9999})).status_code == 413
    for path in (f"{user}/inbox/count", f"{other}/inbox/count?app=blog"):
        assert (await site.http.get(f"/v1/users/{path}")).json() == {"unread": 1}


async def test_every_route_that_takes_an_api_key_refuses_a_token_and_the_reverse(site):
    token = await token_for(site, "x")
    paths = (await site.http.get("/openapi.json")).json()["paths"]
    routes = [(method, re.sub("{.*?}", "x", path)) for path in paths for method in paths[path]]
    answers = await asyncio.gather(*(site.http.request(*route, headers=token) for route in routes))
    assert {answer.status_code for answer in answers} == {401}
    secret = token["Authorization"].removeprefix("Bearer ")
    assert (await site.http.post("/console/session", json={"key": secret})).status_code == 401
    assert await status_with(site, bearer(site.key)) == 401


async def test_the_routes_of_a_token_have_their_own_openapi_document(site):
    document = (await site.http.get("/v1/me/openapi.json", headers={"Authorization": ""})).json()
    paths, token = document["paths"], await token_for(site, "x")
    assert {"/v1/me/inbox", "/v1/me/inbox/read", "/v1/me/preferences"} <= paths.keys()
    for path, operations in paths.items():
        for method, operation in operations.items():
            assert operation["security"] == [{"user_token": []}]
            assert "user" not in {each["name"] for each in operation["parameters"]}
            assert (await site.http.request(method, path, headers=token)).status_code < 500
            assert (await site.http.request(method, path)).status_code == 401


async def test_a_browser_changes_preferences_from_another_origin(site):
    user, origin = next(_users), {"Origin": "https://shop.example.com"}
    asking = {
        "Access-Control-Request-Method": "PUT",
        "Access-Control-Request-Headers": "authorization,content-type",
    }
    choices, token = {"categories": {"news": {"push": False}}}, await token_for(site, user)
    async with httpx.AsyncClient(base_url=site.url, headers=origin, trust_env=False) as browser:
        answers = [
            await browser.options("/v1/me/preferences", headers=asking),
            await browser.put("/v1/me/preferences", json=choices, headers=token),
            await browser.get("/v1/me/preferences"),
            await browser.options("/v1/me/preferences"),
            await browser.options(f"/v1/users/{user}/preferences", headers=asking),
        ]
    seen = [(a.status_code, a.headers.get("access-control-allow-origin")) for a in answers]
    assert seen == [(200, "*"), (200, "*"), (401, "*"), (405, "*"), (405, None)]
    assert (await site.http.get(f"/v1/users/{user}/preferences")).json() == choices


async def test_a_token_ends_with_its_key(site):
    key = await create(site, "back-end", scopes=["users"])
    token = await token_for(site, next(_users), bearer(key["secret"]))
    assert await status_with(site, token) == 200
    assert (await site.http.delete(f"/v1/keys/{key['id']}")).is_success

    async def is_refused():
        return await status_with(site, token) == 401

    await until(is_refused)


async def test_erasure_ends_a_users_entries_and_tokens_but_not_later_ones(site):
    user = next(_users)
    await ending(site, entry(user))
    before = await token_for(site, user)
    await site.http.delete(f"/v1/users/{user}")
    after = await token_for(site, user)
    assert (await status_with(site, before), await status_with(site, after)) == (401, 200)
    assert await entries(site, user) == []
    await site.http.delete(f"/v1/users/{user}")
    assert await status_with(site, after) == 401


async def test_a_user_over_the_rate_is_refused_and_others_are_not(site):
    eager, other = await token_for(site, next(_users)), await token_for(site, next(_users))

    async def is_limited():
        return 429 in await asyncio.gather(*(status_with(site, eager) for _ in range(BURST)))

    await until(is_limited)
    assert await status_with(site, other) == 200


async def test_the_guide_goes_from_a_message_to_an_inbox_read_with_a_token(site):
    page = "guides/inbox.md"
    await run_python(site, page, site.key)
    printed = await run(site, "bash", "-ec", examples(page, "sh"), PABAL_KEY=site.key)
    assert '"title":"Order 124"' in printed
    assert printed.endswith('{"unread":0}')
