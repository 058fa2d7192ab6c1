"""How long 37 quiet callers' pushes wait, while three others in their lane misbehave.

    python -m benchmarks.callers [--quick] [--only bulk realtime]

One caller has a million pushes queued, one has a hot ordering key, and one is held with ordered
pushes waiting. One process accepts, resolves and sends, on real Kafka with one partition a topic.
History is not run, since it belongs in a process and on a core of its own. The API alone takes the
backlogs in. The senders then start twice: with the vendor rate-limited, and without.
"""

import asyncio
import time
from contextlib import AsyncExitStack
from typing import NamedTuple

from benchmarks import results
from benchmarks.pacing import Arrivals, pace, timed_token
from benchmarks.rig import (
    BATCH,
    arguments,
    fill_tokens,
    open_rig,
    peak_megabytes,
    progress,
    pushes,
    to_token,
)
from benchmarks.vendor import NO_RATE_LIMIT
from pabal.client import AsyncClient

QUIET_CALLERS = 37
INTERVAL = 0.02
"""Seconds between two pushes of the quiet callers, who send in rotation."""
AIMS = {"bulk": 1000, "realtime": 250}
RATES = {"500 a second": 500, "unlimited": NO_RATE_LIMIT}


class Size(NamedTuple):
    flood: int
    ordered: int
    seconds: int


FULL, QUICK = Size(1_000_000, 45_000, 8), Size(100_000, 5000, 3)


class Probes:
    """The quiet callers' single pushes. Every other one is to a user, and so is resolved first."""

    def __init__(self, name, count):
        self.tokens = [timed_token(name, n) for n in range(count)]
        self.users = [f"{name} {n}" for n in range(count)]
        self.accepted = [{} for _ in range(QUIET_CALLERS)]

    async def run(self, lane, clients):
        async def send(n, _):
            to = {"user": self.users[n]} if n % 2 else {"fcm": self.tokens[n]}
            await clients[n % QUIET_CALLERS].call("POST", "/v1/messages", pushes([to], lane))
            self.accepted[n % QUIET_CALLERS][self.tokens[n]] = time.time()

        await pace(send, INTERVAL, lambda n: n < len(self.tokens))


async def queue_backlogs(site, lane, size):
    flood, hot, held = [await site.create_key(name, "send") for name in ("flood", "hot", "held")]
    await site.start("--roles", "api")
    (await site.http.post("/v1/holds", json={"caller": "held"})).raise_for_status()
    for start in range(0, size.flood, BATCH):
        to = [to_token(n) for n in range(start, start + BATCH)]
        requests = [site.send(pushes(to, lane), **flood)]
        if start < size.ordered:
            requests += [
                site.send(pushes(to, lane, ordering_key="statement"), **held),
                site.send(*[pushes([to_token(0)], lane, ordering_key="one")] * BATCH, **hot),
            ]
        await asyncio.gather(*requests)
    await site.stop()


async def measure(rig, lane, size):
    arrivals, rows = Arrivals(rig.vendor), []
    async with rig.site() as site, AsyncExitStack() as stack:
        clients = []
        for n in range(QUIET_CALLERS):
            key = (await site.create_key(f"team {n}", "send"))["Authorization"].split()[1]
            clients.append(await stack.enter_async_context(AsyncClient(site.url, key)))
        await queue_backlogs(site, lane, size)
        settings = site.config.read_text()
        for vendor, rate in RATES.items():
            site.config.write_text(settings.replace(str(NO_RATE_LIMIT), str(rate)))
            first = Probes(f"{lane}{rate}first", 2)
            probes = Probes(f"{lane}{rate}", round(size.seconds / INTERVAL))
            for each in first, probes:
                await fill_tokens(site, zip(each.users, each.tokens, strict=True))
            await site.start("--roles", "api,resolve,send,retry")
            started = time.time()
            await first.run(lane, clients)
            await arrivals.wait_for(first.tokens, timeout=60)
            began, before = time.time(), rig.vendor.accepted()
            await probes.run(lane, clients)
            speed = (rig.vendor.accepted() - before) / (time.time() - began)
            await arrivals.wait_for(probes.tokens, timeout=5)
            everyone = {token: at for own in probes.accepted for token, at in own.items()}
            middle, high, missing = arrivals.waits(everyone)
            largest = (await site.http.get("/v1/callers")).json()["items"][0]
            row = {
                "Lane": lane,
                "Vendor": vendor,
                "p50, ms": middle,
                "p99, ms": high,
                "Worst caller's p99, ms": max(arrivals.waits(own)[1] for own in probes.accepted),
                "Missing": missing,
                "Sent a second": speed,
                "Flood left": sum(each["backlog"] for each in largest["lanes"]),
                "First push after a start, s": began - started,
                "Peak MB": peak_megabytes(site.process.pid),
            }
            rows.append(progress(row))
            await site.stop()
    return rows


def verdict(row):
    aim, worst = AIMS[row["Lane"]], row["Worst caller's p99, ms"]
    target = f"Every quiet caller's p99 in {row['Lane']}, vendor {row['Vendor']}: {aim:,} ms"
    return results.verdict(target, f"{worst:,.0f} ms", worst < aim and not row["Missing"])


def main():
    options = arguments(__doc__, *AIMS)
    size = QUICK if options.quick else FULL
    with open_rig() as rig:
        rows = [row for lane in options.only for row in asyncio.run(measure(rig, lane, size))]
    results.publish("callers", rows)
    results.publish("callers-targets", list(map(verdict, rows)))


if __name__ == "__main__":
    main()
