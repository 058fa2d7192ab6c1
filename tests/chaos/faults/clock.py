"""What befalls a machine's clock."""

import asyncio
import sys
import time

from pabal.domain import ids
from tests.chaos import shifted_clock
from tests.chaos.faults import Fault
from tests.support.guarantees import GuaranteeBroken

_EACH_LASTS = 6


class ClockJumps(Fault):
    """One process's clock jumps ahead, then as far behind, and then back to the true time.

    The error is above the session, the time limit, a campaign's lease and the shortest TTL.
    """

    name = "clock-jumps"
    lasts = 0
    takes = 25
    repeats = False
    clock_error = 10
    _shift = None

    async def begin(self):
        fleet, file = self.rig.fleet, self.rig.folder / "clock"
        file.write_bytes(bytes(8))
        self._shift = shifted_clock.shift_in(file)
        victim = self.rig.random.choice(fleet.serving)
        await fleet.stop(victim)
        await fleet.start(victim.port, [sys.executable, "-P", shifted_clock.__file__, file])
        self._started = time.time()
        for seconds in self.clock_error, -self.clock_error:
            self._shift[0] = seconds
            await asyncio.sleep(_EACH_LASTS)

    async def clear(self):
        if self._shift is not None:
            self._shift[0] = 0

    async def check(self):
        since = [m for m in self.rig.traffic.submitted if m.accepted_at > self._started]
        if max(ids.accepted_at(m.id) - m.accepted_at for m in since) < 1:
            raise GuaranteeBroken("no message was accepted by the clock that was ahead")


FAULTS = [ClockJumps]
