"""Two callers race each other past a category's limit for one recipient."""

import asyncio

from tests.chaos.callers import Caller, Push
from tests.chaos.workloads.base import Workload
from tests.support.feature_checks import check_recipient_limit
from tests.support.site import apns_token

_LIMIT = {"count": 2, "per": 3600}
_EACH_SENDS = 3


class Limits(Workload):
    async def install(self, stack):
        self._callers = [await Caller.create(self.rig, f"limited-{n}") for n in range(2)]
        self._messages, self._offered = [], {}

    async def prepare(self, faults):
        await self.rig.call("PUT", "/v1/categories/limited", {"limit": _LIMIT})

    async def step(self):
        token = apns_token()
        self._offered[token] = []
        await asyncio.gather(*(self._send(caller, token) for caller in self._callers))

    async def finish(self):
        self._statuses = await self.statuses_of(self._messages)

    def check(self, received, arrivals):
        check_recipient_limit(self._offered, self._statuses.get, arrivals, _LIMIT["count"])

    async def _send(self, caller, token):
        """Never repeats: were its key lost, a repeat would be counted as further messages."""
        pushes = [Push(self.new_name(), "apns", token) for _ in range(_EACH_SENDS)]
        accepted = await caller.post_once([push.request(category="limited") for push in pushes])
        self._offered[token] += accepted or [None] * len(pushes)
        messages = [p.submitted(i, barred=True) for p, i in zip(pushes, accepted, strict=False)]
        self.note(messages)
        self._messages += messages
