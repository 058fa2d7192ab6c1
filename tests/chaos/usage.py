"""What a process uses over time, on Linux, and whether that is flat."""

import asyncio
import re
import time
from contextlib import asynccontextmanager
from pathlib import Path
from statistics import median
from typing import NamedTuple

MIB = 1 << 20
_INTERVAL = 2


class Leeway(NamedTuple):
    """How far a measure may rise and still be flat: the larger of these."""

    amount: float
    share: float = 0.0


def rise(values, leeway):
    """(before, after) if the last quarter stands above the first by more than the leeway.

    Medians are compared, so that a burst or a sawtooth is no leak.
    """
    quarter = len(values) // 4
    if not quarter:
        raise ValueError("too few samples to judge")
    before, after = median(values[:quarter]), median(values[-quarter:])
    return (before, after) if after - before > max(leeway.amount, leeway.share * before) else None


def growths(samples, leeways, since):
    """A line for each measure that is not flat. A sample is (seconds, values by name)."""
    settled = [values for at, values in samples if at >= since]
    rises = {name: rise([each[name] for each in settled], leeways[name]) for name in leeways}
    return [f"{name} rose from {r[0]:,.1f} to {r[1]:,.1f}" for name, r in rises.items() if r]


def usage_of(pid):
    status = Path(f"/proc/{pid}/status").read_text()
    return {
        # Without pages of files, which the kernel may drop and so hide a leak.
        "Memory, MiB": int(re.search(r"RssAnon:\s*(\d+)", status)[1]) / 1024,
        "Descriptors": len(list(Path(f"/proc/{pid}/fd").iterdir())),
        "Threads": int(re.search(r"Threads:\s*(\d+)", status)[1]),
    }


@asynccontextmanager
async def sampling(measure):
    """A list that fills with (seconds since entering, `measure()`)."""
    samples, began = [], time.monotonic()

    async def sample():
        while True:
            samples.append((time.monotonic() - began, measure()))
            await asyncio.sleep(_INTERVAL)

    async with asyncio.TaskGroup() as tasks:
        task = tasks.create_task(sample())
        yield samples
        task.cancel()


def medians_by(period, samples):
    """Each period's median of each measure."""
    periods = {}
    for at, values in samples:
        periods.setdefault(at // period, []).append(values)
    return [{name: median(v[name] for v in some) for name in some[0]} for some in periods.values()]
