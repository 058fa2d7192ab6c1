import asyncio

import psycopg

from pabal.delivery.fallback.rules import FallbackPlan
from pabal.domain import ids
from pabal.domain.messages import Content, Message
from pabal.infra.sql.database import Database
from tests.delivery.receipts.test_store import awaited
from tests.support.store import Store
from tests.support.waiting import until

WAITING = "SELECT count(*) FROM pg_locks WHERE relation = %s::regclass AND NOT granted"
MESSAGE = Message(1, ids.message_id(1000, 1), "shop", "push", "realtime", "user", "u", Content(), 9)
PLAN = FallbackPlan(1, MESSAGE, [])


async def test_a_fallback_does_not_queue_behind_receipts(postgres_url, monkeypatch):
    monkeypatch.setattr(Database.run, "__defaults__", (60,))  # The time limit.
    store = Store(postgres_url)
    await store.migrate()
    with psycopg.connect(postgres_url) as intruder:
        intruder.execute("LOCK TABLE awaited")
        calls = [store.receipts.pair([awaited(n)], [], 5, 9000) for n in (1, 2)]
        calls += [store.receipts.counts(0, 1) for _ in (1, 2)]
        stuck = [asyncio.create_task(call) for call in calls]
        await until(lambda: intruder.execute(WAITING, ["awaited"]).fetchone() == (4,))
        assert await store.fallbacks.note([PLAN], []) == [PLAN]
        assert not any(task.done() for task in stuck)
    await asyncio.gather(*stuck)
    await store.close()


async def test_holds_and_look_ups_do_not_queue_behind_fallbacks(postgres_url, monkeypatch):
    monkeypatch.setattr(Database.run, "__defaults__", (60,))
    store = Store(postgres_url)
    await store.migrate()
    with psycopg.connect(postgres_url) as intruder:
        intruder.execute("LOCK TABLE fallback_plans")
        calls = [store.fallbacks.note([PLAN], []), store.fallbacks.finish([PLAN])]
        stuck = [asyncio.create_task(call) for call in calls]
        await until(lambda: intruder.execute(WAITING, ["fallback_plans"]).fetchone() == (2,))
        await store.holds.cancel(PLAN.message.id, 1, 9)
        assert await store.users.profiles([("shop", "u")]) == {}
        assert not any(task.done() for task in stuck)
    await asyncio.gather(*stuck)
    await store.close()
