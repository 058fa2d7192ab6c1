"""What a push costs from the API to history, with every role in one process, in bare pycurl loops.

CPU is the server's own, from the first request until history has every final status. Storage is
the growth of Kafka's segments and of PostgreSQL's tables and indexes.
"""

import argparse
import asyncio
import statistics
import time
from typing import NamedTuple

from benchmarks import peers, push, results, rig, sizing
from pabal.consent.rules import ConsentLevel
from pabal.consent.tables import consents, subject_of
from pabal.domain.messages import DEFAULT_APP

WARM_UP = 2000
TOKENS = {"fcm": peers.fcm_token, "apns": peers.apns_token}
BACK_ENDS = "embedded", "cluster"


class Work(NamedTuple):
    title: str
    most_loops: float
    to_users: bool = False
    lane: str = "bulk"
    has_own_texts: bool = False


WORK = {
    "tokens": Work("One text to many tokens", 0.9),
    "users": Work("One text to many users", 1.2, to_users=True),
    "ad": Work("The same as an ad", 1.5, to_users=True, lane="ad"),
    "own": Work("Each message its own text", 1.7, has_own_texts=True),
}


class Cost(NamedTuple):
    """For each push, apart from the peak of memory."""

    microseconds: float
    megabytes: float
    kafka_bytes: float | None = None
    database_bytes: float | None = None


def requests_for(work, kind, numbers):
    to = [rig.to_user(n) if work.to_users else {kind: TOKENS[kind](n)} for n in numbers]
    if not work.has_own_texts:
        return [rig.pushes(to, work.lane)]
    return [
        rig.pushes([recipient], body=peers.own_text(n), data={"order": str(n)})
        for n, recipient in zip(numbers, to, strict=True)
    ]


async def send(site, work, kind, numbers):
    for start in range(0, len(numbers), rig.BATCH):
        await site.send(*requests_for(work, kind, numbers[start : start + rig.BATCH]))
    await rig.ended(site, numbers.stop, timeout=900)


async def cost_of(bench, work, kind, back_end, count):
    toml = f'[ads]\ntime_zone = "{push.where_it_is_noon()}"\n'
    toml += f"[lanes.{work.lane}]\nconcurrency = {peers.IN_FLIGHT}\n"
    everyone = range(WARM_UP + count)
    async with bench.site(toml, embedded=back_end == "embedded") as site:
        if work.to_users:
            pairs = ((rig.to_user(n)["user"], TOKENS[kind](n)) for n in everyone)
            await rig.fill_tokens(site, pairs, kind)
        if work.lane == "ad":
            await rig.fill(site, consents, map(_consent, everyone))
        await site.start()
        accepted = bench.vendor.accepted()
        await send(site, work, kind, everyone[:WARM_UP])
        stored, cpu = _stored(bench, site), rig.cpu_seconds(site.process.pid)
        await send(site, work, kind, everyone[WARM_UP:])
        cpu = rig.cpu_seconds(site.process.pid) - cpu
        if (sent := bench.vendor.accepted() - accepted) != len(everyone):
            raise AssertionError(f"the vendor accepted {sent:,} of {len(everyone):,} pushes")
        grown = [(b - a) / count for a, b in zip(stored, _stored(bench, site), strict=True)]
        return Cost(cpu / count * 1e6, rig.peak_megabytes(site.process.pid), *grown)


def _consent(n):
    subject = subject_of(DEFAULT_APP, "push", rig.to_user(n)["user"], is_user=True)
    return subject, int(ConsentLevel.BY_DAY), time.time(), "benchmark"


def _stored(bench, site):
    if not site.settings.database:
        return ()
    return sizing.kafka_bytes(site, bench.kafka), sizing.database_bytes(site)


async def measure(bench, options):
    """The loop runs before each kind of work, so that a noisy minute falls on both alike."""
    loops, rows = [], []
    for name in options.only:
        loops.append((await push.peer(bench.vendor, "bare_pycurl", 20_000)).microseconds)
        await asyncio.sleep(0.5)  # Its last requests are still arriving.
        for kind in options.kinds:
            for back_end in options.back_ends:
                cost = await cost_of(bench, WORK[name], kind, back_end, options.pushes)
                rows.append(rig.progress((name, kind, back_end, cost)))
    return statistics.median(loops), loops, rows


def _row(loop, name, kind, back_end, cost):
    row = {
        "Work": WORK[name].title,
        "Vendor": kind,
        "Back end": back_end,
        "CPU a push, µs": cost.microseconds,
        "Loops": cost.microseconds / loop,
        "Peak memory, MB": round(cost.megabytes),
    }
    if cost.kafka_bytes is not None:
        row |= {"Kafka, B": round(cost.kafka_bytes), "PostgreSQL, B": round(cost.database_bytes)}
    return row


def _targets(loop, costs):
    for name in dict.fromkeys(name for name, *_ in costs):
        loops = [cost.microseconds / loop for each, *_, cost in costs if each == name]
        title, most = WORK[name].title, WORK[name].most_loops
        measured = f"{min(loops):.2f} to {max(loops):.2f}"
        yield results.verdict(f"{title}: {most} loops", measured, max(loops) <= most)
    for name, kind, back_end, cost in costs:
        if (name, kind, back_end) == ("users", "fcm", "cluster"):
            for store, used, most in (
                ("Kafka", cost.kafka_bytes, 250),
                ("PostgreSQL", cost.database_bytes, 100),
            ):
                yield results.verdict(f"{store}: {most} B a push", f"{used:.0f}", used <= most)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a fifth of the pushes")
    parser.add_argument("--only", nargs="+", choices=WORK, default=list(WORK))
    parser.add_argument("--kinds", nargs="+", choices=TOKENS, default=list(TOKENS))
    parser.add_argument("--back-ends", nargs="+", choices=BACK_ENDS, default=BACK_ENDS)
    parser.add_argument("--pushes", type=int, default=50_000)
    options = parser.parse_args()
    options.pushes //= 5 if options.quick else 1
    with rig.open_rig() as bench:
        loop, loops, costs = asyncio.run(measure(bench, options))
    print(f"The bare pycurl loop: {loop:.0f} µs ({min(loops):.0f} to {max(loops):.0f})")
    results.publish("delivery", [_row(loop, *each) for each in costs])
    results.publish("delivery-targets", list(_targets(loop, costs)))


if __name__ == "__main__":
    main()
