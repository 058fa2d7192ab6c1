"""Runs faults one after another, under traffic."""

import asyncio
import time
from dataclasses import dataclass

from tests.chaos.faults import Fault
from tests.chaos.waiting import PATIENCE, wait_for
from tests.chaos.workloads.base import stepping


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


async def run_faults(rig, faults, messages, rate, later_rate=None):
    """Gives the strikes, once at least `messages` were accepted and history has their ends.

    `later_rate` is for after the faults.
    """
    for workload in rig.workloads:
        await workload.prepare(len(faults))
    async with rig.traffic.flowing(rate) as traffic, stepping(rig.workloads):
        await catch_up(rig, time.time())
        strikes = []
        for fault in faults:
            for workload in rig.workloads:
                await workload.before_fault()
            strikes.append(await strike(rig, fault(rig)))
            for workload in rig.workloads:
                await workload.after_fault()
        traffic.rate = later_rate or 2 * rate
        while len(traffic.submitted) < messages and not rig.fleet.deaths():
            await asyncio.sleep(0.1)
    await asyncio.gather(*(workload.finish() for workload in rig.workloads))
    await rig.ledger.wait_final(traffic.submitted, 2 * PATIENCE)
    await _alerts_closed(rig)
    return strikes


async def strike(rig, fault):
    began, rebalances = time.time(), rig.fleet.rebalances()

    async def has_alerted():
        return set(fault.alerts) <= {subject for subject, at, _ in await rig.alerts() if at > began}

    try:
        await fault.begin()
        await asyncio.sleep(fault.lasts)
        await wait_for(has_alerted)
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

    await wait_for(is_accepting, since - time.time() + PATIENCE)
    await rig.ledger.wait_sent(list(rig.traffic.submitted), PATIENCE)


async def _alerts_closed(rig):
    async def are_closed():
        return all(closed_at for *_, closed_at in await rig.alerts())

    await wait_for(are_closed)


async def _groups_settled(rig):
    """So that the next fault is not blamed for a rebalance."""

    async def is_quiet():
        before = rig.fleet.rebalances()
        await asyncio.sleep(3)
        return rig.fleet.rebalances() == before

    await wait_for(is_quiet)
