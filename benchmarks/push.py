"""What a push costs: Pabal beside its peers, against one vendor, in one run.

Pushes are counted at the vendor and CPU is the sending process's own, both over the middle of a
run, so that starting and stopping are left out. Linux only, since it reads /proc.
"""

import asyncio
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

from benchmarks import peers
from benchmarks.vendor import Vendor
from tests.support.services import kafka_server, postgres_server, redis_server
from tests.support.site import Site, cluster_toml
from tests.support.waiting import until

RUNS = 3
PUSHES = 60_000


class Sample(NamedTuple):
    microseconds: float
    per_second: float
    megabytes: float


async def sample(vendor, pid, first, count, done=0.9):
    """Watches a process whose `count` pushes follow the vendor's `first`."""

    async def at(share):
        while (accepted := await asyncio.to_thread(vendor.accepted)) < first + count * share:
            await asyncio.sleep(0.05)
        return accepted, _cpu(pid), time.time()

    async with asyncio.timeout(300):
        begin, end = await at(0.25), await at(done)
    pushes, cpu, seconds = (after - before for before, after in zip(begin, end, strict=True))
    peak = Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]
    return Sample(cpu / pushes * 1e6, pushes / seconds, int(peak) / 1024)


async def peer(vendor, name, count):
    first = vendor.accepted()
    arguments = [name, json.dumps(vendor.providers()), str(2 * count)]
    with subprocess.Popen([sys.executable, "-m", "benchmarks.peers", *arguments]) as process:
        try:
            return await sample(vendor, process.pid, first, count)
        finally:
            process.kill()


@asynccontextmanager
async def pabal(vendor, services):
    with ExitStack() as stack:
        toml = f"[lanes.bulk]\nconcurrency = {peers.IN_FLIGHT}\n"
        if services:
            database = stack.enter_context(services.postgres.database())
            toml += cluster_toml(services.kafka.address, services.redis.url, database)
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        tables = vendor.providers()
        simulators = SimpleNamespace(providers=lambda *_: tables)
        site = Site(folder, simulators, toml, {name: {} for name in tables})
        site.http.headers.update(await site.create_key("bench", "admin"))
        try:
            yield site
        finally:
            await site.http.aclose()
            await site.stop()


async def post(site, recipient):
    push = {"channel": "push", "lane": "bulk", "title": peers.TITLE, "body": peers.BODY}
    for start in range(0, PUSHES, 1000):
        to = [recipient(n) for n in range(start, start + 1000)]
        await site.send(push | {"to": to, "data": peers.DATA, "ttl": peers.TTL})


async def send_stage(vendor, services, recipient):
    """One process with the send role alone, working off a backlog on one partition."""
    async with pabal(vendor, services) as site:
        await site.start("--roles", "api")
        await post(site, recipient)
        await site.stop()
        first = vendor.accepted()
        await site.start("--roles", "send", "--lanes", "bulk")
        return await sample(vendor, site.process.pid, first, PUSHES)


async def whole_platform(vendor, services):
    """From the first POST until history has the last push, with every role in one process."""
    async with pabal(vendor, services) as site:
        await site.start()
        await site.fate({"channel": "push", "to": [to_fcm(0)], "body": "Warming up"})
        pid, first = site.process.pid, vendor.accepted()
        before, began = _cpu(pid), time.time()
        await post(site, to_fcm)
        peak = (await sample(vendor, pid, first, PUSHES, done=1)).megabytes
        await until(lambda: _history_is_level(site), timeout=120)
        return Sample((_cpu(pid) - before) / PUSHES * 1e6, PUSHES / (time.time() - began), peak)


async def _history_is_level(site):
    group = f"{site.settings.topics.prefix}.history"
    return await site.metric("pabal_consumer_lag", group=group) == 0


def _cpu(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def to_fcm(n):
    return {"fcm": peers.fcm_token(n)}


def to_apns(n):
    return {"apns": peers.apns_token(n)}


async def measure(vendor, services):
    cases = {
        "firebase-admin send_each_async": lambda: peer(vendor, "firebase_admin", 5_000),
        "aioapns": lambda: peer(vendor, "aioapns", 15_000),
        "bare pycurl loop, FCM": lambda: peer(vendor, "bare_pycurl", PUSHES),
        "Pabal send stage, FCM": lambda: send_stage(vendor, services, to_fcm),
        "Pabal send stage, APNs": lambda: send_stage(vendor, services, to_apns),
        "Pabal API to history, cluster": lambda: whole_platform(vendor, services),
        "Pabal API to history, embedded": lambda: whole_platform(vendor, None),
    }
    samples = {name: [] for name in cases if len(sys.argv) < 2 or sys.argv[1] in name}
    for _ in range(RUNS):  # In turns, so that a noisy minute falls on all alike.
        for name, taken in samples.items():
            taken.append(await cases[name]())
            await asyncio.sleep(0.5)
    return samples


def main():
    with (
        kafka_server() as kafka,
        redis_server(settings={"appendonly": "no"}) as redis,
        postgres_server({"fsync": "on"}) as postgres,
        tempfile.TemporaryDirectory() as folder,
        Vendor(Path(folder)) as vendor,
    ):
        services = SimpleNamespace(kafka=kafka, redis=redis, postgres=postgres)
        samples = asyncio.run(measure(vendor, services))
    print(f"{f'Median of {RUNS}':32}{'CPU a push':>12}{'range':>14}{'pushes/s':>10}{'peak MB':>9}")
    for name, taken in samples.items():
        costs, rates, sizes = (sorted(column) for column in zip(*taken, strict=True))
        cost, rate, size = map(statistics.median, (costs, rates, sizes))
        spread = f"{costs[0]:.0f}-{costs[-1]:.0f}"
        print(f"{name:32}{cost:9,.0f} µs{spread:>14}{rate:10,.0f}{size:9.0f}")


if __name__ == "__main__":
    main()
