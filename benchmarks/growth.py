"""Ten times the backlog, and ten times the devices: the time a message, and peak memory.

    python -m benchmarks.growth [--quick] [--only backlog full_buffer devices]

The smaller backlog does not fill the consumer's buffer, so `full_buffer` compares two that do.
The two sizes run in turns and do the same amount of work. Each figure is a median.
`benchmarks.history` does the same for history.
"""

import asyncio
import random
import statistics
import time
from contextlib import AsyncExitStack, asynccontextmanager

from benchmarks import results
from benchmarks.rig import (
    arguments,
    cpu_seconds,
    ended,
    fill_devices,
    open_rig,
    peak_megabytes,
    post,
    progress,
    to_user,
)

SMALL, QUICK_SMALL, RUNS = 40_000, 4000, 3
WITHIN = 1.2
FIGURES = "µs a message", "Pabal's CPU, µs", "PostgreSQL's CPU, µs", "Peak MB"
JUDGED = FIGURES[0], FIGURES[1], FIGURES[3]


async def cost(rig, site, work):
    def reading():
        cpu = map(cpu_seconds, (site.process.pid, rig.postgres.pid))
        return rig.vendor.accepted(), time.monotonic(), *cpu

    before = reading()
    await work
    pushes, *spent = (end - start for start, end in zip(before, reading(), strict=True))
    return *(seconds / pushes * 1e6 for seconds in spent), peak_megabytes(site.process.pid)


@asynccontextmanager
async def backlog(rig, size, small):
    """A new send process works off the head of a backlog, which is then topped up again."""

    async def run():
        nonlocal posted, sent
        await post(api, range(posted, sent + size))
        posted, first = sent + size, rig.vendor.accepted()
        await sender.start("--roles", "send", "--lanes", "bulk")
        await rig.taken(first + small // 8)
        figures = await cost(rig, sender, rig.taken(rig.vendor.accepted() + small // 3))
        await sender.stop()
        sent += rig.vendor.accepted() - first
        return figures

    posted = sent = 0
    async with rig.site() as api, api.another() as sender:
        await api.start("--roles", "api")
        yield run


@asynccontextmanager
async def devices(rig, size, small):
    """Every role in one process, from the API to history, for users drawn from them all."""

    async def send(count):
        nonlocal sent
        sent, last = sent + count, rig.vendor.accepted() + count
        await post(site, chance.sample(range(size), count), to_user)
        await rig.taken(last)
        await ended(site, sent)

    chance, sent = random.Random(1), 0
    async with rig.site() as site:
        await fill_devices(site, size)
        await site.start()
        await send(small // 20)
        yield lambda: cost(rig, site, send(small // 4))


CASES = {"backlog": (backlog, 1), "full_buffer": (backlog, 10), "devices": (devices, 1)}
"""What grows, and the smaller of its two sizes as a multiple of `SMALL`."""


async def compare(rig, name, small, runs):
    case, multiple = CASES[name]
    async with AsyncExitStack() as stack:
        sizes = multiple * small, 10 * multiple * small
        both = [await stack.enter_async_context(case(rig, size, small)) for size in sizes]
        turns = [[progress(await run()) for run in both] for _ in range(runs)]
    return [
        {"What grows": name, "Size": size}
        | dict(zip(FIGURES, map(statistics.median, zip(*taken, strict=True)), strict=True))
        for size, taken in zip(sizes, zip(*turns, strict=True), strict=True)
    ]


def verdicts(small, large):
    for figure in JUDGED:
        target = f"Ten times the {small['What grows']}: {figure}, within {WITHIN - 1:.0%}"
        ratio = large[figure] / small[figure]
        yield results.verdict(target, f"{ratio - 1:+.0%}", ratio <= WITHIN)


def main():
    options = arguments(__doc__, *CASES)
    scale = (QUICK_SMALL, 1) if options.quick else (SMALL, RUNS)
    with open_rig() as rig:
        pairs = [asyncio.run(compare(rig, name, *scale)) for name in options.only]
    results.publish("growth", [row for pair in pairs for row in pair])
    results.publish("growth-targets", [row for pair in pairs for row in verdicts(*pair)])


if __name__ == "__main__":
    main()
