"""Web Push, and several providers in one app, through a running platform."""

import asyncio
import csv
import io
import json
import re
import subprocess
from pathlib import Path

import pytest
import pytest_asyncio

from pabal.client import Client
from pabal.operations.checks.credentials import check_credentials
from pabal.settings import load_settings
from pabal.simulator import Simulators, faults
from pabal.simulator.simulators import as_toml
from pabal.simulator.webpush import SimulatedBrowser
from tests.support.node import run_node
from tests.support.site import PABAL, apns_token, open_site, push
from tests.support.waiting import until

pytestmark = pytest.mark.asyncio(loop_scope="module")
GUIDE = (Path(__file__).parents[2] / "docs/guides/browser-push.md").read_text(encoding="utf-8")


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def site(tmp_path_factory):
    """The app has a second APNs provider, `ios-lite`, at a simulator of its own."""
    folder = tmp_path_factory.mktemp("site")
    async with (
        Simulators(folder / "lite") as lite,
        open_site(
            folder, lane="attempts = 2", start=False, providers={"ios": {}, "web": {}}
        ) as site,
    ):
        with site.config.open("a") as config:
            config.write(
                as_toml({"ios-lite": lite.providers("ios")["ios"] | {"environment": "sandbox"}})
            )
        site.lite = lite.apns
        await site.start()
        yield site


def subscribed(site):
    browser = SimulatedBrowser()
    return browser.name, browser.subscription(site.vendors.webpush.url)


async def devices(site, user):
    return (await site.http.get(f"/v1/users/{user}/devices")).json()["items"]


async def refusal(site, path, body):
    answer = await site.http.post(path, json=body)
    assert answer.status_code == 422, answer.text
    return answer.json()["code"], answer.json()["field"]


async def test_the_guide_goes_from_a_key_to_a_notification(site, tmp_path, monkeypatch):
    def blocks(language):
        return re.findall(rf"^```{language}\n(.*?)^```", GUIDE, re.DOTALL | re.MULTILINE)

    command = [*PABAL, *blocks("sh")[0].split()[1:]]
    options = {"cwd": tmp_path, "text": True, "stderr": subprocess.DEVNULL}
    key = (await asyncio.to_thread(subprocess.check_output, command, **options)).strip()
    (tmp_path / "pabal.toml").write_text(blocks("toml")[0])
    settings = load_settings(tmp_path / "pabal.toml", {})
    assert ["loaded" in each.detail for each in await check_credentials(settings)] == [True]
    (tmp_path / "vapid.pem").write_text(key)
    assert ["key_file" in each.detail for each in await check_credentials(settings)] == [True]

    (name, subscription), (page, service_worker) = subscribed(site), blocks("js")
    browser = """
        const pushManager = { subscribe: (o) => o.applicationServerKey && given.subscription };
        const navigator = { serviceWorker: { register() {}, ready: { pushManager } } };
        const fetch = (url, request) => console.log(request.body);
    """
    given = {"subscription": subscription, "key": key}
    posted = await asyncio.to_thread(run_node, f"{{{browser}{page}subscribe(given.key)}}", given)

    monkeypatch.setenv("PABAL_URL", site.url)
    monkeypatch.setenv("PABAL_KEY", site.http.headers["authorization"].removeprefix("Bearer "))
    exec(blocks("python")[0], back_end := {})
    with back_end["client"]:
        await asyncio.to_thread(back_end["save_subscription"], "reader", posted)
        message_id = await asyncio.to_thread(back_end["announce_delivery"], "reader")
    assert (await site.timeline(message_id))["status"] == "sent"

    scope = """
        const on = {}, seen = {}, waitUntil = () => {};
        const showNotification = (title, options) => Object.assign(seen, { title }, options);
        const addEventListener = (name, listener) => (on[name] = listener);
        const self = { addEventListener, registration: { showNotification } };
        const clients = { openWindow: (url) => (seen.opened = url) };
    """
    events = """
        on.push({ data: { json: () => given }, waitUntil });
        on.notificationclick({ notification: { data: seen.data, close() {} }, waitUntil });
        console.log(JSON.stringify(seen));
    """
    [got] = site.received(name)
    seen = await asyncio.to_thread(run_node, scope + service_worker + events, got.payload)
    assert seen.pop("data")["pabal_id"] == message_id
    assert seen == {
        "title": "Your order has arrived",
        "body": "It is at your door.",
        "image": "https://shop.example.com/photos/124.jpg",
        "tag": "order-124",
        "opened": "https://shop.example.com/orders/124",
    }


async def test_the_same_endpoint_with_new_keys_is_the_same_device(site):
    (name, current), (_, other) = subscribed(site), subscribed(site)
    old = current | {"keys": other["keys"]}
    await site.register("rekeyed", webpush=old)
    await site.register("rekeyed", webpush=json.dumps(current))
    assert len(await devices(site, "rekeyed")) == 1
    await site.fate(push({"user": "rekeyed"}))
    assert [got.payload["body"] for got in site.received(name)] == ["On its way"]

    await site.http.request("DELETE", "/v1/users/rekeyed/devices", json={"webpush": old})
    assert await devices(site, "rekeyed") == []


@pytest.mark.parametrize("status", [404, 410])
async def test_a_subscription_that_is_gone_is_retired(site, status):
    name, subscription = subscribed(site)
    await site.register(name, webpush=subscription)
    site.vendors.webpush.inject(faults.Answer(status, tokens={name}))
    assert (await site.fate(push({"user": name})))["status"] == "failed"

    async def is_retired():
        return await devices(site, name) == []

    await until(is_retired)


async def test_another_host_and_a_large_payload_are_refused(site):
    elsewhere = {"webpush": SimulatedBrowser().subscription(site.vendors.fcm.url)}
    assert await refusal(site, "/v1/users/u/devices", elsewhere) == ("host_not_allowed", "webpush")
    refused = await refusal(site, "/v1/messages", push(elsewhere))
    assert refused == ("host_not_allowed", "to[0].webpush")
    assert site.vendors.fcm.counts.connections == 0
    large = push({"webpush": subscribed(site)[1]}, body="가" * 1400)
    assert await refusal(site, "/v1/messages", large) == ("payload_too_large", "body")


async def test_the_secret_shows_nowhere(site):
    name, subscription = subscribed(site)
    to = {"webpush": subscription}
    await site.register("private", **to)
    consent = {"to": to, "channel": "push", "ads": False}
    (await site.http.put("/v1/consents", json=consent)).raise_for_status()
    with Client(site.url, site.http.headers["authorization"].removeprefix("Bearer ")) as client:
        assert [each.ads for each in await asyncio.to_thread(client.consents, to)] == [False]
    site.vendors.webpush.inject(faults.Answer(503, tokens={name}))
    [message_id] = await site.send(push(to, keep_content=True))
    await site.timeline(message_id)

    async def dead_letters():
        return (await site.http.get("/v1/dead-letters")).json()["items"]

    [letter] = await until(dead_letters)
    assert letter["to"] == {"webpush": f"…{name[-6:]}"}
    paths = [f"messages/{message_id}", "messages", "messages/export", "users/private/devices"]
    paths += ["dead-letters", "consents/feed"]
    shown = [(await site.http.get(f"/v1/{path}")).raise_for_status().text for path in paths]
    assert name[-6:] in shown[0]
    everything = "".join(shown) + site.log_file.read_text()
    assert [each for each in (name, *subscription["keys"].values()) if each in everything] == []


async def test_a_key_may_be_limited_to_an_endpoint(site):
    (_, allowed), (_, other) = subscribed(site), subscribed(site)
    request = {"name": "staging", "scopes": ["send"], "only_to": [allowed["endpoint"]]}
    key = (await site.http.post("/v1/keys", json=request)).raise_for_status().json()["secret"]
    statuses = []
    for subscription in allowed, other:
        body, headers = push({"webpush": subscription}), {"Authorization": f"Bearer {key}"}
        statuses.append(
            (await site.http.post("/v1/messages", json=body, headers=headers)).status_code
        )
    assert statuses == [202, 403]


async def test_a_campaigns_file_may_hold_subscriptions(site):
    name, subscription = subscribed(site)
    file = io.StringIO()
    csv.writer(file).writerows([["webpush"], [json.dumps(subscription)]])
    request = {"channel": "push", "lane": "bulk", "body": "Sale"}
    created = (await site.http.post("/v1/campaigns", json=request)).raise_for_status().json()
    path = f"/v1/campaigns/{created['id']}"
    (await site.http.put(f"{path}/file", content=file.getvalue())).raise_for_status()

    async def when_ready():
        answer = await site.http.get(path)
        return answer.json()["state"] == "ready" and answer.text

    assert subscription["keys"]["auth"] not in await until(when_ready)
    (await site.http.post(f"{path}/start")).raise_for_status()
    [got] = await until(lambda: site.received(name))
    assert got.payload["body"] == "Sale"


async def test_each_token_goes_to_the_provider_that_it_names(site):
    usual, lite, direct = apns_token(), apns_token(), apns_token()
    await site.register("both", apns=usual)
    await site.register("both", apns=lite, provider="ios-lite")
    await site.register("both", apns=lite)
    assert {each["provider"] for each in await devices(site, "both")} == {None, "ios-lite"}
    for to in {"user": "both"}, {"apns": direct, "provider": "ios-lite"}:
        assert (await site.fate(push(to)))["status"] == "sent"
    assert [got.token for got in site.vendors.apns.received] == [usual]
    assert [got.token for got in site.lite.received] == [lite, direct]

    wrong = {"apns": lite, "provider": "web"}
    assert await refusal(site, "/v1/users/u/devices", wrong) == ("no_provider", "provider")
    assert await refusal(site, "/v1/messages", push(wrong)) == ("no_provider", "to[0].provider")
    refused = await refusal(site, "/v1/messages", push({"user": "u", "provider": "ios"}))
    assert refused == ("invalid_field", "to[0].provider")


async def test_the_command_sends_a_template_to_a_subscription_or_through_a_named_provider(site):
    template = {"syntax": "liquid", "body": "x", "locales": {"en": {"body": "{{ n | join }}"}}}
    (await site.http.put("/v1/templates/list", json=template)).raise_for_status()
    (name, subscription), token = subscribed(site), apns_token()
    key = site.http.headers["authorization"].removeprefix("Bearer ")
    send = "send", "--key", key, "--template", "list", "--locale", "en", "--link", "/a"
    send += "--variables", '{"n": [1, 2]}', "--wait", "30"
    for done in await asyncio.gather(
        site.pabal(*send, "--webpush", json.dumps(subscription)),
        site.pabal(*send, "--apns", token, "--provider", "ios-lite"),
    ):
        assert done.returncode == 0, done.stderr
    [browser], [iphone] = site.received(name), [p for p in site.lite.received if p.token == token]
    assert (browser.payload["body"], browser.payload["link"]) == ("1 2", "/a")
    assert iphone.payload["aps"]["alert"] == {"body": "1 2"}


async def test_a_token_is_not_retired_by_another_provider_than_its_own(site):
    token = apns_token()
    await site.register("misrouted", apns=token, provider="ios-lite")
    site.vendors.apns.inject(faults.DeadTokens({token}))
    assert (await site.fate(push({"apns": token})))["status"] == "failed"

    async def is_noted():
        [device] = await devices(site, "misrouted")
        return device["suspended_for"]

    await until(is_noted)
    assert (await site.fate(push({"user": "misrouted"})))["status"] == "sent"
