"""The short form of `make chaos`. Its bounds of time are wide, since the machine may be busy."""

import pytest

from tests.chaos.faults import catalogue
from tests.chaos.faults.kafka import LeaderKilled
from tests.chaos.faults.processes import Kill
from tests.chaos.rig import open_rig, open_servers
from tests.chaos.schedule import ROUND, plan
from tests.chaos.strikes import run_faults
from tests.chaos.verdict import Bounds, judge
from tests.chaos.workloads import ChangingOwners, Limits

ON_ANY_MACHINE = Bounds(recovery=300, bystander=300, travel=30, settle=60, is_crowded=True)


@pytest.mark.timeout(600)
async def test_the_guarantees_outlast_the_death_of_a_process_and_of_a_leader(tmp_path):
    with open_servers(brokers=3) as servers:
        async with open_rig(tmp_path, 1, servers, workloads=[ChangingOwners, Limits]) as rig:
            strikes = await run_faults(rig, [Kill, LeaderKilled], messages=3000, rate=150)
            verdict = await judge(rig, strikes, ON_ANY_MACHINE)
    assert verdict.violations == []
    assert verdict.statuses.keys() >= {"sent", "delivered", "suppressed"}


def test_a_round_of_seeds_meets_every_fault_on_the_redis_that_it_needs():
    faults = list(catalogue().values())
    plans = [plan(seed, faults) for seed in range(1, ROUND + 1)]
    assert {fault for each in plans for fault in each.faults} == set(faults)
    assert all(fault.redis in (None, each.redis) for each in plans for fault in each.faults)
    assert plan(7, faults) == plans[6]
