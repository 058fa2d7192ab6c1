"""What befalls Pabal's own processes."""

import asyncio
import signal
import time

from tests.chaos.faults import Fault
from tests.chaos.rig import SESSION_TIMEOUT


class Kill(Fault):
    """SIGKILL. Its successor comes at once, or after the others have taken over."""

    name = "kill"
    lasts = 0

    async def begin(self):
        self.victim = self.rig.random.choice(self.rig.fleet.serving)
        self.rig.excuses.crashes.append(time.time())
        await self.rig.fleet.kill(self.victim)
        await asyncio.sleep(self.rig.random.choice([0, SESSION_TIMEOUT + 1]))

    async def clear(self):
        await self.rig.fleet.start(self.victim.port)


class Freeze(Fault):
    """SIGSTOP past the session time-out, so that it wakes up holding what others now own."""

    name = "freeze"
    lasts = SESSION_TIMEOUT + 5
    takes = 18

    async def begin(self):
        self.victim = self.rig.random.choice(self.rig.fleet.serving)
        self.rig.excuses.crashes.append(time.time())
        self.victim.signal(signal.SIGSTOP)

    async def clear(self):
        self.rig.excuses.thaws.append(time.time())
        self.victim.signal(signal.SIGCONT)


class RollingRestart(Fault):
    name = "rolling-restart"
    repeats = False
    lasts = 0
    takes = 25

    async def begin(self):
        fleet = self.rig.fleet
        for process in self.rig.random.sample(fleet.serving, len(fleet.serving)):
            await fleet.stop(process)
            await fleet.start(process.port)


class ScaleUp(Fault):
    """To more processes than a topic has partitions, and back."""

    name = "scale-up"
    repeats = False

    async def begin(self):
        self.extra = []
        self.extra += await asyncio.gather(self.rig.fleet.start(), self.rig.fleet.start())

    async def clear(self):
        await asyncio.gather(*map(self.rig.fleet.stop, self.extra))


class ScaleDown(Fault):
    """To one process, and back."""

    name = "scale-down"
    repeats = False
    lasts = 3

    async def begin(self):
        fleet = self.rig.fleet
        self.gone = self.rig.random.sample(fleet.serving, len(fleet.serving) - 1)
        await asyncio.gather(*map(fleet.stop, self.gone))

    async def clear(self):
        await asyncio.gather(*(self.rig.fleet.start(process.port) for process in self.gone))


FAULTS = [Kill, Freeze, RollingRestart, ScaleUp, ScaleDown]
