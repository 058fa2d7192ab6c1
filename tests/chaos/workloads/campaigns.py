"""Two campaigns under way as each fault begins: one to a file, and one to an audience."""

import asyncio
import csv
import time
from dataclasses import dataclass, field

from pabal.domain.masking import masked
from tests.chaos.callers import Push
from tests.chaos.waiting import wait_for
from tests.chaos.workloads.base import Workload
from tests.support.feature_checks import check_campaign
from tests.support.right_recipient import Ownership
from tests.support.shared_texts import n_within
from tests.support.site import apns_token, fcm_token

_RECIPIENTS, _RATE = 500, 400
_OUTSIDERS = 100


@dataclass
class _Campaign:
    path: str
    pushes: list
    began: float = 0.0
    rows: list = field(default_factory=list)
    """Of its export."""
    messages: list = field(default_factory=list)
    progress: dict = field(default_factory=dict)


class Campaigns(Workload):
    async def prepare(self, faults):
        """Files are checked now, since that gives way to traffic and would then take long."""
        self._ready, self._ended = [], []
        for _ in range(faults):
            self._ready.append(await asyncio.gather(self._to_a_file(), self._to_an_audience()))
            for campaign in self._ready[-1]:
                await self._wait_while(campaign, "checking")

    async def before_fault(self):
        self._running = self._ready.pop()
        for campaign in self._running:
            await self.rig.call("POST", f"{campaign.path}/start")
            campaign.began = time.time()

    async def after_fault(self):
        for campaign in self._running:
            await self._wait_while(campaign, "sending")
            export = await self.rig.request("GET", f"{campaign.path}/export")
            lines = export.content.decode("utf-8-sig").splitlines()
            campaign.rows = [
                {name: cell.removeprefix("'") for name, cell in row.items()}
                for row in csv.DictReader(lines)
            ]
            campaign.messages = [
                push.submitted(row["id"], accepted_at=campaign.began)
                for push, row in _paired(campaign.pushes, campaign.rows)
                if row["id"]
            ]
            self.note(campaign.messages)
        self._ended += self._running

    async def finish(self):
        self._statuses = await self.statuses_of([m for c in self._ended for m in c.messages])
        for campaign in self._ended:
            campaign.progress = await self.rig.call("GET", campaign.path)

    def check(self, received, arrivals):
        for each in self._ended:
            shown = [push.to if push.kind == "user" else masked(push.to) for push in each.pushes]
            check_campaign(shown, each.rows, each.progress, self._statuses.get)

    async def _to_a_file(self):
        pushes = [Push(self.new_name(), "fcm", fcm_token()) for _ in range(_RECIPIENTS)]
        path = await self._create("#{n}")
        file = "n,fcm\n" + "".join(f"{push.n},{push.to}\n" for push in pushes)
        await self.rig.request("PUT", f"{path}/file", content=file)
        return _Campaign(path, pushes)

    async def _to_an_audience(self):
        """Some users that the filter leaves out are imported with it."""
        text = self.new_name()
        pushes = [
            Push(n_within(text, place), "user", self.new_name(), apns_token())
            for place in range(_RECIPIENTS + _OUTSIDERS)
        ]
        users = [
            {"user": to, "devices": [{"apns": token}], "attributes": {"of": text, "place": place}}
            for place, (_, _, to, token) in enumerate(pushes)
        ]
        self.rig.people.ownerships += [Ownership(push.to, push.device) for push in pushes]
        await self.rig.call("POST", "/v1/users/import", {"items": users})
        audience = {"attributes": {"of": text, "place": {"lt": _RECIPIENTS}}}
        return _Campaign(await self._create(text, audience=audience), pushes[:_RECIPIENTS])

    async def _create(self, n, **fields):
        request = Push(n, "user", "").request(rate=_RATE, **fields)
        del request["to"]
        return f"/v1/campaigns/{(await self.rig.call('POST', '/v1/campaigns', request))['id']}"

    async def _wait_while(self, campaign, state):
        async def has_left_it():
            return (await self.rig.call("GET", campaign.path))["state"] != state

        await wait_for(has_left_it)


def _paired(pushes, rows):
    """Each push with its row. A file's rows keep their order, and an audience's name the user."""
    if pushes[0].kind != "user":
        return zip(pushes, rows, strict=False)
    by_user = {row["recipient"]: row for row in rows}
    return [(push, by_user[push.to]) for push in pushes if push.to in by_user]
