import heapq

import pytest

from pabal.delivery.retry.rechecks import RecheckSchedule


@pytest.mark.parametrize(("waiting", "checks"), [(1, 30), (50_000, 15_000)])
def test_checks_are_frequent_for_few_retries_bounded_for_many_and_delay_none(waiting, checks):
    schedule, due, made = RecheckSchedule(), 60.0, 0
    wake_ups = sorted(schedule.next_wait(0, due) for _ in range(waiting))
    while (now := wake_ups[0]) < due:
        heapq.heapreplace(wake_ups, now + schedule.next_wait(now, due))
        made += 1
    assert made == pytest.approx(checks, rel=0.05)
    assert max(wake_ups) == pytest.approx(due)
