"""What a push to a user costs each part, with each role in a process of its own.

Requests are batches of 1,000, and each user has one device. Kafka keeps one copy.
"""

import asyncio
import statistics
from contextlib import AsyncExitStack

import psycopg
import redis

from benchmarks import results
from benchmarks.rig import cpu_seconds, ended, fill_devices, post, progress, to_user

ROLES = "api", "resolve", "send", "history"
PUSHES, QUICK_PUSHES, RUNS = 25_000, 3000, 3
RATE = 100_000
_SIZES = "SELECT pg_database_size(current_database()), pg_current_wal_lsn() - '0/0'"


def stored_bytes(rig, settings):
    """Redis's are its memory. Those of PostgreSQL's write-ahead log are written but not kept."""
    segments = rig.kafka.folder.glob(f"data/{settings.topics.prefix}.*/*.log")
    with (
        psycopg.connect(settings.database.url) as connection,
        redis.from_url(rig.redis.url) as marks,
    ):
        tables, ahead = connection.execute(_SIZES).fetchone()
        memory = marks.info("memory")
    return {
        "Kafka": sum(segment.stat().st_size for segment in segments),
        "Redis": memory["used_memory"] - memory["mem_clients_normal"],
        "PostgreSQL": tables,
        "PostgreSQL's write-ahead log": int(ahead),
    }


async def run(rig, quick):
    async def send(some):
        nonlocal sent
        sent, last = sent + some, rig.vendor.accepted() + some
        before = [cpu_seconds(pid) for pid in pids.values()]
        await post(api, range(some), to_user)
        await rig.taken(last)
        await ended(sites["history"], sent)
        spent = zip(pids.values(), before, strict=True)
        return progress([(cpu_seconds(pid) - start) / some * 1e6 for pid, start in spent])

    (count, runs), sent = (QUICK_PUSHES, 1) if quick else (PUSHES, RUNS), 0
    async with rig.site() as api, AsyncExitStack() as stack:
        await fill_devices(api, count)
        others = [await stack.enter_async_context(api.another()) for _ in ROLES[1:]]
        sites = dict(zip(ROLES, [api, *others], strict=True))
        await asyncio.gather(
            *(site.start("--roles", role, "--lanes", "bulk") for role, site in sites.items())
        )
        pids = {f"Pabal's `{role}`": site.process.pid for role, site in sites.items()}
        pids |= {"Kafka": rig.kafka.pid, "Redis": rig.redis.pid, "PostgreSQL": rig.postgres.pid}
        await send(count // 5)
        stored = stored_bytes(rig, api.settings)
        taken = [await send(count) for _ in range(runs)]
        grown = {
            part: (size - stored[part]) / (count * runs)
            for part, size in stored_bytes(rig, api.settings).items()
        }
    cpu = dict(zip(pids, map(statistics.median, zip(*taken, strict=True)), strict=True))
    results.publish(
        "story-parts", [_row(part, cpu.get(part), grown.get(part)) for part in cpu | grown]
    )


def _row(part, microseconds, size):
    row = {"Part": part}
    if microseconds is not None:
        row |= {
            "CPU a push, µs": microseconds,
            f"Cores at {RATE:,} a second": microseconds * RATE / 1e6,
        }
    if size is not None:
        row |= {"Bytes a push": size, "MB a second at that rate": size * RATE / 1e6}
    return row
