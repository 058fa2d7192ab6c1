"""What a server spends, as Linux counts it."""

import os
import re
from contextlib import contextmanager
from pathlib import Path

MIB = 1 << 20
MOST_GROWTH = 120 * MIB
MOST_CPU_SECONDS = 3
"""Not time on the clock, which a busy machine stretches without end."""


def peak_memory(site):
    status = Path(f"/proc/{site.process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024


def cpu_seconds(site):
    """With its children that have ended, as a check has by the time its file is `invalid`."""
    fields = Path(f"/proc/{site.process.pid}/stat").read_text().rpartition(")")[2].split()
    return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")


@contextmanager
def watched(site, at_rest, seconds=MOST_CPU_SECONDS):
    before = cpu_seconds(site)
    yield site
    spent, growth = cpu_seconds(site) - before, peak_memory(site) - at_rest
    assert spent < seconds, f"the server took {spent:.1f} s of CPU"
    assert growth < MOST_GROWTH, f"the server grew by {growth // MIB} MiB"
