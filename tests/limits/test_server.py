"""Input past each limit in docs/reference/limits.md, to a real server whose costs are watched."""

import asyncio
import json
from contextlib import suppress
from hashlib import sha1
from itertools import repeat
from urllib.parse import urlencode

import pytest
from twilio.request_validator import RequestValidator

from pabal.framework.http.bodies import MAX_BODY_BYTES
from pabal.infra.json_documents import MAX_VALUES
from pabal.server.http import MAX_HEAD_BYTES
from tests.limits.watching import MIB, MOST_GROWTH
from tests.limits.wire import answer_to, opening_of
from tests.support.site import phone, push, text

pytestmark = pytest.mark.asyncio(loop_scope="module")

DEVICE = {"fcm": "token"}


def filled(opening, item, closing, size=MAX_BODY_BYTES):
    """With as many items as fit."""
    count = (size - len(opening + closing)) // (len(item) + 1)
    return opening + f"{item}," * (count - 1) + item + closing


def nested(depth):
    return {"data": nested(depth - 1)} if depth else {}


def named(count):
    return dict.fromkeys(map(str, range(count)), "")


def email(recipients=1, **fields):
    to = [{"email": f"{n}@example.com"} for n in range(recipients)]
    return {"channel": "email", "lane": "bulk", "to": to, "title": "News", **fields}


def consents(count):
    item = {"to": DEVICE, "channel": "push", "ads": True, "at": "2025-01-01T00:00:00Z"}
    return {"items": [item] * count}


CROWDED = 413, "over 250,000 values"
BODIES = {
    "empty recipients": ("messages", lambda: filled('{"to":[', "{}", "]}"), *CROWDED),
    "empty lists": ("messages", lambda: filled('{"fcm":{"a":[', "[[[]]]", "]}}"), *CROWDED),
    "empty strings": ("messages", lambda: filled('{"fcm":{"a":[', '""', "]}}"), *CROWDED),
    "the most values": (
        "messages",
        lambda: push(DEVICE, fcm={"data": [{"": {"": 0}}] * (MAX_VALUES // 3 - 9)}),
        *(422, "fcm"),
    ),
    "commas in a text": ("messages", lambda: push(DEVICE, body='",' * MIB), 422, "200,000"),
    "recipients": ("messages", lambda: email(1001, body="Hi"), 422, "1000"),
    "recipients of a batch": (
        "messages/batch",
        lambda: {"messages": [email(501, body="Hi")] * 2},
        *(422, "the limit is 1,000"),
    ),
    "variables": ("messages", lambda: push(DEVICE, variables=named(1001)), 422, "1000"),
    "nesting": ("messages", lambda: push(DEVICE, fcm=nested(16)), 422, "more than 16 deep"),
    "endless nesting": ("messages", lambda: '{"fcm":{"a":' + "[" * 200_000, 400, "too deeply"),
    "a push": ("messages", lambda: push(DEVICE, data=named(1400)), 422, "4,096"),
    "a text": ("messages", lambda: text(phone(), body="가" * 2000), 422, "2,000"),
    "combining marks": (
        "messages",
        lambda: text(phone(), body="\u0301" * 100_000 + "\u0316" * 100_000),
        *(422, "no channel takes over"),
    ),
    "a value used often": (
        "messages",
        lambda: email(body="#{a}" * 500, variables={"a": "x" * 4 * MIB}),
        *(422, "too long"),
    ),
    "uses of variables": (
        "messages",
        lambda: email(body="#{a}" * 501, variables={"a": ""}),
        *(422, "at most 500"),
    ),
    "content in all": ("messages", lambda: email(1000, body="x" * 200_000), 422, "in all"),
    "an address": ("messages", lambda: text("1" * 4 * MIB), 422, "too long"),
    "a label": ("messages", lambda: push(DEVICE, reference="x" * 256), 422, "255"),
    "a field's name": ("messages", lambda: {"x" * 4 * MIB: 0}, 422, "not a known field"),
    "consents": ("consents/import", lambda: consents(10_001), 422, "10000"),
    "empty consents": ("consents/import", lambda: filled('{"items":[', "{}", "]}"), *CROWDED),
}


@pytest.mark.parametrize("case", BODIES)
async def test_a_body_past_a_limit_is_refused_with_the_cause(site, case):
    path, make, status, cause = BODIES[case]
    body = make()
    body = body if isinstance(body, str) else json.dumps(body)
    answer = await site.http.post(f"/v1/{path}", content=body)
    assert answer.status_code == status, answer.text
    assert cause in answer.json()["detail"]
    assert len(answer.content) < 3000


async def test_a_request_at_the_limits_is_taken(site):
    own = [{"user": f"nobody-{n}", "variables": named(240)} for n in range(1000)]
    body = json.dumps(push(DEVICE, lane="bulk", variables=named(1000)) | {"to": own})
    headers = {"padding": "x" * (MAX_HEAD_BYTES - 1000)}
    answer = await site.http.post(
        "/v1/messages", content=body.ljust(MAX_BODY_BYTES), headers=headers
    )
    assert answer.status_code == 202, answer.text


@pytest.mark.parametrize(
    ("path", "limit"),
    [
        ("/v1/messages", MAX_BODY_BYTES),
        ("/v1/consents/import", MAX_BODY_BYTES),
        ("/receipts/solapi", MAX_BODY_BYTES),
        ("/console/session", 4096),
    ],
)
async def test_a_long_body_is_refused_before_its_end(site, path, limit):
    declared = opening_of(site, f"POST {path}", f"content-length: {limit + 1}")
    chunked = opening_of(site, f"POST {path}", "transfer-encoding: chunked") + "ffffffff\r\n"
    for status, problem in (
        await answer_to(site, declared),
        await answer_to(site, chunked, [b" " * (limit + 1)]),
    ):
        assert (status, problem["code"]) == (413, "body_too_large")
        assert f"{limit:,} bytes" in problem["detail"]


async def test_a_length_may_have_any_number_of_leading_zeros(site):
    opening = opening_of(site, "POST /v1/messages", f"content-length: {2:05000}")
    status, problem = await answer_to(site, opening, [b"{}"])
    assert (status, problem["code"]) == (422, "invalid_field")


@pytest.mark.parametrize(("seconds", "status"), [(59, 422), (60, 202), (86_401, 422)])
async def test_an_idempotency_key_lives_from_a_minute_to_a_day(site, seconds, status):
    headers = {"Idempotency-Key": f"for-{seconds}", "Idempotency-Key-Lifetime": str(seconds)}
    answer = await site.http.post("/v1/messages", json=push(DEVICE), headers=headers)
    assert answer.status_code == status


async def test_a_callbacks_address_is_limited(site):
    answer = await site.http.put("/v1/callbacks/shop", json={"url": site.url.ljust(2001, "/")})
    assert (answer.status_code, answer.json()["field"]) == (422, "url")


async def test_the_rest_of_a_refused_body_is_not_kept(site):
    opening = opening_of(site, "POST /v1/messages", "transfer-encoding: chunked") + "ffffffff\r\n"
    status, _ = await answer_to(site, opening, repeat(b" " * MIB, 2 * MOST_GROWTH // MIB))
    assert status == 413


@pytest.mark.parametrize(
    "opening",
    [
        "GET /",
        "GET / HTTP/1.1\r\ncookie: ",
        "GET / HTTP/1.1\r\n" + "a: b\r\n" * 10_000,
    ],
    ids=["path", "header", "headers"],
)
async def test_a_long_head_is_refused_before_its_end(site, opening):
    status, problem = await answer_to(site, opening.ljust(MAX_HEAD_BYTES, "x"))
    assert (status, problem["code"]) == (431, "headers_too_large")


async def test_endless_trailers_end_the_connection(site):
    reader, writer = await asyncio.open_connection(site.http.base_url.host, site.http.base_url.port)
    opening = opening_of(site, "POST /receipts/nhn", "transfer-encoding: chunked")
    writer.write(f"{opening}1\r\n[\r\n0\r\n".encode() + b"a: b\r\n" * MAX_HEAD_BYTES)
    with suppress(ConnectionError):  # Closing on what is unread resets it.
        assert (await asyncio.wait_for(reader.read(), 60)).startswith(b"HTTP/1.1 431")
    writer.transport.abort()


async def test_a_webhook_that_would_swell_is_refused(site):
    tables = site.vendors.providers("solapi", "nhn")
    headers = {
        "x-solapi-secret": sha1(tables["solapi"]["webhook_secret"].encode()).hexdigest(),
        "x-toast-webhook-signature": tables["nhn"]["webhook_secret"],
    }
    for vendor, body, status in [
        ("solapi", filled("[", "{}", "]"), 400),
        ("nhn", filled('{"hooks":[', "[]", "]}"), 400),
        ("twilio", "a=" + "%41" * (MAX_BODY_BYTES // 3 - 1), 401),
    ]:
        answer = await site.http.post(f"/receipts/{vendor}", content=body, headers=headers)
        assert answer.status_code == status, vendor


@pytest.mark.parametrize(
    ("size", "fields", "status"), [(65_536, 200, 200), (65_537, 200, 401), (65_536, 201, 401)]
)
async def test_twilios_signed_webhook_is_believed_up_to_its_limits(site, size, fields, status):
    form = named(fields - 1) | {"MessageStatus": "delivered"}
    form["0"] = "x" * (size - len(urlencode(form)))
    url, token = (
        f"{site.url}/receipts/twilio",
        site.vendors.providers("twilio")["twilio"]["auth_token"],
    )
    headers = {"x-twilio-signature": RequestValidator(token).compute_signature(url, form)}
    answer = await site.http.post(url, content=urlencode(form), headers=headers)
    assert answer.status_code == status


async def test_it_still_sends(site):
    assert (await site.fate(push(DEVICE)))["status"] == "sent"
