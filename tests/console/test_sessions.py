"""Who gets past the console's gate, over plain HTTP."""

import time
from contextlib import asynccontextmanager

import httpx
import pytest

from pabal.api.auth import Keyring
from pabal.backends import open_backends, open_store
from pabal.console.sessions import Sessions
from pabal.settings import Settings
from pabal.state.embedded import EmbeddedState
from pabal.state.interface import StateUnavailable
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


async def test_only_an_admin_key_signs_in(site):
    async with stranger(site) as client:
        for body, expected in (
            ({"key": "pabal_wrong"}, (401, "unauthorized")),
            ({"key": await new_key(site, "orders", "send")}, (403, "forbidden")),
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
    assert statuses - {404, 405} == {401}


async def test_the_api_takes_no_cookie_and_the_console_no_bearer_key(site):
    assert refusal(await site.http.get("/console/v1/holds")) == (401, "signed_out")
    async with signed_in(site) as client:
        cookie = {"Cookie": f"pabal_session={client.cookies['pabal_session']}"}
        answer = await client.get(f"{site.url}/v1/holds", headers=cookie)
        assert refusal(answer) == (401, "unauthorized")


async def test_a_session_cannot_make_a_key(site):
    async with signed_in(site) as client:
        answer = await client.post("/v1/keys", json={"name": "spare", "scopes": ["admin"]})
    assert answer.status_code == 405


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


@asynccontextmanager
async def sessions_in(folder):
    """Makes `Sessions` that share back ends and nothing else, as processes do, and a key."""
    async with open_backends(Settings(data_dir=folder)) as backends:
        await backends.store.migrate()
        key, _ = await backends.store.keys.create("on-call", ["admin"])

        def process(state=backends.state):
            return Sessions(Keyring(backends.store, state), state)

        yield process, key


async def test_any_process_knows_a_session_until_it_expires(tmp_path, monkeypatch):
    async with sessions_in(tmp_path) as (process, key):
        session = await process().open(key, 3600)
        assert await process().find(session.cookie) == session
        monkeypatch.setattr(time, "time", lambda: session.expires_at)
        assert await process().find(session.cookie) is None


async def test_a_cookie_signed_from_a_copy_of_the_database_is_refused(tmp_path, monkeypatch):
    # After a slow look-up, the signature alone would decide.
    monkeypatch.setattr("pabal.console.sessions._LONGEST_LOOK_UP", 60)
    async with sessions_in(tmp_path) as (process, key):
        elsewhere = EmbeddedState(tmp_path / "elsewhere.db")
        session = await process(elsewhere).open(key, 3600)
        await elsewhere.close()
        assert await process().find(session.cookie) is None


class StateAway:
    async def read_marks(self, _):
        raise StateUnavailable("away")

    write_marks = read_marks


async def test_while_the_state_is_away_the_signature_decides(tmp_path):
    async with sessions_in(tmp_path) as (process, key):
        sessions = process(StateAway())
        session = await sessions.open(key, 3600)
        assert await sessions.find(session.cookie) == session
        extended = session.cookie.replace(str(session.expires_at), str(session.expires_at + 1))
        for altered in (extended, session.cookie[:-64] + "0" * 64, "", "...", "쿠키"):
            assert await sessions.find(altered) is None
