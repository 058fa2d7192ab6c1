"""`make chaos`: seeded faults under mixed traffic, with one row of verdict for each seed."""

import argparse
import asyncio
import gc
import shutil
import sys
import time
import traceback
from collections import Counter

from tests.chaos.faults import catalogue
from tests.chaos.reports import LOGS, counts, keep_evidence, row
from tests.chaos.rig import open_rig, open_servers
from tests.chaos.schedule import plan, plan_of
from tests.chaos.strikes import run_faults
from tests.chaos.verdict import Verdict, judge
from tests.chaos.workloads import WORKLOADS

_SEED_TIMEOUT = 600
_LATER_RATE = 800
_HEADINGS = ["Seed", "Redis", "Faults", "Messages", "Repeats", "Recovery, s", "Alerts", "Took", ""]


def main():
    options, began = _options(), time.monotonic()
    gc.set_threshold(200_000, 50, 100)  # The records are large, and hold no cycles.
    faults = [fault for fault in catalogue().values() if fault.brokers <= options.brokers]
    chosen = [catalogue()[name] for name in options.fault]
    print(row(_HEADINGS), row(["---"] * len(_HEADINGS)), sep="\n", flush=True)
    verdicts = {}
    with open_servers(options.brokers) as servers:
        for seed in options.seeds:
            planned = plan_of(seed, chosen) if chosen else plan(seed, faults)
            verdicts[seed] = _run_and_report(servers, seed, planned, options)
    _print_totals(verdicts, time.monotonic() - began)
    return any(verdict.violations for verdict in verdicts.values())


def _run_and_report(servers, seed, planned, options):
    folder, began = LOGS / f"seed-{seed}-{time.strftime('%m%d-%H%M%S')}", time.monotonic()
    try:
        verdict = asyncio.run(_run(servers, seed, planned, options, folder))
    except Exception:
        verdict = Verdict(violations=[traceback.format_exc()])
    cells = [
        seed,
        ", ".join(name for name, value in planned.redis.items() if value) or "alone",
        ", ".join(fault.name for fault in planned.faults),
        f"{verdict.messages:,}",
        counts(verdict.repeats),
        ", ".join(f"{seconds:.1f}" for seconds in verdict.recoveries),
        ", ".join(verdict.alerts) or "none",
        f"{time.monotonic() - began:.0f} s",
        "FAILED" if verdict.violations else "passed",
    ]
    print(row(cells), flush=True)
    if verdict.violations:
        servers.kafka.copy_logs(folder)
        servers.abandon_topics()
        (folder / "violations.txt").write_text("\n".join(verdict.violations))
        print(*verdict.violations, f"Logs: {folder}", sep="\n", file=sys.stderr, flush=True)
    else:
        shutil.rmtree(folder)
    return verdict


async def _run(servers, seed, planned, options, folder):
    async with (
        asyncio.timeout(_SEED_TIMEOUT),
        open_rig(
            folder,
            seed,
            servers,
            redis=planned.redis,
            relayed_database=planned.relayed_database,
            workloads=WORKLOADS,
        ) as rig,
    ):
        strikes = await run_faults(rig, planned.faults, options.messages, options.rate, _LATER_RATE)
        await rig.fleet.stop_all()
        verdict = await judge(rig, strikes)
        if verdict.violations:
            await keep_evidence(rig, strikes)
        return verdict


def _print_totals(verdicts, seconds):
    every = verdicts.values()
    failed = [str(seed) for seed, verdict in verdicts.items() if verdict.violations]
    recoveries = [seconds for verdict in every for seconds in verdict.recoveries]
    print(
        f"\n{len(every) - len(failed)} of {len(every)} seeds passed in {seconds / 60:.1f} minutes."
    )
    print(f"Messages: {sum(verdict.messages for verdict in every):,}")
    print(f"Statuses: {counts(sum((verdict.statuses for verdict in every), Counter()))}")
    print(f"Repeats: {counts(sum((verdict.repeats for verdict in every), Counter()))}")
    print(f"Slowest of {len(recoveries)} recoveries: {max(recoveries, default=0):.1f} s")
    if failed:
        print(f"Failed: --seeds {','.join(failed)}")


def _seeds(text):
    spans = [part.split("-") for part in text.split(",")]
    return [seed for span in spans for seed in range(int(span[0]), int(span[-1]) + 1)]


def _options():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=__doc__)
    add = parser.add_argument
    add("--seeds", type=_seeds, default="1-20", help="such as 7, 1-20 or 3,9")
    add(
        "--fault",
        action="append",
        default=[],
        choices=sorted(catalogue()),
        metavar="NAME",
        help="in place of the seed's own; may be repeated. One of: %(choices)s",
    )
    add("--messages", type=int, default=50_500, help="the least in a seed")
    add("--rate", type=float, default=150, help="messages a second in the mix, during faults")
    add("--brokers", type=int, choices=(1, 3), default=3)
    options = parser.parse_args()
    if unfit := [name for name in options.fault if catalogue()[name].brokers > options.brokers]:
        parser.error(f"{unfit[0]} needs three brokers")
    return options


if __name__ == "__main__":
    sys.exit(main())
