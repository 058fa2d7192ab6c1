"""The most that the send stage carries: on one partition, and with a second process."""

import asyncio
import statistics
import time
from contextlib import AsyncExitStack
from itertools import pairwise

from benchmarks import peers, results
from benchmarks.rig import cpu_seconds, post, progress

PUSHES, QUICK_PUSHES = 80_000, 16_000
READ_AT = 0.3, 0.5, 0.7, 0.9
"""Shares of the backlog. The figures are the medians of the stretches between them."""


async def carried(rig, processes, count):
    async def reading(share):
        await rig.taken(first + count * share)
        senders = sorted(cpu_seconds(site.process.pid) for site in sites)
        others = map(cpu_seconds, (rig.vendor.pid, rig.kafka.pid, rig.redis.pid))
        return time.monotonic(), rig.vendor.accepted(), senders[0], sum(senders), *others

    toml = f"[lanes.bulk]\nconcurrency = {peers.IN_FLIGHT}\n"
    async with rig.site(toml, partitions=processes) as api, AsyncExitStack() as stack:
        await api.start("--roles", "api")
        await post(api, range(count))
        await api.stop()
        first = rig.vendor.accepted()
        sites = [await stack.enter_async_context(api.another()) for _ in range(processes)]
        await asyncio.gather(*(site.start("--roles", "send", "--lanes", "bulk") for site in sites))
        readings = [await reading(share) for share in READ_AT]
    stretches = [
        [(end - start) / (after[0] - before[0]) for start, end in zip(before, after, strict=True)]
        for before, after in pairwise(readings)
    ]
    _, rate, idlest, senders, vendor, *services = map(
        statistics.median, zip(*stretches, strict=True)
    )
    return {
        "Send processes, and partitions": processes,
        "Pushes a second": rate,
        "CPU a push, µs": senders / rate * 1e6,
        "Cores: senders": senders,
        "The least busy sender": idlest,
        "The vendor": vendor,
        "Kafka and Redis": sum(services),
    }


async def run(rig, quick):
    count = QUICK_PUSHES if quick else PUSHES
    results.publish("story-ceiling", [progress(await carried(rig, n, count)) for n in (1, 2)])
