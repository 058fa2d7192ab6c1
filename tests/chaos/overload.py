"""Bulk pushes come in at several times a vendor's quota, for minutes, beside mixed traffic."""

import asyncio
import gc
import os
import sys
from collections import Counter
from contextlib import AsyncExitStack

from tests.chaos.faults import Fault
from tests.chaos.reports import conclude, counts, keep_evidence, new_folder, print_verdict
from tests.chaos.rig import open_rig, open_servers
from tests.chaos.strikes import run_faults
from tests.chaos.traffic import Kind, Traffic
from tests.chaos.usage import Leeway, growths, medians_by, sampling, usage_of
from tests.chaos.verdict import judge
from tests.support.guarantees import arrivals_of

QUOTA, FLOOD, MIXED = 200, 1000, 100
"""Messages a second."""
TTL = 120
_BUFFERS_FULL = 60
"""Seconds after which what comes in must wait in Kafka, at no cost in memory."""
_LEEWAY = {"Memory, MiB": Leeway(0, 0.1)}


class Flood(Fault):
    name = "flood"
    lasts = 150
    alerts = ("lane:bulk",)
    backlog_lasts = TTL
    rebalances = False

    async def begin(self):
        rig, pid = self.rig, self.rig.fleet.serving[0].pid
        self.traffic = Traffic(rig.http, rig.fleet, rig.people, seed=2)
        self._running, kind = AsyncExitStack(), Kind("bulk", "push", "fcm", ttl=TTL)
        await self._running.enter_async_context(self.traffic.flowing(FLOOD, only=kind))
        self.samples = await self._running.enter_async_context(sampling(lambda: usage_of(pid)))

    async def clear(self):
        self.backlog = await self.rig.call("GET", "/v1/lanes")
        await self._running.aclose()
        self.rig.traffic.submitted += self.traffic.submitted

    def spares(self, message):
        return message.lane == "realtime" or message.kind in ("apns", "email")


def main():
    folder = new_folder("overload")
    gc.set_threshold(200_000, 50, 100)
    os.environ["PABAL_PROVIDERS__ANDROID__RATE"] = str(QUOTA)
    os.environ["PABAL_ALERTS__OLDEST_MESSAGE__BULK"] = "30"
    with open_servers(1) as servers:
        return conclude(folder, asyncio.run(_run(folder, servers)))


async def _run(folder, servers):
    async with open_rig(folder, 1, servers, processes=1) as rig:
        [strike] = await run_faults(rig, [Flood], 0, MIXED)
        await rig.fleet.stop_all()
        verdict = await judge(rig, [strike])
        print_verdict(verdict)
        _print_realtime(rig, strike)
        if violations := verdict.violations + _judge_flood(rig, strike):
            await keep_evidence(rig, [strike])
        return violations


def _judge_flood(rig, strike):
    flood, seconds = strike.fault, strike.cleared - strike.began
    messages = flood.traffic.submitted
    ends = Counter((rig.ledger.status_of(m.id) or {}).get("status") for m in messages)
    times = len(messages) / seconds / QUOTA
    print(f"Flood: {len(messages):,} in {seconds:.0f} s, {times:.1f} times the quota")
    print(f"Its statuses: {counts(ends)}")
    print(f"Backlog at its end: {flood.backlog}")
    memory = [f"{values['Memory, MiB']:.0f}" for values in medians_by(15, flood.samples)]
    print(f"Memory by 15 s, MiB: {', '.join(memory)}")
    most = QUOTA * (max(m.expires_at for m in messages) - strike.began)
    conditions = {
        "intake did not reach three times the quota": times >= 3,
        "nothing expired in the backlog": ends["expired"],
        f"the flood was not sent at between half and all of the quota, {most:,.0f}": (
            most / 2 <= ends["sent"] <= most
        ),
    }
    unmet = [complaint for complaint, holds in conditions.items() if not holds]
    return unmet + growths(flood.samples, _LEEWAY, _BUFFERS_FULL)


def _print_realtime(rig, strike):
    accepted = {
        m.n: m.accepted_at
        for m in rig.traffic.submitted
        if m.lane == "realtime" and strike.began <= m.accepted_at <= strike.cleared
    }
    arrivals = arrivals_of(rig.simulators.received("fcm"))
    waits = sorted(each.at - accepted[each.n] for each in arrivals if each.n in accepted)
    median, p99, longest = (waits[int(share * (len(waits) - 1))] for share in (0.5, 0.99, 1))
    print(
        f"Realtime to the flooded vendor, from the 202: {len(waits):,} pushes, "
        f"median {median:.2f} s, p99 {p99:.2f} s, longest {longest:.2f} s"
    )


if __name__ == "__main__":
    sys.exit(main())
