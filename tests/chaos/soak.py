"""Steady traffic on an embedded process and a cluster's, whose use of the machine must be flat."""

import argparse
import asyncio
import gc
import os
import sys

from tests.chaos.reports import conclude, keep_evidence, new_folder, print_verdict, row
from tests.chaos.rig import open_rig, open_servers
from tests.chaos.usage import MIB, Leeway, growths, medians_by, sampling, usage_of
from tests.chaos.verdict import judge

TTL, RETENTION = 120, 180
"""Marks outlive their messages by five minutes, so everything is being deleted within ten."""

OF_PROCESS = {"Memory, MiB": Leeway(4, 0.03), "Descriptors": Leeway(6, 0.05), "Threads": Leeway(2)}
OF_FILES = {
    **dict.fromkeys(("log.db", "state.db"), Leeway(0.25, 0.05)),
    # A checkpoint that meets a reader leaves the file longer for good.
    **dict.fromkeys(("log.db-wal", "state.db-wal", "store.db-wal"), Leeway(4)),
}
_HISTORY = "store.db"
"""Shown and not judged: history is kept for a day at the least."""


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos.soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=30, help="the first third is warm-up")
    parser.add_argument("--rate", type=float, default=150, help="messages a second, for each")
    options, folder = parser.parse_args(), new_folder("soak")
    gc.set_threshold(200_000, 50, 100)
    os.environ["PABAL_TOPICS__RETENTION"] = str(RETENTION)
    os.environ |= {f"PABAL_LANES__{lane}__TTL": str(TTL) for lane in ("REALTIME", "BULK", "AD")}
    with open_servers(1) as servers:
        return conclude(
            folder, asyncio.run(_run(folder, servers, options.minutes * 60, options.rate))
        )


async def _run(folder, servers, seconds, rate):
    async with (
        open_rig(folder / "embedded", 1) as embedded,
        open_rig(folder / "cluster", 2, servers, processes=1) as cluster,
    ):
        rigs = {"embedded": embedded, "cluster": cluster}
        records = await asyncio.gather(*(_soak(*each, seconds, rate) for each in rigs.items()))
        violations = []
        for (name, rig), samples in zip(rigs.items(), records, strict=True):
            print(f"\n{name.capitalize()}: medians, with files in MiB\n")
            _print_table(samples, seconds / 6)
            leeways = OF_PROCESS if rig.kafka else OF_PROCESS | OF_FILES
            rises = growths(samples, leeways, since=seconds / 3)
            print(f"\nAfter warm-up: {'; '.join(rises) or 'flat'}", flush=True)
            violations += [f"{name}: {line}" for line in rises + await _broken_guarantees(rig)]
        return violations


async def _soak(name, rig, seconds, rate):
    pid, files = rig.fleet.serving[0].pid, [] if rig.kafka else [*OF_FILES, _HISTORY]

    def measure():
        sizes = {file: (rig.settings.data_dir / file).stat().st_size / MIB for file in files}
        return {"Messages": len(rig.traffic.submitted)} | usage_of(pid) | sizes

    rig.traffic.longest_ttl = TTL
    rig.http.headers["Idempotency-Key-Lifetime"] = str(TTL)
    async with rig.traffic.flowing(rate), sampling(measure) as samples:
        for _ in range(6):
            await asyncio.sleep(seconds / 6)
            at, now = samples[-1]
            shown = ", ".join(f"{measure} {value:.1f}" for measure, value in now.items())
            print(f"{name} at {at / 60:.0f} min: {shown}", file=sys.stderr, flush=True)
    return [sample for sample in samples if sample[0] < seconds]


async def _broken_guarantees(rig):
    await rig.ledger.wait_final(rig.traffic.submitted, 300)
    await rig.fleet.stop_all()
    verdict = await judge(rig)
    print_verdict(verdict)
    if verdict.violations:
        await keep_evidence(rig, [])
    return verdict.violations


def _print_table(samples, period):
    periods = medians_by(period, samples)
    print(row(["To minute", *periods[0]]), row(["---"] * (len(periods[0]) + 1)), sep="\n")
    for number, values in enumerate(periods, 1):
        print(row([f"{number * period / 60:g}", *(f"{round(v, 1):g}" for v in values.values())]))


if __name__ == "__main__":
    sys.exit(main())
