"""Before each fault, one caller floods a lane and another piles up messages under one key."""

from tests.chaos.callers import NEW_TOKEN, Caller
from tests.chaos.workloads.base import Workload

_HOT_BACKLOG = 40


class Floods(Workload):
    """The fault `caller-floods` measures whether the other callers have to wait."""

    async def install(self, stack):
        self._flooding = await Caller.create(self.rig, "flooding")
        self._hot = await Caller.create(self.rig, "hot")

    async def before_fault(self):
        kind = self.rig.random.choice(list(NEW_TOKEN))
        self.note(await self._hot.send_to_hot_key(kind, _HOT_BACKLOG))
        self.note(await self._flooding.flood(kind, thousands=1))
