"""Who gets past the console's gate, over plain HTTP."""

import asyncio
import hashlib
import hmac
import os
import re
import signal
import time
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta

import httpx
import jwt
import pytest
import pytest_asyncio

from pabal.console.access import ROLES_BY_ROUTE
from pabal.console.people import People
from pabal.console.sessions import Sessions
from pabal.framework.backends import open_backends
from pabal.infra.sql.backend import StoreUnavailable
from pabal.infra.state.interface import StateUnavailable
from pabal.keys.auth import Keyring
from pabal.settings import Settings
from tests.console.identity_provider import GROUP_OF_ROLE, callback_url, signed_in_as
from tests.support.services import postgres_server, redis_server
from tests.support.site import cluster_toml, open_site, phone, text
from tests.support.store import Store, open_store
from tests.support.waiting import until

pytestmark = pytest.mark.asyncio(loop_scope="module")
HOLD = {"lane": "ad"}


def stranger(site, **options):
    return httpx.AsyncClient(base_url=f"{site.url}/console", timeout=60, trust_env=False, **options)


@asynccontextmanager
async def signed_in(site, key=None):
    async with stranger(site) as client:
        answer = await client.post("/session", json={"key": key or site.key})
        client.headers["X-CSRF-Token"] = answer.json()["csrf_token"]
        yield client


async def new_key(site, name, scope):
    return (await site.create_key(name, scope))["Authorization"].removeprefix("Bearer ")


def refusal(answer):
    return answer.status_code, answer.json()["code"]


async def test_the_root_leads_to_pages_under_a_strict_policy(site):
    async with stranger(site, follow_redirects=True) as client:
        for address in (site.url, f"{site.url}/console"):
            answer = await client.get(address)
            assert (answer.status_code, answer.url.path) == (200, "/console/")
        for path in ("/", "/js/main.js", "/v1/holds"):
            policy = (await client.get(path)).headers["content-security-policy"]
            assert "default-src 'none'" in policy
            assert "frame-ancestors 'none'" in policy
            assert "unsafe" not in policy


async def test_only_a_valid_key_signs_in(site):
    async with stranger(site) as client:
        for body, expected in (
            ({"key": "pabal_wrong"}, (401, "unauthorized")),
            ({"key": 7}, (422, "invalid_field")),
        ):
            assert refusal(await client.post("/session", json=body)) == expected
        assert not client.cookies


@pytest.mark.parametrize("scheme", ["http", "https"])
async def test_the_cookie_holds_no_key_and_is_secure_under_https(site, scheme):
    async with stranger(site, headers={"Origin": f"{scheme}://localhost"}) as client:
        answer = await client.post("/session", json={"key": site.key})
    cookie, *attributes = answer.headers["set-cookie"].split("; ")
    assert site.key.removeprefix("pabal_") not in cookie + answer.text
    assert set(attributes) - {"Secure"} == {"HttpOnly", "SameSite=strict"}
    assert ("Secure" in attributes) == (scheme == "https")
    assert answer.headers["cache-control"] == "no-store"


async def test_no_endpoint_answers_without_a_session(site):
    paths = (await site.http.get("/openapi.json")).json()["paths"]
    async with stranger(site) as client:
        statuses = {
            (await client.request(method, path)).status_code
            for path, methods in paths.items()
            for method in methods
        }
    assert statuses == {401}


async def test_the_api_takes_no_cookie_and_the_console_no_bearer_key(site):
    assert refusal(await site.http.get("/console/v1/holds")) == (401, "signed_out")
    async with signed_in(site) as client:
        cookie = {"Cookie": f"pabal_session={client.cookies['pabal_session']}"}
        answer = await client.get(f"{site.url}/v1/holds", headers=cookie)
        assert refusal(answer) == (401, "unauthorized")


async def test_a_session_cannot_make_an_admin_key(site):
    async with signed_in(site) as client:
        answer = await client.post("/v1/keys", json={"name": "spare", "scopes": ["admin"]})
    assert refusal(answer) == (403, "forbidden")


@pytest.mark.parametrize("role", GROUP_OF_ROLE)
async def test_only_an_admin_creates_a_key_and_nobody_an_admins_or_a_persons(site, role):
    async with signed_in_as(site, f"kim+{GROUP_OF_ROLE[role]}") as client:
        statuses = [
            (await client.post("/v1/keys", json={"name": name, "scopes": [scope]})).status_code
            for name, scope in ((role, "send"), ("spare", "admin"), ("oidc:lee", "send"))
        ]
    assert statuses == ([201, 403, 422] if role == "admin" else [403, 403, 403])


async def test_a_change_needs_its_own_sessions_token_and_origin(site):
    async with signed_in(site) as client, signed_in(site) as other:
        for headers in (
            {"X-CSRF-Token": ""},
            {"X-CSRF-Token": "토큰".encode()},
            {"X-CSRF-Token": other.headers["X-CSRF-Token"]},
            {"Sec-Fetch-Site": "cross-site"},
            {"Sec-Fetch-Site": "same-site"},
        ):
            answer = await client.post("/v1/holds", json=HOLD, headers=headers)
            assert refusal(answer) == (403, "csrf")
            assert refusal(await client.delete("/session", headers=headers)) == (403, "csrf")
        assert (await client.get("/v1/holds")).json()["items"] == []
        assert (await client.post("/v1/holds", json=HOLD)).json()["placed_by"] == "tests"


async def test_a_plain_form_cannot_sign_a_browser_in(site):
    async with stranger(site, headers={"Content-Type": "text/plain"}) as client:
        answer = await client.post("/session", content=f'{{"key": "{site.key}"}}')
    assert refusal(answer) == (403, "csrf")


async def test_signing_out_ends_copies_of_the_cookie_and_no_other_session(site):
    async with signed_in(site) as client, signed_in(site) as other:
        copy = {"Cookie": f"pabal_session={client.cookies['pabal_session']}"}
        assert (await client.delete("/session")).status_code == 204
        assert not client.cookies
        assert refusal(await client.get("/v1/holds", headers=copy)) == (401, "signed_out")
        assert (await other.get("/v1/holds")).is_success


async def test_revoking_a_key_ends_its_sessions(site):
    async with signed_in(site, await new_key(site, "leaver", "admin")) as client:
        assert (await client.get("/v1/holds")).is_success
        async with open_store(site.settings) as store:
            await store.keys.revoke("leaver")

        async def refused():
            return (await client.get("/v1/holds")).status_code == 401

        await until(refused)


MAY_CALL = {
    "admin": r".*",
    "operator": r"GET .*|POST /v1/(messages|holds|dead-letters).*|(PUT|DELETE) /v1/routes/.*"
    r"|POST /v1/campaigns/.*/(pause|resume|cancel)|POST /v1/templates/.*/(preview|variables)"
    r"|\w+ /v1/suppressions.*",
    "marketer": r"\w+ /v1/(campaigns|templates).*|GET /v1/categories",
    "support": r"GET /v1/(messages|users|consents|categories).*",
}
"""The documented roles, written apart from the server's table. Each applies to listed routes."""
NEVER = r"POST /v1/keys/.*/rotate|\w+ /v1/demo.*|\w+ /v1/callbacks.*"


async def every_route(site):
    paths = (await site.http.get("/openapi.json")).json()["paths"]
    return {f"{method.upper()} {path}" for path, methods in paths.items() for method in methods}


async def routes_open_to(client, routes, prefix=""):
    """Call each route with no body and a made-up id, and return those that were not forbidden."""
    allowed = set()
    for route in routes:
        method, path = re.sub(r"\{\w+\}", "x", route).split()
        answer = await client.request(method, prefix + path)
        assert answer.status_code not in (401, 405, 500), route
        if answer.status_code != 403:
            allowed.add(route)
    return allowed


@pytest.mark.parametrize("role", GROUP_OF_ROLE)
async def test_a_role_may_call_its_own_routes_and_is_refused_every_other(site, role):
    routes = await every_route(site)
    assert ROLES_BY_ROUTE.keys() <= routes
    assert not [route for route in ROLES_BY_ROUTE if re.fullmatch(NEVER, route)]
    expected = {route for route in ROLES_BY_ROUTE if re.fullmatch(MAY_CALL[role], route)}
    async with signed_in_as(site, f"kim+{GROUP_OF_ROLE[role]}") as client:
        assert set(client.session["routes"]) == expected
        if role == "marketer":
            client.params = {"app": "shop"}
        assert await routes_open_to(client, routes) == expected


@pytest.mark.parametrize("scope", ["send", "read", "users"])
async def test_a_key_may_call_in_the_console_only_what_it_may_in_the_api(site, scope):
    key = await new_key(site, f"only-{scope}", scope)
    async with signed_in(site, key) as client:
        in_console = await routes_open_to(client, await every_route(site))
        client.headers["Authorization"] = f"Bearer {key}"
        assert in_console == await routes_open_to(client, ROLES_BY_ROUTE, site.url)
    assert in_console
    assert "GET /v1/holds" not in in_console


async def test_support_reads_messages_without_content_or_whole_numbers(site):
    number = phone()
    message = await site.fate(text(number, keep_content=True))
    paths = f"/v1/messages/{message['id']}", "/v1/messages", "/v1/messages/export"
    async with signed_in_as(site, "lee+help") as support, signed_in_as(site, "kim+ops") as operator:
        for path in paths:
            seen = (await support.get(path)).text
            assert message["id"] in seen
            assert "인증번호" not in seen
            assert number not in seen
        assert "인증번호" in (await operator.get(paths[0])).text


async def test_a_marketer_runs_the_campaigns_of_their_apps_and_no_others(site):
    request = {"channel": "sms", "lane": "bulk", "body": "Sale"}
    ours, theirs = [
        (await site.http.post("/v1/campaigns", json=request | {"app": app})).json()["id"]
        for app in ("shop", "default")
    ]
    # Another role must not widen the marketer's own.
    async with signed_in_as(site, "choi+shop-ads+help") as client:
        assert client.session["apps"] == ["shop"]
        assert [each["id"] for each in (await client.get("/v1/campaigns")).json()["items"]] == [
            ours
        ]
        assert refusal(await client.delete(f"/v1/campaigns/{theirs}")) == (404, "not_found")
        assert refusal(await client.post("/v1/campaigns", json=request)) == (403, "app_not_allowed")

        created = await client.post("/v1/campaigns", json=request | {"app": "shop"})
        path = f"/v1/campaigns/{created.json()['id']}"
        await client.put(f"{path}/file", content=f"phone\n{phone()}\n")
        await client.post(f"{path}/start")

        async def ended():
            campaign = (await client.get(path)).json()
            return campaign["state"] in ("finished", "paused") and campaign

        campaign = await until(ended, timeout=60)
    assert (campaign["state"], campaign["caller"]) == ("finished", "oidc:choi@example.com")
    entry = (await site.http.get("/v1/audit?action=start_campaign")).json()["items"][0]
    assert (entry["actor"], entry["key_id"]) == ("oidc:choi@example.com", "choi+shop-ads+help")


async def test_a_marketer_cannot_lift_an_operators_pause(site):
    request = {"channel": "sms", "lane": "bulk", "body": "Sale", "app": "shop"}
    request["send_at"] = (datetime.now(UTC) + timedelta(days=1)).isoformat()
    async with signed_in_as(site, "choi+shop-ads") as owner, signed_in_as(site, "kim+ops") as other:
        path = f"/v1/campaigns/{(await owner.post('/v1/campaigns', json=request)).json()['id']}"
        await owner.put(f"{path}/file", content=f"phone\n{phone()}\n")
        await owner.post(f"{path}/start")
        assert (await other.post(f"{path}/pause")).json()["state"] == "paused"
        assert refusal(await owner.post(f"{path}/resume")) == (409, "held")


@pytest.mark.parametrize(("group", "own"), [("shop-ads", "shop"), ("main-ads", "default")])
async def test_a_marketer_changes_only_the_templates_of_their_apps(site, group, own):
    async with signed_in_as(site, f"choi+{group}") as client:
        for app in ("shop", "default"):
            answer = await client.put("/v1/templates/sale", json={"body": "Sale", "app": app})
            assert answer.status_code == (200 if app == own else 403)


def resigned(site, flow_cookie, **changes):
    """The sign-in cookie with some of its values changed, signed as the server would."""
    key = hmac.digest(site.settings.console.oidc.client_secret.encode(), b"sign-in", "sha256")
    return jwt.encode(jwt.decode(flow_cookie, key, ["HS256"]) | changes, key)


@pytest.mark.parametrize(
    ("changes", "outcome"),
    [
        ({}, "./"),
        ({"state": "another"}, "./?refused=sign_in_expired"),
        ({"exp": 1}, "./?refused=sign_in_expired"),
        ({"nonce": "another"}, "./?refused=provider_failed"),
        ({"code_verifier": "x" * 48}, "./?refused=provider_failed"),
    ],
)
async def test_a_sign_in_needs_its_own_state_nonce_and_verifier(site, changes, outcome):
    async with stranger(site) as client:
        address = await callback_url(client, "kim+ops")
        cookie = resigned(site, client.cookies["pabal_sign_in"], **changes)
        answer = await client.get(address, headers={"Cookie": f"pabal_sign_in={cookie}"})
    assert answer.headers["location"] == outcome
    assert ("pabal_session" in answer.cookies) == (not changes)


async def test_the_providers_answer_signs_in_one_browser_once(site):
    async with stranger(site) as client, stranger(site) as other:
        address = await callback_url(client, "kim+ops")
        copy = {"Cookie": f"pabal_sign_in={client.cookies['pabal_sign_in']}"}
        assert (await other.get(address)).headers["location"] == "./?refused=sign_in_expired"
        assert "pabal_session" in (await client.get(address)).cookies
        again = await other.get(address, headers=copy)
        assert again.headers["location"] == "./?refused=provider_failed"


class Unreliable:
    """Stands in front of a back end, and raises `error` in its place while `is_down`."""

    def __init__(self, back_end, error):
        self.back_end, self.error, self.is_down = back_end, error, False

    def __getattr__(self, name):
        async def call(*arguments):
            if self.is_down:
                raise self.error("down")
            return await getattr(self.back_end, name)(*arguments)

        return call


class Installation:
    def __init__(self, backends, key):
        self.key, self._store = key, Store(backends.database)
        self.database = Unreliable(Store(backends.database).sessions, StoreUnavailable)
        self.redis = Unreliable(backends.state, StateUnavailable)

    def process(self, people=None):
        """`Sessions` that share the back ends and nothing else."""
        return Sessions(Keyring(self._store.keys, self.redis), self.database, self.redis, people)

    def fail(self, *names):
        """These back ends are down from now on, and the others up."""
        self.database.is_down, self.redis.is_down = "database" in names, "redis" in names


@pytest_asyncio.fixture(loop_scope="module")
async def installation(tmp_path, monkeypatch):
    monkeypatch.setattr("pabal.console.sessions.REFRESH_INTERVAL", 0.01)
    monkeypatch.setattr("pabal.console.sessions._LONGEST_LOOK_UP", 60)
    async with open_backends(Settings(data_dir=tmp_path)) as backends:
        await Store(backends.database).migrate()
        key, _ = await Store(backends.database).keys.create("on-call", ["admin"])
        yield Installation(backends, key)


async def test_any_process_knows_a_session_until_it_expires(installation, monkeypatch):
    session = await installation.process().open(installation.key, 3600)
    assert await installation.process().find(session.cookie) == session
    extended = session.cookie.replace(str(session.expires_at), str(session.expires_at + 1))
    for altered in (extended, session.cookie[:-64] + "0" * 64, "", "...", "쿠키"):
        assert await installation.process().verify(altered) is None
    monkeypatch.setattr(time, "time", lambda: session.expires_at)
    assert await installation.process().find(session.cookie) is None


async def test_a_persons_session_keeps_its_roles_and_ends(installation, site, monkeypatch):
    people = People(site.settings.console.oidc)
    support, admin = (people.from_claims({"sub": "1", "groups": [g]}) for g in ("help", "admins"))
    sessions = installation.process(people)
    session, signed_out = [await sessions.open(support, 3600) for _ in range(2)]
    await sessions.close(signed_out)
    assert (await installation.process(people).find(session.cookie)).who == support
    assert await installation.process(people).find(signed_out.cookie) is None
    assert await installation.process(people=None).find(session.cookie) is None
    assert await sessions.verify(session.cookie.replace(support.id, admin.id)) is None
    monkeypatch.setattr(time, "time", lambda: session.expires_at)
    assert await sessions.find(session.cookie) is None


@pytest.mark.parametrize("down", ["nothing", "redis", "database"])
async def test_a_cookie_that_is_only_signed_is_refused(installation, down):
    """It may be made from a copy of the database, or be one that 0.1.1 failed to sign out."""
    key, expires_at = installation.key, int(time.time()) + 3600
    claim = f"{key.id}.{expires_at}.nonce"
    cookie = f"{claim}.{hmac.new(key.digest, claim.encode(), 'sha256').hexdigest()}"
    open_in_0_1_1 = f"console-{hashlib.sha256(cookie.encode()).hexdigest()}", 1, 2, expires_at
    await installation.redis.write_markers([open_in_0_1_1])
    installation.fail(down)
    assert await installation.process().verify(cookie)
    assert await installation.process().find(cookie) is None


@pytest.mark.parametrize("down", ["redis", "database"])
async def test_sessions_work_during_and_after_an_outage_of_one_back_end(installation, down):
    before = await installation.process().open(installation.key, 3600)
    installation.fail(down)
    during = await installation.process().open(installation.key, 3600)
    for now_down in (down, "nothing"):
        installation.fail(now_down)
        for session in (before, during):
            assert await installation.process().find(session.cookie) == session


async def test_with_neither_back_end_nobody_gets_in(installation):
    sessions = installation.process()
    session = await sessions.open(installation.key, 3600)
    await sessions.refresh()
    installation.fail("redis", "database")
    with pytest.raises(StoreUnavailable):
        await sessions.find(session.cookie)
    with pytest.raises(StoreUnavailable):
        await sessions.open(installation.key, 3600)


async def test_a_sign_out_without_redis_holds_whichever_back_end_fails_next(installation):
    session, other = await installation.process().open(installation.key, 60), installation.process()
    installation.fail("redis")
    await installation.process().close(session)
    await other.refresh()
    for down in ("redis", "nothing", "database"):
        installation.fail(down)
        assert await other.find(session.cookie) is None


async def test_a_sign_out_without_the_database_is_not_promised_but_is_completed(installation):
    sessions = installation.process()
    session = await sessions.open(installation.key, 3600)
    installation.fail("database")
    with pytest.raises(StoreUnavailable):
        await sessions.close(session)
    assert await installation.process().find(session.cookie) is None
    installation.fail("redis")
    await sessions.retry_sign_outs()
    assert await installation.process().find(session.cookie) is None


async def test_the_console_through_real_outages_of_redis_and_postgresql(tmp_path, kafka):
    async def status_with(cookie):
        headers = {"Cookie": f"pabal_session={cookie}"}
        return (await site.http.get("/console/v1/alerts", headers=headers)).status_code

    async def works(cookie):
        return await status_with(cookie) == 200

    with redis_server() as redis, postgres_server() as postgres, postgres.database() as database:
        async with open_site(
            tmp_path, cluster_toml(kafka, redis.url, database), start=False
        ) as site:
            site.key = site.http.headers["Authorization"].removeprefix("Bearer ")
            await site.start("--roles", "api")
            async with signed_in(site) as leaver:
                left = leaver.cookies["pabal_session"]
                os.kill(redis.nodes[0].pid, signal.SIGSTOP)
                assert await works(left)
                assert (await leaver.delete("/session")).status_code == 204
            assert await status_with(left) == 401
            async with signed_in(site) as on_call:
                stays = on_call.cookies["pabal_session"]
                assert await works(stays)
                await site.stop(signal.SIGKILL)
                os.kill(redis.nodes[0].pid, signal.SIGCONT)
                await site.start("--roles", "api")
                assert [await status_with(each) for each in (left, stays)] == [401, 200]

                await asyncio.to_thread(postgres.kill)
                assert [await status_with(each) for each in (left, stays)] == [401, 200]
                assert refusal(await on_call.delete("/session")) == (503, "store_unavailable")
                assert not on_call.cookies
                assert await status_with(stays) == 401
            async with signed_in(site) as newcomer:
                assert await works(newcomer.cookies["pabal_session"])
            await asyncio.to_thread(postgres.start)
