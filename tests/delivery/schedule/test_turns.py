import time
from collections import Counter

import pytest

from pabal.delivery.schedule.records import Parked
from pabal.domain import ids
from pabal.domain.messages import Content, Message
from pabal.holds.rules import Selector


def parked(n, caller, due, hold=None):
    message = Message(
        1, ids.message_id(1000, n), caller, "sms", "bulk", "phone", "+82", Content(), 0
    )
    return Parked(1, n, due, start=(message, "sms"), hold=hold)


async def claimed(store, now, limit, **shares):
    rows = await store.waiting.claim_due("bulk", now, limit, lambda tenant: shares.get(tenant, 1))
    await store.waiting.remove(rows)
    return Counter(row.tenant for row in rows)


async def test_callers_divide_each_release_by_their_shares_and_one_alone_gets_it_all(store):
    flood = [parked(n, "a", due=1) for n in range(100)]
    late = [parked(n, "b", due=2) for n in range(100, 107)]
    await store.waiting.park("bulk", [*flood, *late, parked(200, "c", due=99)])
    assert await claimed(store, 10, 10) == {"a": 5, "b": 5}
    assert await claimed(store, 10, 10, a=4) == {"a": 8, "b": 2}
    assert await claimed(store, 10, 10) == {"a": 10}


@pytest.mark.parametrize("flood_is_held", [False, True])
async def test_a_released_message_does_not_wait_for_another_callers_flood(store, flood_is_held):
    hold, now = await store.holds.place(Selector(lane="bulk"), None, "me", 0), time.time()
    waits = (now + 999, hold.id) if flood_is_held else (1, None)
    flood = [parked(n, "a", *waits) for n in range(100)]
    await store.waiting.park("bulk", [*flood, parked(100, "b", now + 999, hold.id)])
    await store.holds.end(hold.id, "released", "me", now)
    assert await claimed(store, now + 60, 10) == {"a": 5, "b": 1}


async def test_a_lane_is_due_at_a_rows_time_or_soon_after_its_hold_has_ended(store):
    hold, now = await store.holds.place(Selector(lane="ad"), None, "me", 0), time.time()
    await store.waiting.park("bulk", [parked(1, "a", now + 10)])
    await store.waiting.park("ad", [parked(2, "a", now + 999, hold.id)])
    assert await store.waiting.due_lanes(now + 9.5) == []
    assert await store.waiting.due_lanes(now + 10) == ["bulk"]
    await store.holds.end(hold.id, "released", "me", now + 20)
    assert await store.waiting.due_lanes(now + 20.5) == ["bulk"]
    assert await store.waiting.due_lanes(now + 22) == ["bulk", "ad"]
