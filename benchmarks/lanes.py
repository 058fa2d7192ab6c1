"""How long a realtime push waits: when all is quiet, and while a million advertisements drain.

    python -m benchmarks.lanes [--quick]

One process has every role, with the default settings and one partition a topic. The flood is taken
in by the API alone, so that all of it is waiting when the senders start. During that one drain,
the same single pushes go in `realtime`, and in the flood's own lane.
"""

import asyncio
import time
from functools import partial
from itertools import chain
from typing import NamedTuple

from benchmarks import peers, results
from benchmarks.pacing import Arrivals, pace, timed_token
from benchmarks.rig import (
    arguments,
    fill_consents,
    fill_tokens,
    open_rig,
    peak_megabytes,
    post,
    progress,
    pushes,
)

INTERVAL = 0.05
"""Seconds between two pushes of one kind."""
QUIET_AIM, FLOOD_AIM, TIMES_BETTER = 25, 50, 100


class Size(NamedTuple):
    ads: int
    quiet_seconds: int
    drain_seconds: int


FULL, QUICK = Size(1_000_000, 20, 235), Size(30_000, 3, 15)


class Probes:
    """Single pushes of one kind, each with the times of its request and of its 202."""

    def __init__(self, name, seconds, lane="realtime", to_users=False):
        self.name = name
        self.tokens = [
            timed_token(name.replace(" ", ""), n) for n in range(round(seconds / INTERVAL))
        ]
        self.users = [f"{name} {n}" for n in range(len(self.tokens))] if to_users else []
        self.asked, self.accepted = {}, {}
        self._lane = lane

    async def run(self, site, going_on):
        async def send(n, due):
            token = self.tokens[n]
            to = {"user": self.users[n]} if self.users else {"fcm": token}
            answer = await site.http.post("/v1/messages", json=pushes([to], self._lane))
            answer.raise_for_status()
            self.asked[token], self.accepted[token] = due, time.time()

        await pace(send, INTERVAL, lambda n: n < len(self.tokens) and going_on())

    def row(self, arrivals):
        middle, high, missing = arrivals.waits(self.accepted)
        return {
            "Pushes": self.name,
            "Count": len(self.accepted),
            "Still waiting": missing,
            "p50 from the 202, ms": middle,
            "p99 from the 202, ms": high,
            "p99 from the request, ms": arrivals.waits(self.asked)[1],
        }


async def probe(site, arrivals, kinds, going_on=lambda: True):
    async def staggered(place, probes):
        await asyncio.sleep(INTERVAL * place / len(kinds))
        await probes.run(site, going_on)

    await asyncio.gather(*map(staggered, range(len(kinds)), kinds))
    await arrivals.wait_for([token for probes in kinds for token in probes.accepted], timeout=5)
    return [progress(probes.row(arrivals)) for probes in kinds]


async def start_warm(site, arrivals, warming):
    """Until realtime's consumers have joined their groups, and it has a connection."""
    await site.start()
    await warming.run(site, lambda: True)
    await arrivals.wait_for(warming.tokens, timeout=60)


async def while_draining(rig, site, arrivals, kinds, last):
    """The probes' rows, and the flood's. It has drained when the vendor has `last` pushes."""

    def left():
        return max(last + sum(len(probes.accepted) for probes in kinds[:2]) - taken, 0)

    async def count():
        nonlocal taken
        while True:
            await asyncio.sleep(0.5)
            taken = await asyncio.to_thread(rig.vendor.accepted)

    taken, began = rig.vendor.accepted(), time.time()
    waiting, counting = left(), asyncio.create_task(count())
    rows = await probe(site, arrivals, kinds, left)
    counting.cancel()
    flood = {
        "Ads waiting at first": waiting,
        "At the end": left(),
        "Sent a second": (waiting - left()) / (time.time() - began),
        "Peak MB": peak_megabytes(site.process.pid),
    }
    return rows, flood


async def measure(rig, size):
    warming = [Probes(f"warming {n}", 1, to_users=True) for n in range(2)]
    quiet = [
        Probes("quiet to a token", size.quiet_seconds),
        Probes("quiet to a user", size.quiet_seconds, to_users=True),
    ]
    flooded = [
        Probes("in a flood to a token", size.drain_seconds),
        Probes("in a flood to a user", size.drain_seconds, to_users=True),
        Probes("behind the flood in its lane", size.drain_seconds, lane="ad"),
    ]
    arrivals = Arrivals(rig.vendor)
    async with rig.site() as site:
        owned = (zip(p.users, p.tokens, strict=False) for p in (*warming, *quiet, *flooded))
        await fill_tokens(site, chain.from_iterable(owned))
        await start_warm(site, arrivals, warming[0])
        rows = await probe(site, arrivals, quiet)
        await site.stop()
        await fill_consents(site, chain(map(peers.fcm_token, range(size.ads)), flooded[-1].tokens))
        await site.start("--roles", "api")
        await post(site, range(size.ads), request=partial(pushes, lane="ad"))
        await site.stop()
        last = rig.vendor.accepted() + size.ads + len(warming[1].tokens)
        await start_warm(site, arrivals, warming[1])
        more, flood = await while_draining(rig, site, arrivals, flooded, last)
    return rows + more, flood


def verdicts(rows):
    *apart, shared = (row["p99 from the 202, ms"] for row in rows)
    quiet, flooded = max(apart[:2]), max(apart[2:])
    lost = sum(row["Still waiting"] for row in rows[:-1])
    ratio = f"{shared / flooded:,.0f}x"
    if rows[-1]["Still waiting"]:
        ratio = f"at least {ratio}: the flood had not drained, so its lane's wait is a lower bound"
    better = f"p99 in a flood {TIMES_BETTER}x better than in the flood's lane"
    return [
        results.verdict(f"p99 when quiet: {QUIET_AIM} ms", f"{quiet:,.0f} ms", quiet <= QUIET_AIM),
        results.verdict(
            f"p99 in a flood: {FLOOD_AIM} ms",
            f"{flooded:,.0f} ms",
            flooded <= FLOOD_AIM and not lost,
        ),
        results.verdict(better, ratio, shared >= TIMES_BETTER * flooded and not lost),
    ]


def main():
    size = QUICK if arguments(__doc__).quick else FULL
    with open_rig() as rig:
        rows, flood = asyncio.run(measure(rig, size))
    results.publish("lanes", rows)
    results.publish("lanes-flood", [flood])
    results.publish("lanes-targets", verdicts(rows))


if __name__ == "__main__":
    main()
