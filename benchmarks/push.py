"""What a push costs: Pabal's send stage beside its peers, against one vendor, in one run.

Pushes are counted at the vendor and CPU is the sending process's own, both over the middle of a
run, so that starting and stopping are left out.
"""

import asyncio
import json
import statistics
import subprocess
import sys
import time
from functools import partial
from typing import NamedTuple

from benchmarks import peers, results, rig
from pabal.consent.rules import ConsentLevel
from pabal.consent.tables import consents, subject_of
from pabal.domain.messages import DEFAULT_APP

RUNS = 3
PUSHES = 40_000
QUICK_PUSHES = 12_000

FIREBASE, AIOAPNS, BARE = "firebase-admin, send_each_async", "aioapns", "Bare pycurl loop, FCM"
PUSHY = "pushy (Java), which only sends"
FCM, APNS, AD = (f"Pabal's send stage, {kind}" for kind in ("FCM", "APNs", "an ad by FCM"))


class Sample(NamedTuple):
    microseconds: float
    per_second: float
    megabytes: float


async def sample(vendor, pid, first, count):
    """Watches a process whose `count` pushes follow the vendor's `first`."""

    async def at(share):
        while (accepted := await asyncio.to_thread(vendor.accepted)) < first + count * share:
            await asyncio.sleep(0.05)
        return accepted, rig.cpu_seconds(pid), time.time()

    async with asyncio.timeout(120):
        begin, end = await at(0.25), await at(0.9)
    pushes, cpu, seconds = (after - before for before, after in zip(begin, end, strict=True))
    return Sample(cpu / pushes * 1e6, pushes / seconds, rig.peak_megabytes(pid))


async def peer(vendor, name, count):
    first = vendor.accepted()
    arguments = [name, json.dumps(vendor.providers()), str(2 * count)]
    with subprocess.Popen([sys.executable, "-m", "benchmarks.peers", *arguments]) as process:
        try:
            return await sample(vendor, process.pid, first, count)
        finally:
            process.kill()


async def send_stage(bench, recipient, lane, count):
    """One process with the send role alone, working off a backlog on one partition."""
    toml = f'[ads]\ntime_zone = "{where_it_is_noon()}"\n'
    toml += f"[lanes.{lane}]\nconcurrency = {peers.IN_FLIGHT}\n"
    async with bench.site(toml) as site:
        if lane == "ad":
            await rig.fill_devices(site, count)
            await rig.fill(site, consents, map(_consent_by_day, range(count)))
        await site.start("--roles", "api")
        await rig.post(site, range(count), recipient, partial(rig.pushes, lane=lane))
        await site.stop()
        first = bench.vendor.accepted()
        await site.start("--roles", "send", "--lanes", lane)
        return await sample(bench.vendor, site.process.pid, first, count)


def where_it_is_noon():
    return f"Etc/GMT{time.gmtime().tm_hour - 12:+}"


def _consent_by_day(n):
    """The user's, so that each ad's token is traced to its owner: the longest look-up there is."""
    subject = subject_of(DEFAULT_APP, "push", rig.to_user(n)["user"], is_user=True)
    return subject, int(ConsentLevel.BY_DAY), time.time(), "benchmark"


def _to_apns(n):
    return {"apns": peers.apns_token(n)}


async def measure(bench, runs, count):
    cases = {
        FIREBASE: partial(peer, bench.vendor, "firebase_admin", count // 10),
        AIOAPNS: partial(peer, bench.vendor, "aioapns", count // 4),
        PUSHY: partial(peer, bench.vendor, "pushy", count * 8),  # So that the JIT has warmed up.
        BARE: partial(peer, bench.vendor, "bare_pycurl", count),
        FCM: partial(send_stage, bench, rig.to_token, "bulk", count),
        APNS: partial(send_stage, bench, _to_apns, "bulk", count),
        AD: partial(send_stage, bench, rig.to_token, "ad", count),
    }
    samples = {name: [] for name in cases}
    for _ in range(runs):  # In turns, so that a noisy minute falls on all alike.
        for name, taken in samples.items():
            taken.append(await cases[name]())
            await asyncio.sleep(0.5)  # The last one's requests are still arriving.
    return samples


def _row(name, taken):
    costs, rates, sizes = zip(*taken, strict=True)
    return {
        "Sender": name,
        "CPU a push, µs": statistics.median(costs),
        "Range": f"{min(costs):,.0f} to {max(costs):,.0f}",
        "Pushes a second": round(statistics.median(rates)),
        "Peak memory, MB": round(statistics.median(sizes)),
    }


def _targets(rows):
    cost = {row["Sender"]: row["CPU a push, µs"] for row in rows}
    for target, ratio, least, form in (
        ("FCM: 70% of a bare pycurl loop", cost[BARE] / cost[FCM], 0.7, "{:.0%}"),
        ("FCM: 15x firebase-admin", cost[FIREBASE] / cost[FCM], 15, "{:.1f}x"),
        ("APNs: 3x aioapns", cost[AIOAPNS] / cost[APNS], 3, "{:.1f}x"),
    ):
        yield results.verdict(f"{target}, per CPU second", form.format(ratio), ratio >= least)


def main():
    runs, count = (1, QUICK_PUSHES) if rig.arguments(__doc__).quick else (RUNS, PUSHES)
    with rig.open_rig() as bench:
        samples = asyncio.run(measure(bench, runs, count))
    rows = [_row(name, taken) for name, taken in samples.items()]
    results.publish("push", rows)
    results.publish("push-targets", list(_targets(rows)))


if __name__ == "__main__":
    main()
