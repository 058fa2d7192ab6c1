"""Email from the API to a real Postfix, and bounces back from it and from SNS's stand-in."""

import asyncio
import email
import email.policy
import json
import random
import sqlite3
import time
from base64 import b64encode
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest
import pytest_asyncio

from pabal.attachments.rules import MAX_ATTACHMENT_BYTES
from pabal.client import AsyncClient
from tests.callbacks.receiver import open_receiver
from tests.docs.test_examples import run_python
from tests.keys.test_api import bearer, create
from tests.support.services.postfix import postfix_server
from tests.support.site import open_site
from tests.support.sns import TOPIC, ses_bounce, ses_complaint, sns_server
from tests.support.waiting import until

pytestmark = pytest.mark.asyncio(loop_scope="module")
PDF = b"%PDF-1.7\n" + random.Random(1).randbytes(300_000) + b"\r\n.\r\n%%EOF\n"
LOGO = b"\x89PNG\r\n\x1a\n" + bytes(range(256))


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def site(tmp_path_factory):
    with postfix_server() as postfix, sns_server() as sns:
        mail = {"host": "127.0.0.1", "port": postfix.port, "security": "none"}
        mail |= {"username": "", "password": "", "sns_topics": [TOPIC], "sns_endpoint": sns.url}
        options = {"toml": 'apps = ["shop", "blog"]', "providers": {"mail": mail}}
        async with open_site(tmp_path_factory.mktemp("site"), **options) as site:
            site.key = site.http.headers["authorization"].removeprefix("Bearer ")
            async with AsyncClient(site.url, site.key) as client:
                site.postfix, site.sns, site.client = postfix, sns, client
                yield site


def mail(address, **fields):
    return {"channel": "email", "to": [{"email": address}], "body": "Hi", **fields}


def attached(filename, content):
    return {"filename": filename, "content": b64encode(content).decode()}


async def arrived(site, address):
    [raw] = await until(lambda: site.postfix.mails_to(address))
    return email.message_from_bytes(raw, policy=email.policy.strict)


def files_in(message):
    return {
        p.get_filename(): p.get_payload(decode=True) for p in message.walk() if p.get_filename()
    }


async def result(site, request):
    message = await site.fate(request)
    return message["status"], message["reason"]


async def notify(site, notification, **fields):
    body = json.dumps(site.sns.post(notification, **fields))
    answer = await site.http.post("/bounces/mail", content=body, headers={"authorization": ""})
    assert answer.status_code == 200, answer.text


def query(site, file, sql):
    with closing(sqlite3.connect(site.settings.data_dir / file)) as database:
        return database.execute(sql).fetchall()


async def test_the_guides_html_receipt_and_its_pdf_arrive_intact(site):
    (site.folder / "receipt.pdf").write_bytes(PDF)
    (site.folder / "logo.png").write_bytes(LOGO)
    await run_python(site, "guides/email.md", site.key)

    message = await arrived(site, "minji@example.com")
    assert [part.get_content_type() for part in message.walk()] == [
        *("multipart/mixed", "multipart/alternative", "text/plain"),
        *("multipart/related", "text/html", "image/png", "application/pdf"),
    ]
    assert files_in(message) == {"logo.png": LOGO, "영수증 A-124.pdf": PDF}
    assert [part["content-id"] for part in message.walk() if part["content-id"]] == ["<logo>"]
    assert message["subject"] == "주문 A-124 영수증"
    assert message["reply-to"] == "고객센터 <help@example.com>"
    assert "<td>치킨 &amp; 콜라</td>" in message.get_body(("html",)).get_content()
    text = message.get_body(("plain",)).get_content()
    assert "치킨 & 콜라 23,000원" in text
    assert "주문 보기 <https://shop.example.com/orders/A-124>" in text


async def test_the_largest_file_is_stored_once_and_stays_out_of_the_log(site):
    large = random.Random(2).randbytes(MAX_ATTACHMENT_BYTES)
    to = [{"email": f"large-{n}@example.com"} for n in range(2)]
    files = [{"filename": "terms.pdf", "content": large}]
    await site.client.send_to_all("email", to, lane="bulk", body="Hi", attachments=files)
    assert files_in(await arrived(site, "large-1@example.com")) == {"terms.pdf": large}
    stored = query(site, "store.db", "SELECT length(content) FROM attachments")
    assert stored.count((MAX_ATTACHMENT_BYTES,)) == 1
    assert sum(f.stat().st_size for f in site.settings.data_dir.glob("log.db*")) < len(large)
    answer = await site.http.post("/v1/attachments", content=large + b"!")
    assert answer.status_code == 413


async def test_a_scheduled_email_keeps_its_file_and_no_other_app_can_name_it(site):
    stored_as = await site.client.upload_attachment(b"later", app="shop")
    send_at, files = datetime.now(UTC) + timedelta(days=29), [{"filename": "a", "id": stored_as}]
    request = mail("later@example.com", attachments=files, send_at=send_at.isoformat(), ttl=86_400)
    await site.send(request | {"app": "shop"})
    [[until_]] = query(site, "store.db", "SELECT keep_until FROM attachments WHERE app = 'shop'")
    assert 30 * 86_400 < until_ - time.time() < 30 * 86_400 + 7200
    answer = await site.http.post("/v1/messages", json=request | {"app": "blog"})
    assert (answer.status_code, answer.json()["code"]) == (422, "unknown_attachment")


@pytest.mark.parametrize(
    ("fields", "field"),
    [
        ({"reply_to": "a@example.com\r\nBcc: b@example.com"}, "reply_to"),
        ({"attachments": [{"filename": "a.pdf", "content": "?"}]}, "attachments[0].content"),
        ({"attachments": [attached("a.exe", b"MZ")]}, "attachments[0].filename"),
    ],
)
async def test_messages_and_templates_refuse_the_same_bad_fields(site, fields, field):
    for answer in (
        await site.http.post("/v1/messages", json=mail("a@example.com", **fields)),
        await site.http.put("/v1/templates/bad", json={"body": "Hi", **fields}),
    ):
        assert (answer.status_code, answer.json()["field"]) == (422, field)


async def test_a_campaign_sends_its_file_without_keeping_a_copy(site):
    request = {"channel": "email", "lane": "bulk", "body": "Hi", "reply_to": "a@example.com"}
    request["attachments"] = [attached("terms.pdf", PDF)]
    path = f"/v1/campaigns/{(await site.client.call('POST', '/v1/campaigns', request))['id']}"
    await site.client.call("PUT", f"{path}/file", b"email\ncampaign@example.com\n")

    async def is_ready():
        return (await site.client.call("GET", path))["state"] == "ready"

    await until(is_ready)
    await site.client.call("POST", f"{path}/start")
    message = await arrived(site, "campaign@example.com")
    assert (files_in(message), message["reply-to"]) == ({"terms.pdf": PDF}, "a@example.com")
    assert query(site, "store.db", "SELECT length(request) < 1000 FROM campaigns") == [(1,)]


async def test_an_address_that_answered_550_is_not_mailed_again_until_an_admin_says(site):
    gone = "nobody-1@example.com"
    assert await result(site, mail(gone)) == ("failed", "dead_address")
    again = await site.fate(mail(gone.upper(), app="blog"))
    assert (again["status"], again["reason"]) == ("suppressed", "address_suppressed")
    assert again["deliveries"][0]["attempts"] == []
    listed, [entry] = await asyncio.gather(
        site.pabal("suppressions", "--email", gone, "--key", site.key),
        _entries(site, gone),
    )
    assert (entry.app, entry.code, entry.source) == (None, "rcpt_550_5.1.1", "provider:mail")
    assert "bounce" in listed.stdout, listed.stderr

    removed = await site.pabal("suppressions", "remove", gone, "--key", site.key)
    assert removed.returncode == 0, removed.stderr
    assert await result(site, mail(gone)) == ("failed", "dead_address")
    audit = (await site.http.get("/v1/audit")).text
    assert f"DELETE /v1/suppressions/{entry.id}" in audit
    assert gone not in audit


async def _entries(site, address):
    return (await site.client.suppressions(email=address)).items


async def test_a_bounce_from_ses_fails_the_message_and_tells_its_caller(site):
    offer = {"SubscribeURL": f"{site.sns.url}/?Action=ConfirmSubscription&Token=t", "Token": "t"}
    await notify(site, "Subscribe", Type="SubscriptionConfirmation", **offer)
    assert "/?Action=ConfirmSubscription&Token=t" in site.sns.fetched

    key, address = await site.create_key("told", "send"), "bounced@example.com"
    async with open_receiver() as receiver:
        await site.client.call("PUT", "/v1/callbacks/told", {"url": receiver.url})
        await site.send(mail(address), **key)
        message_id = (await arrived(site, address))["x-pabal-message-id"]
        await notify(site, ses_bounce(address, message_id, status="5.1.1"))
        message = await site.timeline(message_id, lambda m: m["status"] == "failed")
        await until(lambda: any(h.data["reason"] == "bounced" for h in receiver.heard))
    assert (message["reason"], message["final"]) == ("bounced", True)
    assert message["deliveries"][0]["receipt"]["code"] == "5.1.1"
    assert await result(site, mail(address, app="blog")) == ("suppressed", "address_suppressed")


async def test_a_complaint_stops_one_app_and_a_soft_bounce_stops_none(site):
    angry, full = "angry@example.com", "full@example.com"
    first, second = await site.send(mail(angry, app="shop"), mail(full))
    await notify(site, ses_complaint(angry, first))
    await notify(site, ses_bounce(full, second, "Transient", "MailboxFull"))
    assert (await site.timeline(first, lambda m: m["reason"]))["reason"] == "complained"
    assert (await site.timeline(second, lambda m: m["reason"]))["reason"] == "soft_bounced"
    requests = mail(angry, app="shop"), mail(angry, app="blog"), mail(full)
    results = await asyncio.gather(*(result(site, request) for request in requests))
    assert [status for status, _ in results] == ["suppressed", "sent", "sent"]


async def test_a_keys_report_touches_only_its_own_app_and_erasure_keeps_it_in_force(site):
    address = "reported@example.com"
    shop = bearer((await create(site, "shop", scopes=["users"], apps=["shop"]))["secret"])
    ours, theirs = await site.send(mail(address, app="shop"), mail(address, app="blog"))

    async def report(**fields):
        body = {"type": "bounce", "email": address, "app": "shop", **fields}
        return (await site.http.post("/v1/bounces", json=body, headers=shop)).status_code

    assert [await report(app="blog"), await report(message_id=theirs)] == [403, 422]
    assert await _entries(site, address) == []
    assert await report(message_id=ours, code="5.1.1") == 204
    assert (await site.timeline(ours, lambda m: m["reason"]))["reason"] == "bounced"

    await site.client.put_user("u-1", email=address, app="shop")
    await site.client.delete_user("u-1", app="shop")
    assert [(each.app, each.email) for each in await _entries(site, address)] == [("shop", None)]
    requests = mail(address, app="shop"), mail(address, app="blog")
    results = await asyncio.gather(*(result(site, request) for request in requests))
    assert [status for status, _ in results] == ["suppressed", "sent"]


async def test_the_list_is_paged_newest_first(site):
    added = [await site.client.add_suppression(f"m{n}@example.com", app="blog") for n in range(3)]
    first = await site.client.suppressions(limit=2)
    second = await site.client.suppressions(first.next, limit=1)
    assert first.items + second.items == added[::-1]
    await site.client.delete_suppression(added[0].id)
    assert await _entries(site, "m0@example.com") == []


async def test_a_message_for_a_digest_cannot_bring_a_file_that_would_be_dropped(site):
    await site.client.call("PUT", "/v1/categories/likes", {"digest": {"window": 60}})
    await site.client.put_template("likes", body="Likes")
    request = {"channel": "email", "to": [{"user": "u"}], "template": "likes", "category": "likes"}
    request["attachments"] = [attached("a.pdf", b"x")]
    answer = await site.http.post("/v1/messages", json=request)
    assert (answer.status_code, answer.json()["field"]) == (422, "attachments")
