"""Traffic at a steady pace, and how long each push of it takes to reach the vendor."""

import asyncio
import itertools
import time
from contextlib import suppress

from benchmarks import peers
from benchmarks.rig import percentile, slowly_until


def timed_token(name, n, hangs=False):
    """As long as any other."""
    return f"timed-{'hang-' * hangs}{name}-{n}:".ljust(len(peers.fcm_token(0)), "x")


async def pace(act, interval, going_on):
    """Starts `act(tick, due)` on time, however long earlier ones take, and waits for them all."""
    began = time.time()
    async with asyncio.TaskGroup() as acts:
        for tick in itertools.takewhile(going_on, itertools.count()):
            due = began + tick * interval
            await asyncio.sleep(due - time.time())
            acts.create_task(act(tick, due))


class Arrivals:
    def __init__(self, vendor):
        self._vendor = vendor
        self._times = {}

    async def wait_for(self, tokens, timeout):
        """Gives up without an error: `waits` tells of those that are missing."""
        with suppress(TimeoutError):
            await slowly_until(lambda: self.times().keys() >= set(tokens), timeout, pause=0.25)

    def times(self):
        self._times |= self._vendor.arrivals()
        return self._times

    def waits(self, since):
        """p50 and p99 in ms from each token's time in `since`, and how many have not arrived.

        Those count as arriving now, so that the figures are then lower bounds.
        """
        now, times = time.time(), self.times()
        waits = [(times.get(token, now) - began) * 1000 for token, began in since.items()]
        return percentile(waits, 50), percentile(waits, 99), len(since.keys() - times.keys())
