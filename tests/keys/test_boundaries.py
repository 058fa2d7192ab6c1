"""Every route, as the server itself lists them, keeps to its key's scopes and apps.

A new route that needs no admin must be added to `REFUSED`, `FILTERED` or `WITHOUT_APP`.
"""

import json
import re
from datetime import UTC, datetime, timedelta

import pytest
import pytest_asyncio

from tests.keys.test_api import bearer, create
from tests.support.site import open_site, push, text

pytestmark = pytest.mark.asyncio(loop_scope="module")

USER, NUMBER, TOKEN = "shop-customer", "+821023456789", "shop-token"
SHOP = {"app": "shop"}
TOMORROW = (datetime.now(UTC) + timedelta(days=1)).isoformat()
CONSENT = {"to": {"user": USER}, "channel": "sms", "ads": True, **SHOP}
CAMPAIGN = {"channel": "sms", "lane": "bulk", "body": "Hi", "send_at": TOMORROW, **SHOP}

REFUSED = {
    "POST /v1/messages": {"json": push({"fcm": TOKEN}, **SHOP)},
    "POST /v1/messages/batch": {"json": {"messages": [text({"user": USER}, **SHOP)]}},
    "GET /v1/messages/{id}": {},
    "POST /v1/messages/{id}/opened": {},
    "POST /v1/users/{user}/messages/{id}/opened": {"params": SHOP},
    "POST /v1/messages/{id}/cancel": {},
    "GET /v1/users": {"params": SHOP},
    "POST /v1/users/import": {"json": {"items": [{"user": USER, "locale": "en", **SHOP}]}},
    "GET /v1/users/{user}": {"params": SHOP},
    "PUT /v1/users/{user}": {"json": {"phone": "+821099998888", **SHOP}},
    "PATCH /v1/users/{user}": {"json": {"email": "other@example.com", **SHOP}},
    "GET /v1/users/{user}/preferences": {"params": SHOP},
    "PUT /v1/users/{user}/preferences": {"json": {"categories": {}, **SHOP}},
    "GET /v1/users/{user}/inbox": {"params": SHOP},
    "GET /v1/users/{user}/inbox/count": {"params": SHOP},
    **{
        f"POST /v1/users/{{user}}/inbox/{action}": {"json": {"all": True, **SHOP}}
        for action in ("read", "unread", "archive", "unarchive")
    },
    "POST /v1/users/{user}/tokens": {"json": SHOP},
    "GET /v1/categories": {"params": SHOP},
    "GET /v1/categories/{name}": {"params": SHOP},
    "PUT /v1/categories/{name}": {"json": SHOP},
    "DELETE /v1/categories/{name}": {"params": SHOP},
    "GET /v1/users/{user}/devices": {"params": SHOP},
    "POST /v1/users/{user}/devices": {"json": {"fcm": "another", **SHOP}},
    "DELETE /v1/users/{user}/devices": {"json": {"fcm": TOKEN, **SHOP}},
    "POST /v1/attachments": {"params": SHOP, "content": "A file"},
    "POST /v1/bounces": {"json": {"type": "bounce", "email": "gone@example.com", **SHOP}},
    "GET /v1/consents": {"params": {"user": USER, **SHOP}},
    "GET /v1/consents/changes": {"params": {"user": USER, **SHOP}},
    "PUT /v1/consents": {"json": CONSENT | {"ads": False}},
    "POST /v1/consents/import": {"json": {"items": [CONSENT | {"at": "2020-01-01T00:00:00Z"}]}},
    "GET /v1/templates/{name}": {"params": SHOP},
    "POST /v1/templates/{name}/variables": {"params": SHOP, "json": {"body": "Hi"}},
    "POST /v1/templates/{name}/preview": {"params": SHOP, "json": {}},
    "POST /v1/templates/{name}/archive": {"params": SHOP},
    "POST /v1/templates/{name}/restore": {"params": SHOP},
    "PUT /v1/templates/{name}": {"params": SHOP, "json": {"body": "Changed"}},
    "POST /v1/templates": {"json": {"name": "added", "body": "Added", **SHOP}},
    "POST /v1/campaigns": {"json": CAMPAIGN},
    "GET /v1/campaigns/{id}": {},
    "PUT /v1/campaigns/{id}/file": {"content": f"phone\n{NUMBER}\n"},
    "POST /v1/campaigns/{id}/test": {"json": {"users": [USER]}},
    "POST /v1/campaigns/{id}/start": {},
    "POST /v1/campaigns/{id}/pause": {},
    "POST /v1/campaigns/{id}/resume": {},
    "GET /v1/campaigns/{id}/export": {},
    "POST /v1/campaigns/{id}/cancel": {},
    "DELETE /v1/campaigns/{id}": {},
    "DELETE /v1/users/{user}": {"params": SHOP},
}
"""A request about the app `shop` for each route, in an order that works for its own team."""

FILTERED = {
    "GET /v1/messages": {},
    "GET /v1/messages/export": {},
    "GET /v1/consents/feed": {},
    "GET /v1/templates": {},
    "GET /v1/campaigns": {},
}
"""Lists that any key may ask for. Only the shop's team finds the word `shop` in them."""

WITHOUT_APP = {"GET /v1/usage", "GET /v1/usage/export", "GET /v1/dead-letters"}
"""Routes whose data belongs to a caller, not to an app."""


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def site(tmp_path_factory):
    options = {"toml": 'apps = ["blog"]', "providers": {"android": SHOP, "solapi": {}}}
    async with open_site(tmp_path_factory.mktemp("site"), **options) as site:
        paths = (await site.http.get("/openapi.json")).json()["paths"]
        site.scopes = {
            f"{method.upper()} {path}": operation["security"][0]["key"][0]
            for path, by_method in paths.items()
            for method, operation in by_method.items()
        }
        yield site


async def key(site, name, *scopes, **limits):
    return bearer((await create(site, name, scopes=scopes, **limits))["secret"])


async def ok(site, method, path, headers=None, **request):
    answer = await site.http.request(method, path, headers=headers, **request)
    assert answer.is_success, (method, path, answer.text)
    return answer.json() if answer.content else None


async def fill_shop(site, team):
    """Give the shop one of everything, and return the ids by collection."""
    await ok(site, "PUT", f"/v1/users/{USER}", team, json={"phone": NUMBER, **SHOP})
    await ok(site, "POST", f"/v1/users/{USER}/devices", team, json={"fcm": TOKEN, **SHOP})
    await ok(site, "PUT", "/v1/consents", team, json=CONSENT)
    await ok(site, "PUT", "/v1/templates/order", team, json={"body": "From the shop"})
    await ok(site, "PUT", "/v1/categories/order", team, json={"optional": True, **SHOP})
    choices = {"categories": {"order": {"push": False}}, **SHOP}
    await ok(site, "PUT", f"/v1/users/{USER}/preferences", team, json=choices)
    [message] = await site.send(text({"user": USER}, send_at=TOMORROW, **SHOP), **team)
    await site.timeline(message, when=bool)
    campaign = await ok(site, "POST", "/v1/campaigns", team, json=CAMPAIGN | {"name": "shop"})
    return {"messages": message, "campaigns": campaign["id"]}


async def call(site, route, ids, headers):
    method, path = route.split()
    path = path.format(id=ids.get(path.split("/")[2], ids.get("messages")), user=USER, name="order")
    return await site.http.request(method, path, headers=headers, **(REFUSED | FILTERED)[route])


async def test_every_route_that_needs_no_admin_is_listed_here(site):
    listed = REFUSED.keys() | FILTERED.keys() | WITHOUT_APP
    assert {route for route, scope in site.scopes.items() if scope != "admin"} == listed


async def test_a_key_for_one_app_can_neither_read_nor_change_anothers(site):
    # The keys share a name, so only their apps keep them apart.
    team = await key(site, "team", "send", "users", apps=["shop"])
    outsider = await key(site, "team", "send", "users", "read", apps=["blog"])
    ids = await fill_shop(site, team)

    async def everything():
        reads = [route for route in REFUSED | FILTERED if route.startswith("GET")]
        return {route: (await call(site, route, ids, team)).text for route in reads}

    before = await everything()
    for route in REFUSED:
        answer = await call(site, route, ids, outsider)
        is_by_id = "{id}" in route and "{user}" not in route
        hidden = (404, "not_found") if is_by_id else (403, "app_not_allowed")
        assert (answer.status_code, answer.json()["code"]) == hidden, route
    for route in FILTERED:
        answer = await call(site, route, ids, outsider)
        assert answer.is_success, route
        assert "shop" not in answer.text, route
        assert "shop" in before[route], route
    # Erasing a user of its own who has the same id and number leaves the shop's alone.
    await ok(site, "PUT", f"/v1/users/{USER}?app=blog", outsider, json={"phone": NUMBER})
    await ok(site, "DELETE", f"/v1/users/{USER}?app=blog", outsider)
    assert await everything() == before

    for route in REFUSED:  # So each refusal above was for its app alone.
        answer = await call(site, route, ids, team)
        assert answer.is_success or answer.status_code == 409, (route, answer.text)


@pytest.mark.parametrize("held", ["send", "users", "read"])
@pytest.mark.parametrize("is_test", [False, True])
async def test_a_scope_allows_only_its_own_routes(site, held, is_test):
    headers = await key(site, f"{held}-{is_test}", held, test=is_test)
    for route, needed in site.scopes.items():
        method, path = route.split()
        is_read = method == "GET"
        allowed = needed == held or (held == "read" and is_read and needed != "admin")
        allowed &= is_read or needed == "send" or not is_test
        answer = await site.http.request(method, re.sub("{.*?}", "x", path), headers=headers)
        if route == "DELETE /v1/categories/{name}":  # Those of `default` take an admin key.
            allowed = False
        assert (answer.status_code != 403) == allowed, route


async def test_support_reads_any_callers_messages_but_no_address_or_content(site):
    sender = await key(site, "writer", "send", apps=["blog"])
    support = await key(site, "support", "read", "send", apps=["blog"])
    request = text(NUMBER, app="blog", keep_content=True, send_at=TOMORROW)
    [message] = await site.send(request, **sender)
    assert (await site.timeline(message, when=bool))["content"]

    [found] = (await ok(site, "GET", "/v1/messages", support, params={"phone": NUMBER}))["items"]
    assert found == await ok(site, "GET", f"/v1/messages/{message}", support)
    assert (found["caller"], found["to"], found["content"]) == ("writer", {"phone": "…6789"}, None)
    cancelling = await site.http.post(f"/v1/messages/{message}/cancel", headers=support)
    assert cancelling.status_code == 404


async def test_an_apps_template_replaces_a_shared_one_for_that_app_alone(site):
    blog, path = await key(site, "blog", "send", apps=["blog"]), "/v1/templates/welcome"
    await ok(site, "PUT", path, json={"body": "Shared"})
    assert (await ok(site, "GET", path, blog))["body"] == "Shared"
    own = await ok(site, "PUT", path, blog, json={"body": "Ours"})
    assert (own["app"], own["version"]) == ("blog", 2)

    async def sent(app, **fields):
        request = text(NUMBER, body=None, template="welcome", keep_content=True, app=app, **fields)
        [message] = await site.send(request)
        return (await site.timeline(message, when=bool))["content"]["body"]

    texts = [await sent("blog"), await sent("blog", template_version=1), await sent("shop")]
    assert texts == ["Ours", "Shared", "Shared"]
    old = await site.create_key("old", "send")
    for headers, app in (blog, "default"), (await key(site, "a", "send"), "default"), (old, "blog"):
        answer = await site.http.put(path, json={"body": "No", "app": app}, headers=headers)
        assert answer.status_code == 403


async def test_changes_of_phone_or_email_are_audited_without_naming_anyone(site):
    profiles = await key(site, "profiles", "users")
    email = {"email": "minsu.kim@example.com"}
    for profile in {"phone": NUMBER}, {"phone": NUMBER, "time_zone": "UTC"}, email:
        await ok(site, "PUT", "/v1/users/minsu", profiles, json=profile)

    entries = (await ok(site, "GET", "/v1/audit?user=minsu"))["items"]
    assert {(entry["actor"], entry["action"]) for entry in entries} == {
        ("profiles", "change_contact")
    }
    assert [entry["details"] for entry in entries] == [
        {
            "app": "default",
            "phone": {"from": "…6789", "to": None},
            "email": {"from": None, "to": "mi…@example.com"},
        },
        {"app": "default", "phone": {"from": None, "to": "…6789"}},
    ]
    assert "minsu" not in json.dumps(entries)


async def test_a_new_key_has_the_default_app_and_doctor_lists_older_ones(site):
    older = await site.create_key("from-0.1", "users")
    new = bearer((await site.pabal("keys", "create", "new", "--scope", "users")).stdout)
    everywhere = await key(site, "everywhere", "users", all_apps=True)
    statuses = [
        (await site.http.get("/v1/users/u/devices", params=SHOP, headers=headers)).status_code
        for headers in (older, new, everywhere)
    ]
    assert statuses == [200, 403, 200]
    [line] = re.findall("reach every app: .*", (await site.pabal("doctor")).stdout)
    assert set(re.findall(r"(\S+) \(", line)) - {"old"} == {"from-0.1"}


@pytest.mark.parametrize(
    ("fields", "field"),
    [
        ({"apps": ["unknown"]}, "apps"),
        ({"apps": ["shop"], "all_apps": True}, "apps"),
        ({"apps": ["shop"], "scopes": ["admin"]}, "apps"),
        ({"test": True, "scopes": ["admin"]}, "test"),
        ({"test": True, "name": "tests"}, "name"),
        ({"only_to": ["010-12"]}, "only_to"),
        ({"only_to": [f"{n}@example.com" for n in range(1000)]}, "only_to"),
        ({"countries": ["Korea"]}, "countries"),
    ],
)
async def test_limits_that_make_no_sense_are_refused(site, fields, field):
    answer = await site.http.post("/v1/keys", json={"name": "refused", **fields})
    assert answer.json()["field"] == field
