"""Times every feature on one platform: all roles in one process, on Kafka, Redis and PostgreSQL.

    python -m benchmarks.width [--quick] [--only PART ...]

Messages are followed until history has them as final. Pushes are answered after 100 ms, and texts
and email at once. CPU is by process, with its children and with what it spends when idle.
"""

import asyncio
import statistics
import tempfile
import time

from benchmarks import results
from benchmarks.rig import arguments, cpu_seconds, open_rig, progress
from benchmarks.width import calls, commands, digests, email, inbox, templates, webpush, work
from benchmarks.width.platform import open_platform
from tests.support.simulators import simulator_process

SETTINGS = '[ads]\nsender_name = "가게"\n'
RUNS, CALLS = 3, 9
QUICK_SHARE = 10
CASES = work.CASES | {
    "templates": templates.CASES,
    "email": email.CASES,
    "digests": digests.CASES,
    "inbox": inbox.CASES,
    "webpush": webpush.CASES,
}


async def timed(platform, act):
    """Seconds in all, and the CPU seconds of Pabal, of PostgreSQL and of the caller's calls."""
    pids = platform.site.process.pid, platform.rig.postgres.pid
    before = time.monotonic(), *map(cpu_seconds, pids), time.process_time()
    await act()
    calling = time.process_time()
    await platform.settle()
    after = time.monotonic(), *map(cpu_seconds, pids), calling
    return [end - start for start, end in zip(before, after, strict=True)]


async def medians(platform, runs, prepare):
    taken = [await timed(platform, await prepare()) for _ in range(runs)]
    return map(statistics.median, zip(*taken, strict=True))


async def work_row(platform, case, quick):
    runs, large = (1, case.large // QUICK_SHARE) if quick else (RUNS, case.large)
    await timed(platform, await case.prepare(platform, case.small))
    alone, *_ = await medians(platform, runs, lambda: case.prepare(platform, case.small))
    seconds, *cpu = await medians(platform, runs, lambda: case.prepare(platform, large))
    pabal, postgres, caller = (each / large * 1e6 for each in cpu)
    return {
        "Work": case.name,
        "Small": case.small,
        "ms in all": alone * 1000,
        "Large": large,
        "A second": large / seconds,
        "Pabal, µs each": pabal,
        "PostgreSQL, µs each": postgres,
        "Caller, µs each": caller if case.through_client else "",
    }


async def milliseconds(call, times):
    taken = []
    for _ in range(1 + times):  # The first warms up.
        began = time.monotonic()
        await call()
        taken.append((time.monotonic() - began) * 1000)
    return statistics.median(taken[1:])


async def time_calls(platform, times):
    heading = f"ms, after {platform.sent:,} messages"
    return [
        {"Call": name, heading: await milliseconds(call, times)}
        for name, call in calls.every_call(platform).items()
    ]


async def measure(rig, simulators, options):
    runs, times = (1, 3) if options.quick else (RUNS, CALLS)
    async with (
        rig.site(SETTINGS, simulators=simulators) as site,
        open_platform(rig, site, simulators) as platform,
    ):
        early = await time_calls(platform, times) if "calls" in options.only else []
        cases = [case for part, some in CASES.items() if part in options.only for case in some]
        if cases:
            rows = [progress(await work_row(platform, case, options.quick)) for case in cases]
            results.publish("width", rows)
        if early:
            late = await time_calls(platform, times)
            results.publish("width-calls", [a | b for a, b in zip(early, late, strict=True)])
        if "commands" in options.only:
            results.publish("width-commands", commands.time_all(platform, runs))


def main():
    options = arguments(__doc__, *CASES, "calls", "commands")
    with (
        open_rig() as rig,
        tempfile.TemporaryDirectory() as folder,
        simulator_process(folder) as simulators,
    ):
        asyncio.run(measure(rig, simulators, options))


if __name__ == "__main__":
    main()
