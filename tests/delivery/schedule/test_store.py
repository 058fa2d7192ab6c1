"""What is overdue, and what counting it may not hold up."""

import asyncio
import threading

from pabal.delivery.schedule.records import Parked
from pabal.history import rollups
from pabal.holds.rules import Selector


async def test_a_row_is_overdue_from_its_time_or_from_the_end_of_its_hold(store):
    hold = await store.holds.place(Selector(lane="bulk"), None, "me", 900)
    await store.waiting.park("realtime", [Parked(1, 1, 990), Parked(1, 2, 5000)])
    await store.waiting.park("bulk", [Parked(1, 3, 5000, hold=hold.id)])
    assert await store.waiting.overdue(1000) == {"realtime": 10, "bulk": 0, "ad": 0}

    await store.holds.end(hold.id, "released", "me", 970)
    assert await store.waiting.overdue(1000) == {"realtime": 10, "bulk": 30, "ad": 0}


async def test_slow_counts_hold_up_no_look_up(store, monkeypatch):
    looked_up = threading.Event()
    monkeypatch.setattr(rollups, "count_sent", lambda *_: looked_up.wait(30))

    async def look_up():
        await store.history.is_erased("0" * 32)
        looked_up.set()

    counts = [store.history.count_sent(Selector(), 0, 1, 2) for _ in range(2)]
    assert await asyncio.gather(*counts, look_up()) == [True, True, None]
