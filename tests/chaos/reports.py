"""What a run prints, and what it leaves behind when it fails."""

import shutil
import time
from pathlib import Path

from msgspec import json

LOGS = Path(__file__).parents[2] / ".cache" / "chaos"


def new_folder(name):
    folder = LOGS / f"{name}-{time.strftime('%m%d-%H%M%S')}"
    folder.mkdir(parents=True)
    return folder


async def keep_evidence(rig, strikes):
    records = {
        "strikes": [(s.fault.name, s.began, s.cleared, s.ended) for s in strikes] + [rig.excuses],
        "alerts": rig.simulators.alerts(),
        "submitted": [(m, rig.ledger.status_of(m.id)) for m in rig.traffic.submitted],
        "received": rig.simulators.received(),
    }
    for name, lines in records.items():
        (rig.folder / f"{name}.jsonl").write_bytes(json.Encoder().encode_lines(lines))


def print_verdict(verdict):
    print(f"Messages: {verdict.messages:,}")
    print(f"Statuses: {counts(verdict.statuses)}")
    print(f"Repeats: {counts(verdict.repeats)}")
    print(f"Recoveries, s: {', '.join(f'{each:.1f}' for each in verdict.recoveries) or 'none'}")
    print(f"Alerts: {', '.join(verdict.alerts) or 'none'}")


def conclude(folder, violations):
    """The exit status. The folder goes, unless there is something to look into."""
    if violations:
        print(*violations, f"FAILED. Logs: {folder}", sep="\n")
    else:
        shutil.rmtree(folder)
        print("Passed.")
    return int(bool(violations))


def counts(counter):
    return ", ".join(f"{count:,} {name}" for name, count in counter.most_common()) or "none"


def row(cells):
    return f"| {' | '.join(map(str, cells))} |"
