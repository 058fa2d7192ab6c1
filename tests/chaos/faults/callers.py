"""What one caller does to the others."""

import asyncio
import secrets

from pabal.simulator import faults
from tests.chaos.callers import Caller, Push
from tests.chaos.faults import Fault
from tests.chaos.rig import LATENCY
from tests.support.caller_isolation import Sent, check_caller_isolation
from tests.support.guarantees import GuaranteeBroken
from tests.support.site import apns_token

_SLOW = 0.5
"""Seconds for a call, at which a lane's two partitions carry at most 800 a second."""
_THOUSANDS, _HOT_BACKLOG, _QUIET_CALLERS = 7, 15, 20
_OVERTAKEN_BY = 1600
"""Two seconds' worth: for a message to be read, and for a call to end."""


class CallerFloods(Fault):
    """While a vendor is slow, one caller floods a lane and another has a hot key. Others send."""

    name = "caller-floods"
    lasts = 0
    takes = 20
    repeats = False
    rebalances = False

    async def begin(self):
        rig, self._sent = self.rig, []
        names = ["flood", "hot-key", *(f"quiet-{number}" for number in range(_QUIET_CALLERS))]
        flooding, hot, *quiet = [await Caller.create(rig, name) for name in names]
        await rig.inject(faults.Latency(_SLOW), "apns")
        self._note(hot, await hot.send_to_hot_key("apns", _HOT_BACKLOG))
        self._note(flooding, await flooding.flood("apns", _THOUSANDS))
        for caller in quiet:
            self._note(
                caller, await caller.send([Push(secrets.token_hex(5), "apns", apns_token())])
            )
            await asyncio.sleep(0.2)

    async def clear(self):
        await self.rig.inject(faults.Latency(LATENCY), "apns")

    def judge(self, arrivals):
        noisy = {"flood", "hot-key"}
        check_caller_isolation(self._sent, arrivals, noisy=noisy, overtaken_by=_OVERTAKEN_BY)
        flood = {one.n for one in self._sent if one.caller in noisy}
        first = min(one.at for one in self._sent if one.caller not in noisy)
        if sum(one.n in flood and one.at > first for one in arrivals) <= _OVERTAKEN_BY:
            raise GuaranteeBroken("the flood was too small a backlog to show anything")

    def spares(self, message):
        return message.lane == "realtime" and message.channel == "push"

    def _note(self, caller, messages):
        self.rig.traffic.submitted += messages
        self._sent += [Sent(message.n, caller.name, message.accepted_at) for message in messages]


FAULTS = [CallerFloods]
