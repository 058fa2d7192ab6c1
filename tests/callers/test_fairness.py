"""Callers in one lane cannot starve each other, in a running platform."""

import json
import secrets
import time
from contextlib import suppress

import pytest
import pytest_asyncio

from pabal.client import AsyncClient
from tests.support.caller_isolation import Sent, check_caller_isolation
from tests.support.guarantees import arrivals_of
from tests.support.site import BACK_ENDS, fcm_token, open_site_on, phone, push, text
from tests.support.waiting import until

pytestmark = pytest.mark.asyncio(loop_scope="module")

PROVIDERS = {"android": {}, "solapi": {"rate": 50}, "mail": {}}


@pytest_asyncio.fixture(scope="module", loop_scope="module", params=BACK_ENDS)
async def site(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    options = {"providers": PROVIDERS, "bulk": "[alerts]\ninterval = 0.5"}
    async with open_site_on(request.param, request, folder, **options) as site:
        yield site


class Caller:
    """A new caller, which notes what it sends."""

    def __init__(self, site, sent):
        self.name = f"team-{secrets.token_hex(3)}"
        self._site = site
        self._sent = sent

    async def send(self, count, request):
        """Send `request(n)` so many times, in batches that fit a request's size limit."""
        numbers = [str(secrets.randbits(40)) for _ in range(count)]
        size = max(1, min(1000, 900_000 // len(json.dumps(request(numbers[0])))))
        for start in range(0, count, size):
            batch = numbers[start : start + size]
            await self._site.send(*map(request, batch), **self.key)
            self._sent += [Sent(n, self.name, time.time()) for n in batch]
        return numbers

    async def hold(self):
        answer = await self._site.http.post("/v1/holds", json={"caller": self.name})
        assert answer.is_success, answer.text
        return answer.json()["id"]


class Scene:
    def __init__(self, site):
        self.site = site
        self.sent = []
        self.callers = []

    async def caller(self):
        caller = Caller(self.site, self.sent)
        answer = await self.site.http.post("/v1/keys", json={"name": caller.name})
        assert answer.is_success, answer.text
        caller.key = {"Authorization": f"Bearer {answer.json()['secret']}"}
        self.callers.append(caller)
        return caller

    def arrivals(self):
        vendors = self.site.vendors.vendors.values()
        return arrivals_of([each for vendor in vendors for each in vendor.received])

    async def arrive(self, numbers):
        with suppress(TimeoutError):  # The checker says what is missing.
            await until(lambda: {a.n for a in self.arrivals()} >= set(numbers), timeout=20)

    async def load_of(self, caller, when):
        async def reached():
            items = (await self.site.http.get("/v1/callers")).json()["items"]
            [item] = [item for item in items if item["name"] == caller.name]
            return any(map(when, item["lanes"])) and item

        return await until(reached, timeout=30)


@pytest_asyncio.fixture(loop_scope="module")
async def scene(site):
    scene = Scene(site)
    yield scene
    for caller in scene.callers:  # Or their backlogs would run on into the next test.
        await site.http.post(f"/v1/holds/{await caller.hold()}/discard")


async def test_a_login_code_passes_a_flood_at_a_rate_limited_vendor(scene):
    a, b = await scene.caller(), await scene.caller()
    flood = await a.send(3000, lambda n: text(phone(), n))
    await scene.arrive(flood[:1])
    await scene.arrive(await b.send(3, lambda n: text(phone(), n, ttl=30)))
    check_caller_isolation(scene.sent, scene.arrivals(), noisy={a.name}, overtaken_by=200)

    await scene.load_of(a, lambda lane: lane["backlog"] > 1000 and lane["oldest_age"] > 0)
    await scene.load_of(b, lambda lane: lane["sent"] == 3 and lane["p99"] and not lane["backlog"])
    backlog = lambda: scene.site.metric("pabal_caller_backlog", caller=a.name)  # noqa: E731
    assert await until(backlog) > 500
    name = "pabal_caller_time_to_vendor_seconds_count"
    assert await scene.site.metric(name, caller=b.name) == 3


async def test_a_share_is_changed_without_a_new_key_and_divides_the_vendors_rate(scene):
    a, b = await scene.caller(), await scene.caller()
    key = scene.site.http.headers["Authorization"].removeprefix("Bearer ")
    done = await scene.site.pabal("callers", "share", a.name, "4", "--key", key)
    assert done.returncode == 0, done.stderr
    larger = set(await a.send(2000, lambda n: text(phone(), n)))
    smaller = set(await b.send(2000, lambda n: text(phone(), n)))

    def is_four_to_one():
        last = [each.n for each in scene.arrivals() if each.n in larger or each.n in smaller][-50:]
        return len(last) == 50 and 9 <= len(smaller.intersection(last)) <= 11 and last[0] in smaller

    await until(is_four_to_one, timeout=20)
    assert (await scene.load_of(a, lambda lane: lane["backlog"]))["share"] == 4
    listed = await scene.site.pabal("callers", "--key", key)
    assert a.name in listed.stdout, listed.stderr
    async with AsyncClient(scene.site.url, key) as client:
        await client.set_caller_share(b.name, 2)
        assert {each.name: each.share for each in await client.callers()}[b.name] == 2
    unknown = await scene.site.http.put("/v1/callers/nobody/share", json={"share": 2})
    assert unknown.status_code == 404


async def test_a_held_callers_ordered_emails_delay_nobody_else(scene):
    a, b = await scene.caller(), await scene.caller()

    def email(n, padding="", **fields):
        to, body = [{"email": f"user{n}@example.com"}], f"[n={n}] {padding}"
        return {"channel": "email", "to": to, "title": f"[n={n}]", "body": body, **fields}

    await a.hold()
    await a.send(1500, lambda n: email(n, "word " * 10_000, ordering_key="statements"))
    await scene.arrive(await b.send(20, lambda n: email(n, ttl=30)))
    check_caller_isolation(scene.sent, scene.arrivals(), noisy={a.name}, overtaken_by=1000)


async def test_a_hot_ordering_key_delays_neither_other_callers_nor_its_own(scene):
    a, b, to = await scene.caller(), await scene.caller(), {"fcm": fcm_token()}
    hot = await a.send(45_000, lambda n: push(to, n, ordering_key="one"))
    own = await a.send(20, lambda n: push({"fcm": fcm_token()}, n))
    await scene.arrive([*own, *await b.send(20, lambda n: push({"fcm": fcm_token()}, n))])
    arrivals = scene.arrivals()
    check_caller_isolation(scene.sent, arrivals, noisy={a.name}, overtaken_by=2000)
    assert {each.n for each in arrivals} >= set(own)
    in_order = [each.n for each in arrivals if each.token == to["fcm"]]
    assert in_order == hot[: len(in_order)] != hot
