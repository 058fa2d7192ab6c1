"""Work that comes in any amount. A case prepares an amount, and gives the act to be timed."""

import asyncio
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import NamedTuple

from benchmarks import campaign, peers
from benchmarks.rig import BATCH, post, pushes, to_token, to_user
from benchmarks.width.platform import USERS, consent

_CALLS_AT_ONCE = 16
_VARIABLES = {"name": "민수", "shop": "파발 치킨"}
_LETTER = "주문하신 음식이 곧 도착합니다. Your order is on its way.\n" * 20


class Case(NamedTuple):
    name: str
    prepare: Callable
    large: int
    small: int = 1
    through_client: bool = False


def _to_phone(n):
    return {"phone": f"010-{2000 + n // 10_000}-{n % 10_000:04}"}


def _to_email(n):
    return {"email": f"user-{n}@example.com"}


def _to_known_user(n):
    return to_user(n % USERS)


def _to_iphone(n):
    return {"apns": peers.apns_token(n)}


def _named(recipient):
    return lambda n: recipient(n) | {"variables": _VARIABLES | {"name": f"김{n}"}}


def _request(channel, **fields):
    return lambda to: {"channel": channel, "lane": "bulk", "to": to, **fields}


def _soon(to):
    return pushes(to, send_at=(datetime.now(UTC) + timedelta(seconds=0.3)).isoformat())


def _messages(recipient, request, vendor="push", routed=None):
    async def prepare(platform, count):
        if routed:
            await platform.route(routed, vendor)
        platform.expect(count, vendor)
        return partial(post, platform.site, platform.numbers(count), recipient, request)

    return prepare


def _texts(vendor, body="인증번호는 482913입니다."):
    return _messages(_to_phone, _request("sms", body=body), vendor, routed="sms")


def _alimtalks(vendor):
    request = _request("alimtalk", template="arrival")
    return _messages(_named(_to_phone), request, vendor, routed="alimtalk")


async def _called_back(platform, count):
    async def act():
        for start in range(0, count, BATCH):
            request = pushes(map(to_token, numbers[start : start + BATCH]))
            await platform.site.send(request, **platform.calling_back)

    numbers = platform.numbers(count)
    platform.expect(count)
    platform.callbacks += count
    return act


def _each(call, sends=False):
    """One blocking call after another."""

    async def prepare(platform, count):
        async def act():
            for n in platform.numbers(count):
                call(platform.client, n)

        if sends:
            platform.expect(count)
        return act

    return prepare


def _together(call, sends=False):
    async def prepare(platform, count):
        async def caller(numbers):
            for n in numbers:
                await call(platform.async_client, n)

        if sends:
            platform.expect(count)
        numbers = iter(platform.numbers(count))
        return lambda: asyncio.gather(*(caller(numbers) for _ in range(_CALLS_AT_ONCE)))

    return prepare


def _send(client, n):
    return client.send("push", to_token(n), body=peers.BODY)


def _register(client, n):
    return client.register_device(f"user-{n}", **to_token(n))


async def _send_to_all(platform, count):
    async def act():
        to = map(to_token, platform.numbers(count))
        platform.client.send_to_all("push", to, lane="bulk", body=peers.BODY)

    platform.expect(count)
    return act


async def _import_consents(platform, count):
    async def act():
        platform.client.import_consents(consent(to_user(n)) for n in platform.numbers(count))

    return act


async def _findable(platform, count):
    """The reference of so many messages, which are sent when first asked for."""
    reference = f"one-of-{count}"
    if not next(platform.client.search(reference=reference), None):
        act = await _messages(to_token, partial(pushes, reference=reference))(platform, count)
        await act()
        await platform.settle()
    return reference


async def _search(platform, count):
    async def act():
        assert sum(1 for _ in platform.client.search(reference=reference)) == count

    reference = await _findable(platform, count)
    return act


async def _export(platform, count):
    async def act():
        answer = await platform.site.http.get(
            "/v1/messages/export", params={"reference": reference}
        )
        assert answer.text.count("\n") == 1 + count

    reference = await _findable(platform, count)
    return act


def _checking(write, name):
    async def prepare(platform, count):
        file = write(platform.site.folder / name, count)
        return partial(campaign.check, platform.site, file)

    return prepare


async def _feeding(platform, count):
    site = platform.site
    path, *_ = await campaign.check(site, campaign.write_csv(site.folder / "list.csv", count))
    platform.expect((await site.http.get(path)).json()["report"]["recipients"])
    return partial(site.http.post, f"{path}/start?send_again=true")


_EMAIL = _request("email", title="주문 안내", body=_LETTER, html=f"<p>{_LETTER}</p>")
_TEMPLATED = _request("push", template="arrival")
CASES = {
    "push": [
        Case("Push to FCM tokens", _messages(to_token, pushes), 4000),
        Case("Push to APNs tokens", _messages(_to_iphone, pushes), 4000),
        Case("Push to users", _messages(_to_known_user, pushes), 4000),
        Case("Push from a template", _messages(_named(to_token), _TEMPLATED), 4000),
        Case("Push, ordered", _messages(to_token, partial(pushes, ordering_key="a")), 4000),
        Case("Push as an ad", _messages(_to_known_user, partial(pushes, lane="ad")), 3000),
        Case("Push with `send_at` 0.3 s ahead", _messages(to_token, _soon), 3000),
        Case("Push with a callback", _called_back, 1000),
    ],
    "texts": [
        Case("SMS by Solapi, and its webhook", _texts("solapi"), 1500),
        Case("SMS by NHN Cloud, and its webhook", _texts("nhn"), 1500),
        Case("SMS by Twilio, and its webhooks", _texts("twilio"), 400),
        Case("AlimTalk by Solapi, and its webhook", _alimtalks("solapi"), 1500),
        Case("AlimTalk by NHN Cloud, and its webhook", _alimtalks("nhn"), 1500),
        Case("Email by SMTP", _messages(_to_email, _EMAIL, "smtp"), 300),
    ],
    "client": [
        Case("`Client.send`, in turn", _each(_send, sends=True), 100, 1, True),
        Case("`AsyncClient.send`, 16 at once", _together(_send, sends=True), 400, 1, True),
        Case("`Client.send_to_all`", _send_to_all, 4000, 1, True),
        Case("`AsyncClient.register_device`, 16 at once", _together(_register), 400, 1, True),
        Case("`Client.import_consents`", _import_consents, 10_000, 1, True),
        Case("`Client.search`", _search, 2000, 1, True),
        Case("Export of a search", _export, 2000),
    ],
    "campaigns": [
        Case("Campaign: checking CSV", _checking(campaign.write_csv, "list.csv"), 30_000, 10),
        Case("Campaign: checking xlsx", _checking(campaign.write_xlsx, "list.xlsx"), 10_000, 10),
        Case("Campaign: feeding and sending", _feeding, 4000, 10),
    ],
}
