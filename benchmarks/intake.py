"""From the API to history: what a push costs with every role in one process, and what idling does.

Requests name 1,000 users each. Four users in five have one device and the fifth has two, all at
FCM, and a push is one call to the vendor. The clock runs from the first POST until history has the
last push. Kafka's, Redis's and PostgreSQL's own CPU is not counted; SQLite's is.
"""

import asyncio
import statistics
import time
from functools import partial

from benchmarks import peers
from benchmarks.push import Sample, peer
from benchmarks.results import publish, verdict
from benchmarks.rig import (
    arguments,
    cpu_seconds,
    ended,
    fill_devices,
    open_rig,
    peak_megabytes,
    post,
    to_user,
)

SECOND_DEVICE_EVERY = 5
WARMING_UP = 2000
"""Users whose pushes open the connections, before the clock starts."""
BARE, CLUSTER, EMBEDDED = "A bare pycurl loop", "Pabal, cluster", "Pabal, embedded"


def pushes_to(users):
    return users + users // SECOND_DEVICE_EVERY


async def api_to_history(rig, users, embedded):
    toml = f"[lanes.bulk]\nconcurrency = {peers.IN_FLIGHT}\n"
    async with rig.site(toml, embedded=embedded) as site:
        in_all = await fill_devices(site, WARMING_UP + users, SECOND_DEVICE_EVERY)
        await site.start()
        await post(site, range(WARMING_UP), to_user)
        await ended(site, pushes_to(WARMING_UP), timeout=60)
        pid, first = site.process.pid, rig.vendor.accepted()
        cpu, began = cpu_seconds(pid), time.monotonic()
        await post(site, range(WARMING_UP, WARMING_UP + users), to_user)
        await rig.taken(first + pushes_to(users), timeout=120)
        await ended(site, in_all, timeout=60)
        cpu, seconds = cpu_seconds(pid) - cpu, time.monotonic() - began
        pushes = rig.vendor.accepted() - first
        return Sample(cpu / pushes * 1e6, pushes / seconds, peak_megabytes(pid))


async def idle_share(rig, seconds):
    """Of one core, on the embedded back end with its default settings."""
    async with rig.site(embedded=True) as site:
        await site.start()
        await asyncio.sleep(2)  # For the chores that run once at the start.
        cpu, began = cpu_seconds(site.process.pid), time.monotonic()
        await asyncio.sleep(seconds)
        return (cpu_seconds(site.process.pid) - cpu) / (time.monotonic() - began)


async def measure(rig, runs, users):
    cases = {
        BARE: partial(peer, rig.vendor, "bare_pycurl", pushes_to(users)),
        CLUSTER: partial(api_to_history, rig, users, embedded=False),
        EMBEDDED: partial(api_to_history, rig, users, embedded=True),
    }
    samples = {name: [] for name in cases}
    for _ in range(runs):  # In turns, so that a noisy minute falls on all alike.
        for name, taken in samples.items():
            taken.append(await cases[name]())
    return samples


def report(samples, idle):
    rows, costs = [], {}
    for name, taken in samples.items():
        cost, rate, megabytes = map(statistics.median, zip(*taken, strict=True))
        costs[name] = cost
        rows.append(
            {
                "From the API to history": name,
                "CPU a push, µs": cost,
                "Range": f"{min(taken).microseconds:.0f}-{max(taken).microseconds:.0f}",
                "Pushes a second": rate,
                "Peak memory, MB": megabytes,
            }
        )
    publish("intake", rows)
    targets = []
    for name, what, most in ((CLUSTER, "API to history", 2.3), (EMBEDDED, "Embedded", 4)):
        times = costs[name] / costs[BARE]
        target = f"{what}, to users: at most {most}x the bare pycurl loop's CPU a push"
        targets.append(verdict(target, f"{times:.2f}x", times <= most))
    targets.append(verdict("Embedded, idle: under 3% of a core", f"{idle:.1%}", idle < 0.03))
    publish("intake-targets", targets)


def main():
    runs, users, idle_seconds = (1, 5000, 2) if arguments(__doc__).quick else (3, 50_000, 15)
    with open_rig() as rig:
        samples = asyncio.run(measure(rig, runs, users))
        report(samples, asyncio.run(idle_share(rig, idle_seconds)))


if __name__ == "__main__":
    main()
