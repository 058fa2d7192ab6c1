"""Keys, their limits and the audit trail, through a running platform."""

import asyncio
import json
import time

import pytest
import pytest_asyncio

from tests.support.site import fcm_token, open_site, phone, push, text
from tests.support.waiting import until

pytestmark = pytest.mark.asyncio(loop_scope="module")


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def site(tmp_path_factory):
    providers = {"android": {}, "solapi": {}}
    async with open_site(tmp_path_factory.mktemp("site"), providers=providers) as site:
        yield site


def bearer(secret):
    return {"Authorization": f"Bearer {secret.strip()}"}


async def create(site, name, **fields):
    answer = await site.http.post("/v1/keys", json={"name": name, **fields})
    assert answer.status_code == 201, answer.text
    return answer.json()


async def send(site, secret, *requests):
    body = {"messages": requests or [push({"fcm": fcm_token()})]}
    return await site.http.post("/v1/messages/batch", json=body, headers=bearer(secret))


async def is_refused(site, secret):
    return (await site.http.get("/v1/messages/x", headers=bearer(secret))).status_code == 401


async def audit(site, **query):
    return (await site.http.get("/v1/audit", params=query)).json()


async def test_a_key_keeps_to_its_channels_and_lanes_in_a_batch_and_a_fallback_too(site):
    secret = (await create(site, "orders", channels=["push"], lanes=["realtime"]))["secret"]
    token = fcm_token()

    async def code(*requests):
        answer = await send(site, secret, push({"fcm": token}), *requests)
        return answer.status_code, answer.json().get("code")

    assert await code(text(phone())) == (403, "channel_not_allowed")
    assert await code(push({"user": "u"}, fallback=["sms"])) == (403, "channel_not_allowed")
    assert await code(push({"user": "u"}, lane="bulk")) == (403, "lane_not_allowed")
    assert await code() == (202, None)
    await until(lambda: site.received(token))
    assert len(site.received(token)) == 1


async def test_a_batch_passes_a_low_rate_and_leaves_a_debt_that_rotation_inherits(site):
    key = await create(site, "slow", rate=2)
    batch = push(None, lane="bulk") | {"to": [{"user": f"u{n}"} for n in range(1000)]}

    assert (await send(site, key["secret"], batch)).status_code == 202
    refused = await send(site, key["secret"])
    assert (refused.status_code, refused.json()["code"]) == (429, "rate_limited")
    assert 400 < int(refused.headers["Retry-After"]) <= 500
    rotated = (await site.http.post(f"/v1/keys/{key['id']}/rotate")).json()
    assert (await send(site, rotated["secret"])).status_code == 429
    assert (await send(site, (await create(site, "other", rate=2))["secret"])).status_code == 202


async def test_a_rotated_key_works_beside_its_heir_until_the_grace_ends(site):
    old = await create(site, "shop", scopes=["send", "users"], lanes=["realtime"])
    [message_id] = (await send(site, old["secret"])).json()["ids"]

    new = (await site.http.post(f"/v1/keys/{old['id']}/rotate?grace=3600")).json()

    same = ("name", "scopes", "channels", "lanes", "rate")
    assert [new[field] for field in same] == ["shop", ["send", "users"], None, ["realtime"], None]
    await site.timeline(message_id)
    for key in (old, new):
        answer = await site.http.get(f"/v1/messages/{message_id}", headers=bearer(key["secret"]))
        assert answer.status_code == 200
    assert (await site.http.post(f"/v1/keys/{old['id']}/rotate")).status_code == 404

    newest = (await site.http.post(f"/v1/keys/{new['id']}/rotate?grace=1")).json()
    await until(lambda: is_refused(site, new["secret"]))
    assert not await is_refused(site, newest["secret"])
    listed = (await site.http.get("/v1/keys")).json()["items"]
    assert [bool(k["expires_at"]) for k in listed if k["name"] == "shop"] == [True, True, False]
    assert not any("secret" in key or "digest" in key for key in listed)


async def test_the_commands_limit_rotate_and_revoke_and_are_audited_by_user(site, monkeypatch):
    monkeypatch.setenv("SUDO_USER", "on-call")
    limits = "--channel", "sms", "--lane", "realtime", "--rate", "50"
    await site.pabal("keys", "create", "otp", *limits)
    secret = (await site.pabal("keys", "rotate", "otp", "--grace", "60")).stdout
    assert (await send(site, secret)).json()["code"] == "channel_not_allowed"

    assert (await site.pabal("keys", "revoke", "otp")).stdout == "Revoked 2 keys.\n"
    promised = time.monotonic() + 2
    while (asked := time.monotonic()) and not await is_refused(site, secret):
        assert asked < promised
        await asyncio.sleep(0.05)

    revoked, rotated, created = (await audit(site, actor="on-call"))["items"]
    assert [(e["via"], e["action"], e["outcome"]) for e in (created, rotated, revoked)] == [
        ("cli", f"{verb}_key", "ok") for verb in ("create", "rotate", "revoke")
    ]
    assert (created["details"]["channels"], created["details"]["rate"]) == (["sms"], 50)


@pytest.mark.parametrize(
    ("fields", "field"),
    [
        ({"name": "a\n"}, "name"),
        ({"scopes": []}, "scopes"),
        ({"channels": []}, "channels"),
        ({"lanes": ["fast"]}, "lanes[0]"),
        ({"rate": 0}, "rate"),
    ],
)
async def test_a_bad_key_is_refused_by_its_field(site, fields, field):
    answer = await site.http.post("/v1/keys", json={"name": "bad", **fields})

    assert (answer.status_code, answer.json()["field"]) == (422, field)


async def test_admin_actions_are_audited_with_their_outcome_and_no_secret_or_content(site):
    admin = await create(site, "auditee", scopes=["admin"])
    call = {"headers": bearer(admin["secret"])}
    made = (await site.http.post("/v1/keys", json={"name": "made"}, **call)).json()
    hold = await site.http.post("/v1/holds", json={"caller": "made", "note": "private"}, **call)
    await site.http.post("/v1/holds", content=b"{private", **call)
    await site.http.delete(f"/v1/keys/{made['secret']}", **call)
    await site.http.get("/v1/keys", **call)
    await send(site, admin["secret"])

    first = await audit(site, actor="auditee", limit=3)
    rest = await audit(site, actor="auditee", limit=3, cursor=first["next"])

    entries = first["items"] + rest["items"]
    assert rest["next"] is None
    assert [(e["action"], e["target"], e["outcome"]) for e in entries] == [
        ("revoke_key", "DELETE /v1/keys/pabal_…", "not_found"),
        ("place_hold", "POST /v1/holds", "malformed_json"),
        ("place_hold", "POST /v1/holds", "ok"),
        ("create_key", "POST /v1/keys", "ok"),
    ]
    assert entries[2]["details"] == {"caller": "made", "id": hold.json()["id"]}
    assert {(e["via"], e["key_id"]) for e in entries} == {("api", admin["id"])}
    assert made["secret"] not in json.dumps(entries)
    assert "private" not in json.dumps(entries)
    for path in ("/v1/audit", "/v1/keys", "/v1/dead-letters/jobs"):
        assert (await site.http.get(path, headers=bearer(made["secret"]))).status_code == 403


async def test_an_erasure_and_an_admins_cancel_are_audited_and_name_no_user(site):
    eraser = await create(site, "eraser", scopes=["users"])
    admin = await create(site, "canceller", scopes=["admin"])

    await site.http.delete("/v1/users/private", headers=bearer(eraser["secret"]))
    await site.http.post("/v1/messages/m/cancel", headers=bearer(admin["secret"]))

    [erasure] = (await audit(site, actor="eraser"))["items"]
    [cancel] = (await audit(site, actor="canceller"))["items"]
    assert (erasure["target"], erasure["outcome"]) == ("DELETE /v1/users/{user}", "ok")
    assert "private" not in json.dumps(erasure)
    assert cancel["target"] == "POST /v1/messages/m/cancel"


async def test_whatever_is_changed_from_the_console_is_audited(site):
    admin = await create(site, "at the console", scopes=["admin"])
    session = await site.http.post("/console/session", json={"key": admin["secret"]})
    headers = {"Authorization": "", "X-CSRF-Token": session.json()["csrf_token"]}

    sent = await site.http.post("/console/v1/messages", json=push({"user": "u"}), headers=headers)

    [entry] = (await audit(site, actor="at the console"))["items"]
    assert (entry["via"], entry["target"], entry["outcome"]) == (
        "console",
        "POST /v1/messages",
        "ok",
    )
    assert entry["details"] == {"app": "default", "channel": "push", "id": sent.json()["ids"][0]}
