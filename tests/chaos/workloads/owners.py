"""Devices that pass from one user to another while pushes to the first are under way."""

import asyncio
import itertools
import math
import time

from msgspec import json

from tests.chaos.callers import NEW_TOKEN, Caller, Push
from tests.chaos.workloads.base import Workload
from tests.support.guarantees import check_withheld
from tests.support.right_recipient import Ownership

_TIME_TO_RESOLVE = 0.2


class ChangingOwners(Workload):
    """The verdict checks the pushes from before a change, against `rig.people.ownerships`."""

    async def install(self, stack):
        self._caller = await Caller.create(self.rig, "owners")
        self._kinds = itertools.cycle(NEW_TOKEN)
        self._too_late = []

    async def step(self):
        kind, old, new = next(self._kinds), self.new_name(), self.new_name()
        token, traffic = NEW_TOKEN[kind](), self.rig.traffic

        def registration(user):
            return "POST", f"/v1/users/{user}/devices", json.encode({kind: token}), {}

        def send(user, **facts):
            return self._caller.send([Push(self.new_name(), "user", user, token)], **facts)

        # A copy of a failed request could land after the change, and rightly undo it.
        if await traffic.attempt(*registration(old)) is None:
            return
        self.note(await send(old, barred=True))
        await asyncio.sleep(_TIME_TO_RESOLVE)
        self.rig.people.ownerships.append(Ownership(new, token, since=time.time()))
        await traffic.insist(*registration(new))
        self.rig.people.ownerships.append(Ownership(old, token, until=time.time()))
        to_old, to_new = await asyncio.gather(send(old, barred=True), send(new))
        self.note(to_old + to_new)
        self._too_late += to_old

    def check(self, received, arrivals):
        check_withheld(self._too_late, arrivals, until=math.inf)
