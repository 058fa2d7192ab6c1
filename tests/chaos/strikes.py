"""Runs faults one after another, under traffic."""

import asyncio
import time
from dataclasses import dataclass

from tests.chaos.faults import Fault

_PATIENCE = 60
"""For what should happen. Waiting only paces the run: the verdict judges what was too slow."""


@dataclass
class Strike:
    fault: Fault
    began: float
    clearing: float
    cleared: float
    ended: float
    """When Pabal had caught up and its alerts had closed, or the runner gave up on that."""
    rebalances: int

    @property
    def recovery_began(self):
        return _free_to_send(self.fault, self.cleared)


def _free_to_send(fault, cleared):
    return cleared + fault.demanded_wait + fault.backlog_lasts


async def run_faults(rig, faults, messages, rate):
    """Gives the strikes, once at least `messages` were accepted and history has their ends."""
    async with rig.traffic.flowing(rate) as traffic:
        await catch_up(rig, time.time())
        strikes = [await strike(rig, fault(rig)) for fault in faults]
        traffic.rate *= 2
        while len(traffic.submitted) < messages and not rig.fleet.deaths():
            await asyncio.sleep(0.1)
    await rig.ledger.wait_final(traffic.submitted, 2 * _PATIENCE)
    await _alerts_closed(rig)
    return strikes


async def strike(rig, fault):
    began, rebalances = time.time(), rig.fleet.rebalances()

    async def has_alerted():
        return set(fault.alerts) <= {subject for subject, at, _ in await rig.alerts() if at > began}

    try:
        await fault.begin()
        await asyncio.sleep(fault.lasts)
        await _wait_for(has_alerted)
    finally:
        clearing = time.time()
        await fault.clear()
    cleared = time.time()
    await catch_up(rig, _free_to_send(fault, cleared))
    await _alerts_closed(rig)
    await fault.check()
    if fault.rebalances:
        await _groups_settled(rig)
    return Strike(fault, began, clearing, cleared, time.time(), rig.fleet.rebalances() - rebalances)


async def catch_up(rig, since):
    """Waits until every caller has been accepted since then, and all up to that has been sent."""

    async def is_accepting():
        return rig.traffic.all_accepted_since(since)

    await _wait_for(is_accepting, since - time.time() + _PATIENCE)
    await rig.ledger.wait_sent(list(rig.traffic.submitted), _PATIENCE)


async def _alerts_closed(rig):
    async def are_closed():
        return all(closed_at for *_, closed_at in await rig.alerts())

    await _wait_for(are_closed)


async def _groups_settled(rig):
    """So that the next fault is not blamed for a rebalance."""

    async def is_quiet():
        before = rig.fleet.rebalances()
        await asyncio.sleep(3)
        return rig.fleet.rebalances() == before

    await _wait_for(is_quiet)


async def _wait_for(condition, timeout=_PATIENCE):
    deadline = time.monotonic() + timeout
    while not await condition() and time.monotonic() < deadline:
        await asyncio.sleep(0.25)
