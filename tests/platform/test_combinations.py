"""Templates, digests, attachments, the inbox and Web Push used together, on a cluster."""

import asyncio
import email
import email.policy
import json
import signal
import tomllib
from datetime import UTC, datetime, timedelta

import pytest
import pytest_asyncio

from pabal.simulator import faults
from pabal.simulator.webpush import SimulatedBrowser
from tests.channels.test_channels import put
from tests.consent.test_ads import SETTINGS, consent
from tests.dead_letters.test_api import run
from tests.digests.test_platform import LIKES, bodies, digest_of, is_waiting, like
from tests.ingest.test_topics import Caller, create_topics
from tests.support.site import open_site_on
from tests.support.waiting import until
from tests.suppressions.test_email_platform import attached, files_in, mail

pytestmark = pytest.mark.asyncio(loop_scope="module")
OFFER = {
    "syntax": "liquid",
    "title": "{{ name }}님",
    "body": "{{ price | money }} 할인",
    "link": "https://shop.example/{{ name | url_escape }}",
    "locales": {
        "de": {"title": "Für {{ name }}", "body": "{{ price | money }}", "html": "<p>{{ name }}"}
    },
    "attachments": [attached("terms.pdf", b"terms")],
}


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def site(request, tmp_path_factory):
    options = {"partitions": 2, "providers": {"web": {}, "mail": {}}, "start": False}
    options["lane"] = "attempts = 2"
    async with open_site_on("cluster", request, tmp_path_factory.mktemp("site"), **options) as site:
        quick_takeover = '[kafka]\n"session.timeout.ms" = 5000\n"heartbeat.interval.ms" = 500'
        site.config.write_text(
            site.config.read_text().replace("[kafka]", quick_takeover) + SETTINGS
        )
        secret = (await site.create_key("orders", "send"))["Authorization"].split()[1]
        site.caller = Caller(site, "orders", secret)
        await create_topics(site, site.caller)
        site.held_key = await site.create_key("held", "send")
        await site.start()
        site.hold = await post(site, "/v1/holds", {"caller": "held"})
        await put(site, "/v1/templates/offer", OFFER)
        await put(site, "/v1/templates/likes", {"syntax": "liquid", "body": LIKES})
        await put(site, "/v1/categories/likes", {"digest": {"window": 1}})
        await put(site, "/v1/categories/slow", {"digest": {"window": 3}})
        yield site


async def arrived(site, address):
    [received] = await until(lambda: site.received(address), timeout=60)
    return email.message_from_string(received.body, policy=email.policy.strict)


async def post(site, path, body=None):
    return (await site.http.post(path, json=body)).raise_for_status().json()


@pytest.mark.parametrize(("lane", "category"), [("bulk", None), ("ad", None), ("ad", "likes")])
async def test_each_of_many_recipients_gets_their_own_text_on_every_channel(site, lane, category):
    users = [f"{lane}-{category}-{n}".lower() for n in range(8)]
    browsers = {user: SimulatedBrowser() for user in users}
    items = [
        {
            "user": user,
            "email": f"{user}@example.com",
            "locale": ("ko", "de-DE")[n % 2],
            "devices": [{"webpush": browsers[user].subscription(site.vendors.webpush.url)}],
        }
        for n, user in enumerate(users)
    ]
    await post(site, "/v1/users/import", {"items": items})
    channels, (refuser, *readers) = ("push", "email", "inbox"), users
    await asyncio.gather(*(consent(site, {"user": u}, c) for u in readers for c in channels))
    to = [
        {"user": u, "variables": {"name": f"<{u}>", "price": 1000 + n}} for n, u in enumerate(users)
    ]
    request = {"lane": lane, "category": category, "template": "offer", "to": to}
    ids = await site.send(*(request | {"channel": channel} for channel in channels))
    if category:
        await asyncio.gather(*(digest_of(site, [each]) for each in ids))
    else:
        await asyncio.gather(*map(site.timeline, ids))

    for n, user in enumerate(readers, 1):
        title, body = (
            (f"Für <{user}>", f"1.00{n}\xa0₩") if n % 2 else (f"<{user}>님", f"₩1,00{n} 할인")
        )
        [push], message = site.received(browsers[user].name), await arrived(site, items[n]["email"])
        [entry] = (await site.http.get(f"/v1/users/{user}/inbox")).json()["items"]
        text = {"title": message["subject"], "body": message.get_body(("plain",)).get_content()}
        for shown in (push.payload, entry, text):
            assert title in shown["title"]
            assert shown["title"].startswith("(광고)") == (lane == "ad")
            assert shown["body"].startswith(body)
        assert push.payload["link"] == entry["link"] == f"https://shop.example/%3C{user}%3E"
        assert files_in(message) == {"terms.pdf": b"terms"}
        if n % 2:
            assert f"<p>&lt;{user}&gt;" in message.get_body(("html",)).get_content()
    got = site.received(browsers[refuser].name), site.received(items[0]["email"])
    assert {len(each) for each in (*got, await bodies(site, refuser))} == {0 if lane == "ad" else 1}


async def test_a_request_topic_carries_files_and_digests(site):
    uploaded = (await site.http.post("/v1/attachments", content=b"uploaded")).json()["id"]
    files = [attached("a.txt", b"inline"), {"filename": "b.txt", "id": uploaded}]
    unknown = [{"filename": "c.txt", "id": f"{'0' * 48}-1"}]
    await site.caller.publish(
        mail("refused@example.com", attachments=unknown),
        mail("topic@example.com", attachments=files),
        *(like("from-topic", name) for name in "AB"),
    )
    message = await arrived(site, "topic@example.com")
    assert files_in(message) == {"a.txt": b"inline", "b.txt": b"uploaded"}
    assert await until(lambda: bodies(site, "from-topic")) == ["2: A B"]
    assert "unknown_attachment" in json.dumps(await site.caller.dead_letters(1))


async def test_a_file_follows_an_email_that_is_scheduled_held_or_replayed(site):
    def with_file(name, **fields):
        return mail(f"{name}@example.com", attachments=[attached("a.txt", name.encode())], **fields)

    fault = faults.Refuse(451, tokens={"replayed@example.com"})
    site.vendors.smtp.inject(fault)
    soon = (datetime.now(UTC) + timedelta(seconds=1)).isoformat()
    _, failing = await site.send(with_file("scheduled", send_at=soon), with_file("replayed"))
    assert (await site.timeline(failing))["status"] == "failed"

    async def is_held():
        """Senders learn of a hold within two seconds."""
        [sent] = await site.send(with_file("held"), **site.held_key)
        return (await site.timeline(sent, lambda m: m["deliveries"]))["reason"] == "held"

    await until(is_held)
    before = len(site.received("held@example.com"))
    await post(site, f"/v1/holds/{site.hold['id']}/release")
    await until(lambda: len(site.received("held@example.com")) > before)
    site.vendors.smtp.heal()
    assert await until(lambda: run(site, message=failing)) == {"replayed": 1}

    await site.timeline(failing, when=lambda message: message["status"] == "sent")
    for name in ("scheduled", "held", "replayed"):
        *_, last = await until(lambda name=name: site.received(f"{name}@example.com"))
        message = email.message_from_string(last.body, policy=email.policy.strict)
        assert files_in(message) == {"a.txt": name.encode()}


async def test_in_a_database_outage_digests_and_bulk_email_wait_and_survive_a_kill(
    site, shared_postgres
):
    def has_logged(words):
        return words in site.log_file.read_text()

    await post(site, "/v1/suppressions", {"email": "angry@example.com"})
    ids = await site.send(like("patient", "A", category="slow"))
    await site.timeline(ids[0], when=is_waiting)
    with shared_postgres.outage(tomllib.loads(site.config.read_text())["database"]["url"]):
        ids += await site.send(like("patient", "B", category="slow"))
        mails = await site.send(
            *(mail(f"{name}@example.com", lane="bulk") for name in ("angry", "calm"))
        )
        await site.send(mail("code@example.com"))
        await arrived(site, "code@example.com")
        await until(lambda: has_logged("so email waits"))
        await site.stop(signal.SIGKILL)
    await site.start()
    await digest_of(site, ids)
    assert await bodies(site, "patient") == ["2: A B"]
    assert [(await site.timeline(each))["status"] for each in mails] == ["suppressed", "sent"]
    assert site.received("angry@example.com") == []
