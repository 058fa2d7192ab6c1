"""The HTTP API of a running platform, on both back ends."""

import asyncio
import json
import time
from unittest.mock import ANY

import pytest

from pabal.domain import ids
from pabal.framework.http.bodies import MAX_BODY_BYTES
from tests.support.site import PUSH, apns_token, fcm_token, push
from tests.support.waiting import until

pytestmark = pytest.mark.asyncio(loop_scope="module")
PROVIDERS = PUSH

TOKEN = {"fcm": "token-of-refused-requests"}


def problem(answer):
    assert answer.headers["content-type"] == "application/problem+json"
    body = answer.json()
    assert body["status"] == answer.status_code
    return answer.status_code, body["code"], body.get("field")


async def test_a_push_reaches_every_device_of_a_user_and_can_be_looked_up(site):
    android, iphone = fcm_token(), apns_token()
    await site.register("고객/17", fcm=android)
    await site.register("고객/17", apns=iphone)
    request = push(
        {"user": "고객/17"}, data={"order": "123"}, body="배달 중", reference="order-123"
    )
    answer = await site.http.post("/v1/messages", json=request)
    assert answer.status_code == 202
    [message_id] = answer.json()["ids"]

    message = await site.timeline(message_id)  # It fails on a 404.
    assert message["id"] == message_id
    assert (message["status"], message["reason"], message["lane"]) == ("sent", None, "realtime")
    assert (message["to"], message["reference"]) == ({"user": "고객/17"}, "order-123")
    assert {
        delivery["provider"]: [attempt["outcome"] for attempt in delivery["attempts"]]
        for delivery in message["deliveries"]
    } == {"android": ["sent"], "ios": ["sent"]}
    [at_google], [at_apple] = site.received(android), site.received(iphone)
    assert at_google.payload["message"]["notification"] == {"title": "Order", "body": "배달 중"}
    assert at_google.payload["message"]["data"] == {"order": "123", "pabal_id": ANY}
    assert at_apple.payload["aps"]["alert"] == {"title": "Order", "body": "배달 중"}
    assert at_apple.payload["order"] == "123"


async def test_ids_come_one_a_recipient_in_order_and_equal_requests_are_separate_messages(site):
    tokens = [fcm_token() for _ in range(3)]
    many = push({}, lane="bulk") | {"to": [{"fcm": token} for token in tokens]}
    message_ids = await site.send(many, push({"fcm": tokens[0]}), push({"fcm": tokens[0]}))
    messages = [await site.timeline(message_id) for message_id in message_ids]
    assert [m["to"]["fcm"][1:] for m in messages] == [t[-6:] for t in tokens + tokens[:1] * 2]
    assert [m["lane"] for m in messages] == ["bulk"] * 3 + ["realtime"] * 2
    assert [len(site.received(token)) for token in tokens] == [3, 1, 1]


async def test_history_and_logs_hold_no_content_or_token_unless_content_is_asked_for(site):
    token = fcm_token()
    secret = await site.fate(push({"fcm": token}, body="code 481516", data={"otp": "481516"}))
    assert secret["content"] is None
    for text in (json.dumps(secret), site.log_file.read_text()):
        assert "481516" not in text
        assert token not in text
    kept = await site.fate(push({"fcm": token}, keep_content=True))
    assert kept["content"] == {"title": "Order", "body": "On its way"}


async def test_a_device_belongs_to_its_latest_user_until_removed(site):
    token = apns_token()
    await site.register("before", apns=token.upper())
    await site.register("after", apns=token)
    assert (await site.http.get("/v1/users/before/devices")).json() == {"items": []}
    [listed] = (await site.http.get("/v1/users/after/devices")).json()["items"]
    assert (listed["kind"], listed["token"]) == ("apns", f"…{token[-6:]}")
    assert (await site.fate(push({"user": "after"})))["status"] == "sent"

    removal = await site.http.request("DELETE", "/v1/users/after/devices", json={"apns": token})
    assert removal.status_code == 204
    message = await site.fate(push({"user": "after"}))
    assert (message["status"], message["reason"]) == ("suppressed", "no_device")
    assert len(site.received(token)) == 1


def nested(depth):
    return {"data": nested(depth - 1)} if depth else {}


REFUSALS = [
    ({"body": "가" * 1400}, "payload_too_large", "body"),
    ({"body": "x" * 2_000_000}, "payload_too_large", "body"),
    ({"data": {"blob": "x" * 4097}}, "payload_too_large", "data"),
    ({"apns": {"payload": {"blob": "x" * 2_000_000}}}, "payload_too_large", "apns"),
    ({"data": {"order": 123}}, "invalid_field", "data"),
    ({"data": {"from": "us"}}, "invalid_field", "data.from"),
    ({"fcm": nested(50)}, "invalid_field", "fcm"),
    ({"fcm": {"token": "another"}}, "invalid_field", "fcm.token"),
    ({"app": "nobody"}, "unknown_app", "app"),
    ({"channel": "sms"}, "no_provider", "channel"),
    ({"channel": "fax"}, "invalid_field", "channel"),
    ({"lane": "ad", "ordering_key": "a"}, "invalid_field", "ordering_key"),
    ({"to": [TOKEN, TOKEN]}, "invalid_field", "lane"),
    ({"to": []}, "invalid_field", "to"),
    ({"to": [TOKEN] * 1001, "lane": "bulk"}, "invalid_field", "to"),
    ({"to": [{}]}, "invalid_field", "to[0]"),
    ({"to": [TOKEN | {"user": "u"}]}, "invalid_field", "to[0]"),
    ({"to": [TOKEN, {"apns": "../x"}], "lane": "bulk"}, "invalid_field", "to[1].apns"),
    ({"to": [{"user": "a\0b"}]}, "invalid_field", "to[0].user"),
    ({"to": [{"phone": "01012345678"}]}, "invalid_field", "to[0].phone"),
    ({"ttl": 0}, "invalid_field", "ttl"),
    ({"ttl": 10**9}, "invalid_field", "ttl"),
    ({"ordering_key": "key\n"}, "invalid_field", "ordering_key"),
    ({"tittle": "typo"}, "invalid_field", "tittle"),
]


async def test_bad_input_is_refused_whole_with_its_field(site):
    for change, code, field in REFUSALS:
        request = push(TOKEN) | change
        alone = await site.http.post("/v1/messages", json=request)
        assert problem(alone) == (422, code, field)
        batch = await site.http.post(
            "/v1/messages/batch", json={"messages": [push(TOKEN), request]}
        )
        assert problem(batch) == (422, code, f"messages[1].{field}")
    full = push({}, lane="bulk") | {"to": [TOKEN] * 501}
    answer = await site.http.post("/v1/messages/batch", json={"messages": [full, full]})
    assert problem(answer) == (422, "too_many_recipients", "messages")

    # Each lane's topic has one partition, so these come after anything that was enqueued.
    for lane in ("realtime", "bulk"):
        await site.fate(push({"fcm": fcm_token()}, lane=lane))
    assert site.received(TOKEN["fcm"]) == []


@pytest.mark.parametrize(
    ("body", "status", "code"),
    [
        (b"", 400, "malformed_json"),
        (b'{"channel": "push", ', 400, "malformed_json"),
        ('{"body": "안녕"}'.encode("cp949"), 400, "malformed_json"),
        (b'{"body": "\\ud800"}', 400, "malformed_json"),
        (b'{"fcm": {"a": ' + b"[" * 100_000, 400, "malformed_json"),
        (b"[]", 422, "invalid_field"),
        (b" " * (MAX_BODY_BYTES + 1), 413, "body_too_large"),
    ],
    ids=["empty", "cut", "cp949", "surrogate", "deep", "array", "huge"],
)
async def test_an_unreadable_body_is_a_clear_error(site, body, status, code):
    assert problem(await site.http.post("/v1/messages", content=body))[:2] == (status, code)


async def test_a_body_saved_with_a_byte_order_mark_is_accepted(site):
    body = json.dumps(push({"fcm": fcm_token()})).encode("utf-8-sig")
    assert (await site.http.post("/v1/messages", content=body)).status_code == 202


async def test_a_bad_device_is_refused_with_its_field(site):
    async def refusal(user, **device):
        return problem(await site.http.post(f"/v1/users/{user}/devices", json=device))

    assert await refusal("u", apns="not hex") == (422, "invalid_field", "apns")
    assert await refusal("u", fcm="token", app="nobody") == (422, "unknown_app", "app")
    assert await refusal("u") == (422, "invalid_field", None)
    assert await refusal("a%00b", fcm="token") == (422, "invalid_field", "user")


async def test_a_repeated_idempotency_key_gives_the_same_ids_and_one_send(site):
    token = fcm_token()
    await site.register("repeater", fcm=token)
    requests = push({"fcm": token}, data={"a": "1", "b": "2"}), push({"user": "repeater"})
    key = {"Idempotency-Key": "order-123"}
    answers = await asyncio.gather(*(site.send(*requests, **key) for _ in range(10)))
    for message_id in answers[0]:
        await site.timeline(message_id)
    reordered = dict(reversed(requests[0].items())) | {"data": {"b": "2", "a": "1"}}
    assert answers == [await site.send(reordered, requests[1], **key)] * 10

    await site.fate(push({"user": "repeater"}))
    assert len(site.received(token)) == 3
    [delivery] = (await site.timeline(answers[0][0]))["deliveries"]
    assert len(delivery["attempts"]) == 1


async def test_a_repeat_does_not_reach_a_device_registered_since(site):
    old, new, key = fcm_token(), fcm_token(), {"Idempotency-Key": "rotated"}
    await site.register("rotating", fcm=old)
    [message_id] = await site.send(push({"user": "rotating"}, 1), **key)
    await site.timeline(message_id)
    await site.register("rotating", fcm=new)
    await site.send(push({"user": "rotating"}, 1), **key)
    await site.fate(push({"user": "rotating"}, 2))
    assert [push.payload["message"]["data"]["n"] for push in site.received(new)] == ["2"]


async def test_an_idempotency_key_is_one_callers_and_for_one_body(site):
    request, key = push({"fcm": fcm_token()}), {"Idempotency-Key": "shared"}
    ours = await site.send(request, **key)
    changed = await site.http.post("/v1/messages", json=request | {"body": "other"}, headers=key)
    assert problem(changed) == (422, "idempotency_key_reused", "Idempotency-Key")
    assert await site.send(request, **key, **await site.create_key("other", "send")) != ours
    long = await site.http.post(
        "/v1/messages", json=request, headers={"Idempotency-Key": "k" * 256}
    )
    assert problem(long) == (422, "invalid_field", "Idempotency-Key")


async def test_no_documented_route_is_open_or_serves_the_wrong_scope(site):
    keys = {scope: await site.create_key(f"only-{scope}", scope) for scope in ("send", "users")}
    document = (await site.http.get("/openapi.json", headers={"Authorization": ""})).json()
    operations = [(p, m, o) for p, item in document["paths"].items() for m, o in item.items()]
    assert len(operations) >= 6
    for path, method, operation in operations:
        [scope] = operation["security"][0]["key"]
        wrong_scopes = [(key["Authorization"], 403) for name, key in keys.items() if name != scope]
        for header, status in [("", 401), ("Bearer", 401), ("Bearer pabal_x", 401), *wrong_scopes]:
            answer = await site.http.request(method, path, headers={"Authorization": header})
            assert problem(answer)[0] == status


async def test_a_caller_reads_only_its_own_messages(site):
    orders, billing = [await site.create_key(name, "send") for name in ("orders", "billing")]
    [message_id] = await site.send(push({"fcm": fcm_token()}), **orders)
    path = f"/v1/messages/{message_id}"
    assert (await site.timeline(message_id))["caller"] == "orders"
    assert (await site.http.get(path, headers=orders)).status_code == 200
    assert problem(await site.http.get(path, headers=billing)) == (404, "not_found", "id")


async def test_an_id_is_not_found_only_when_history_cannot_be_behind_on_it(site):
    for unknown in ("nonsense", "0" * 32, ids.message_id(1_000_000, 1)):
        assert problem(await site.http.get(f"/v1/messages/{unknown}"))[:2] == (404, "not_found")
    answer = await site.http.get(f"/v1/messages/{ids.message_id(time.time_ns() // 10**6, 1)}")
    assert problem(answer)[:2] == (503, "history_behind")
    assert answer.elapsed.total_seconds() > 2.9  # It has waited for history first.
    assert answer.headers["retry-after"] == "1"


async def test_keys_are_made_listed_and_revoked_beside_a_running_platform(site):
    secret = (await site.pabal("keys", "create", "courier")).stdout.removesuffix("\n")
    key = {"Authorization": f"Bearer {secret}"}
    await site.send(push({"fcm": fcm_token()}), **key)
    listing = (await site.pabal("keys", "list", "--json")).stdout
    assert [k["scopes"] for k in json.loads(listing) if k["name"] == "courier"] == [["send"]]
    stored = b"".join(file.read_bytes() for file in site.folder.glob("pabal-data/*"))
    assert secret.encode() not in stored + listing.encode()

    assert (await site.pabal("keys", "revoke", "courier")).returncode == 0

    async def refused():
        return (await site.http.get("/v1/messages/x", headers=key)).status_code == 401

    await until(refused)


async def test_send_and_status_commands(site):
    token = fcm_token()
    key = "--key", site.http.headers["Authorization"].split()[1]
    sent = await site.pabal("send", *key, "--fcm", token, "--body", "안녕", "--data", "a=b=c")
    status = await site.pabal("status", sent.stdout.strip(), *key, "--wait", "30")
    assert status.stdout.startswith(f"{sent.stdout.strip()}  sent\n")
    assert site.received(token)[0].payload["message"]["data"] == {"a": "b=c", "pabal_id": ANY}
    refused = await site.pabal("send", *key, "--fcm", token, "--body", "x", "--app", "nobody")
    assert refused.returncode == 1
    assert refused.stderr.startswith("pabal: app: no push provider serves the app 'nobody'")


async def test_probes_and_metrics_need_no_key(site):
    await site.fate(push({"fcm": fcm_token()}))
    ready = await site.http.get("/readyz", headers={"Authorization": ""})
    assert ready.json() == {"status": "ok", "checks": {"log": True, "state": True, "store": True}}
    metrics = (await site.http.get("/metrics", headers={"Authorization": ""})).text
    assert 'pabal_attempts_total{lane="realtime",outcome="sent",provider="android"}' in metrics
    assert problem(await site.http.get("/v1/nothing"))[:2] == (404, "not_found")
    assert problem(await site.http.put("/v1/messages"))[:2] == (405, "method_not_allowed")
