"""One command of each family, from the start of its process to the end, beside Python's own."""

import os
import resource
import statistics
import subprocess
import sys
import time

from benchmarks import campaign

_PROGRAMS = "pass", "import pabal.client", "import pabal.consumer"


def time_all(platform, runs):
    site = platform.site
    file = campaign.write_csv(site.folder / "list.csv", 10)
    commands = {
        "--help": [],
        "send": ["--user", "user-0", "--body", "Hello"],
        "status": [platform.message_id],
        "routes": [],
        "holds list": [],
        "dead-letters list": [],
        "campaign send --dry-run": [file, "--channel", "push", "--lane", "bulk", "--body", "Hello"],
        "keys list": [],
        "offsets": [f"{site.settings.topics.prefix}.send.bulk"],
        "plan": ["--rate", "1000"],
        "migrate": [],
    }
    lines = {f"python -c '{code}'": ["-c", code] for code in _PROGRAMS} | {
        f"pabal {name}": ["-m", "pabal", *name.split(), *more] for name, more in commands.items()
    }
    environment = os.environ | {"PABAL_URL": site.url, "PABAL_KEY": platform.key}
    rows = []
    for name, line in lines.items():
        taken = [_run(line, site.folder, environment) for _ in range(runs)]
        seconds, cpu = map(statistics.median, zip(*taken, strict=True))
        rows.append({"Command": f"`{name}`", "ms": seconds * 1000, "CPU, ms": cpu * 1000})
    return rows


def _run(line, folder, environment):
    began, before = time.monotonic(), _cpu_of_children()
    done = subprocess.run(
        [sys.executable, *line], cwd=folder, env=environment, capture_output=True, timeout=60
    )
    assert done.returncode == 0, done
    return time.monotonic() - began, _cpu_of_children() - before


def _cpu_of_children():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
