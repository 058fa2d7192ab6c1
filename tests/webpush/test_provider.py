"""The adapter against simulated push services on loopback."""

import asyncio
import json
import time
from contextlib import AsyncExitStack

import pytest

from pabal.channels.webpush import subscription_token
from pabal.domain.messages import Content
from pabal.domain.outcomes import Verdict
from pabal.providers.webpush import bulkhead
from pabal.providers.webpush import provider as adapter
from pabal.simulator import faults
from pabal.simulator.credentials import Credentials
from pabal.simulator.responder import PushResponder
from pabal.simulator.server import Simulator
from pabal.simulator.webpush import SUBJECT, SimulatedBrowser, WebPushRules
from tests.providers.deliveries import LONG, delivery, provider_from, tally
from tests.support.waiting import until


@pytest.fixture(scope="module")
def credentials(tmp_path_factory):
    return Credentials(tmp_path_factory.mktemp("keys"))


@pytest.fixture
async def services(credentials):
    """Two push services."""
    async with AsyncExitStack() as stack:
        started = []
        for rules in WebPushRules(credentials), WebPushRules(credentials):
            service = Simulator(PushResponder(rules))
            tls = credentials.server_context(rules.protocols)
            await stack.enter_async_context(service.serving(0, tls))
            rules.origin = service.url
            started.append(service)
        yield started


@pytest.fixture
async def make(credentials, services):
    made = []

    def make(allowed=services, **settings):
        table = {
            "type": "webpush",
            "key_file": str(credentials.vapid_key_file),
            "subject": SUBJECT,
            "ca_file": str(credentials.ca_file),
        }
        if allowed:
            table["allowed_hosts"] = [each.url.removeprefix("https://") for each in allowed]
        made.append(provider_from(table | settings))
        return made[-1]

    yield make
    for provider in made:
        await provider.close()


def to(service, *content, **options):
    subscription = json.dumps(SimulatedBrowser().subscription(service.url))
    return delivery(*content, address=subscription_token(subscription, "KR"), **options)


async def test_a_push_carries_its_content_and_headers(make, services):
    provider, (first, second) = make(), services
    links = {"image": "https://example.com/a.png", "link": "https://example.com/1"}
    rich = to(first, Content("주문", "Hi", {"n": "1"}, "주문 1", **links))
    slow = to(second, lane="bulk", expires_at=time.time() + 90 * 86_400)
    assert tally([await provider.send(each, LONG) for each in (rich, slow)]) == {"sent": 2}

    [got], [other] = first.received, second.received
    texts = {"title": "주문", "body": "Hi", "data": {"n": "1"}, "collapse_key": "주문 1"}
    assert got.payload == {"pabal_id": rich.message.id, **texts, **links}
    assert 500 < int(got.headers["ttl"]) <= 600
    assert (got.headers["urgency"], len(got.headers["topic"])) == ("high", 32)
    assert other.headers == {"ttl": "2419200", "urgency": "normal", "content-encoding": "aes128gcm"}


async def test_each_status_has_its_verdict_and_a_redirect_is_not_followed(make, services):
    provider, service = make(), services[0]
    verdicts = {
        Verdict.SENT: (200, 202),
        Verdict.DEAD: (404, 410),
        Verdict.PERMANENT: (301, 307, 400, 401, 403, 405, 413),
        Verdict.THROTTLE: (406, 429),
        Verdict.RETRY: (503,),
        Verdict.UNKNOWN: (500,),
    }
    for verdict, statuses in verdicts.items():
        for status in statuses:
            service.inject(faults.Answer(status, retry_after=7, count=1))
            outcome = await provider.send(to(service), LONG)
            assert (outcome.verdict, outcome.doubtful) == (verdict, status in (401, 403)), status
            if verdict in (Verdict.THROTTLE, Verdict.RETRY):
                assert (outcome.retry_after, outcome.recipient_only) == (7, True)
    assert service.counts.requests == sum(map(len, verdicts.values()))


async def test_the_simulator_refuses_another_vapid_key(make, services, credentials):
    provider = make(key_file=str(credentials.apns_key_file))
    assert (await provider.send(to(services[0]), LONG)).code == "http_403"


async def test_a_host_that_is_not_allowed_is_never_connected_to(make, services):
    allowed, other = services
    for provider in make([allowed]), make(None):
        outcome = await provider.send(to(other), LONG)
        assert (outcome.verdict, outcome.code) == (Verdict.PERMANENT, "host_not_allowed")
    assert other.counts.connections == 0


async def test_a_slow_service_gives_its_workers_back_and_recovers(make, services, monkeypatch):
    monkeypatch.setattr(bulkhead, "PROMPT_CALL", LONG)
    provider, (slow, healthy) = make(service_concurrency=2), services
    slow.inject(faults.Hang(count=2))
    hung = [asyncio.create_task(provider.send(to(slow), LONG)) for _ in range(2)]
    await until(lambda: slow.counts.received == 2)
    monkeypatch.setattr(bulkhead, "LONGEST_WAIT", 0.05)
    assert (await provider.send(to(slow), LONG)).code == "push_service_slow"

    monkeypatch.setattr(bulkhead, "LONGEST_WAIT", LONG)
    at_once = asyncio.create_task(provider.send(to(slow), LONG))
    await asyncio.sleep(0)
    assert at_once.result().code == "push_service_slow"

    async def burst(service):
        return tally(await asyncio.gather(*(provider.send(to(service), LONG) for _ in range(10))))

    assert await burst(healthy) == {"sent": 10}
    for call in hung:
        call.cancel()
    await asyncio.wait(hung)
    assert await burst(slow) == {"sent": 10}


async def test_idle_origins_are_closed_past_the_limit(make, services, monkeypatch):
    monkeypatch.setattr(adapter, "MAX_ORIGINS", 1)
    provider = make()
    assert tally([await provider.send(to(each), LONG) for each in services]) == {"sent": 2}
    await until(lambda: [each.open_connections for each in services] == [0, 1])
