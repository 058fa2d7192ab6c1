"""A running platform with some users and a template, and a count of what it still owes."""

import asyncio
import itertools
from contextlib import asynccontextmanager
from datetime import UTC, datetime

from benchmarks import peers
from benchmarks.rig import ended, fill_devices, slowly_until, to_user
from pabal.client import AsyncClient, Client
from pabal.simulator import faults
from tests.callbacks.receiver import open_receiver

USERS = 5000
LAST_YEAR = datetime(datetime.now(UTC).year - 1, 1, 1, tzinfo=UTC)
TEMPLATE = {
    "title": "#{shop} 주문",
    "body": "#{name}님, #{shop}에서 주문하신 음식이 도착했습니다.",
    "alimtalk": {"solapi": "KA01TP1", "nhn": "arrived"},
}


class Platform:
    def __init__(self, rig, site, simulators, client, async_client, receiver):
        self.rig = rig
        self.site = site
        self.simulators = simulators
        self.client = client
        self.async_client = async_client
        self.receiver = receiver
        self.sent = 0
        self.callbacks = 0
        self._awaited = {}
        self._is_settled = True
        self._numbers = itertools.count(USERS)

    def numbers(self, count):
        """For recipients that have not been used."""
        return list(itertools.islice(self._numbers, count))

    def expect(self, count, vendor="push"):
        """`settle` then waits until this vendor, if any, has so many more, and history too."""
        self.sent += count
        self._is_settled = False
        if vendor:
            self._awaited[vendor] = self._awaited.get(vendor, self._taken(vendor)) + count

    async def settle(self):
        if not self._is_settled:
            self._is_settled = True
            awaited, self._awaited = self._awaited.items(), {}
            await slowly_until(lambda: all(self._taken(v) >= n for v, n in awaited), 120, 0.02)
            await ended(self.site, self.sent, 120)
            await slowly_until(lambda: len(self.receiver.heard) >= self.callbacks, 120, 0.02)

    async def route(self, channel, vendor):
        answer = self.client.call("PUT", f"/v1/routes/{channel}", {"weights": {vendor: 1}})
        await self.site.follows(channel, answer["weights"])

    def _taken(self, vendor):
        return self.rig.vendor.accepted() if vendor == "push" else self.simulators.accepted(vendor)


def consent(to):
    return {"to": to, "channel": "push", "ads": True, "night": True, "at": LAST_YEAR}


@asynccontextmanager
async def open_platform(rig, site, simulators):
    await fill_devices(site, USERS)
    await site.start()
    for vendor, template in TEMPLATE["alimtalk"].items():
        simulators.inject(faults.AlimTalkTemplate(template, TEMPLATE["body"]), vendor)
    key = site.http.headers["authorization"].removeprefix("Bearer ")
    async with AsyncClient(site.url, key) as async_client, open_receiver() as receiver:
        with Client(site.url, key) as client:
            platform = Platform(rig, site, simulators, client, async_client, receiver)
            platform.key = key
            platform.calling_back = await site.create_key("called-back", "send")
            client.call("PUT", "/v1/callbacks/called-back", {"url": receiver.url})
            client.put_template("arrival", **TEMPLATE)
            client.put_user("user-0", phone="010-2000-0000")
            client.import_consents(consent(to_user(n)) for n in range(USERS))
            (await site.http.post("/console/session", json={"key": key})).raise_for_status()
            platform.expect(1)
            platform.message_id = client.send("push", to_user(0), body=peers.BODY, reference="r")
            await platform.settle()
            await asyncio.sleep(1)  # For the last consumers to join their groups.
            yield platform
