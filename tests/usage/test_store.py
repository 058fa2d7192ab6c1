import asyncio
import itertools
import time
from collections import Counter
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from pabal.alerts.budget_rules import budget_readings
from pabal.alerts.readings import Unhealthy
from pabal.delivery.attempts import delivery_event
from pabal.domain.events import BilledCall, Status
from pabal.domain.messages import Content, Message
from pabal.domain.outcomes import Verdict
from pabal.domain.policy import DeliveryFacts, Wait
from pabal.history.retention import RetentionCutoff
from pabal.keys.rules import Limits
from pabal.settings import Settings
from pabal.usage.budget_store import BudgetReservation, BudgetStore
from pabal.usage.budgets import BudgetSource
from pabal.usage.rules import BillingCalendar, BudgetAnswer, BudgetBalance, check_budget
from pabal.usage.store import UsageStore
from tests.history.samples import NOW, accepted, step
from tests.support.store import Store
from tests.usage.test_pricing import price_list

MONTH = "2027-01"
UNIT = 1_000_000
GRANTED, EXCEEDED, UNDECIDED = BudgetAnswer


def call(delivery_id, **changes):
    billed = BilledCall(
        delivery_id=delivery_id, at=NOW, caller="shop", channel="sms", provider="nhn", cost=UNIT
    )
    return replace(billed, **changes)


async def reserve(store, *delivery_ids, at=NOW):
    wanted = [BudgetReservation(each, "shop", UNIT, at, NOW + 60) for each in delivery_ids]
    return await BudgetStore(store.database).reserve(wanted, MONTH, is_urgent=False)


async def test_calls_count_once_in_seouls_month_whoever_writes_them(store, open_store):
    midnight = datetime(2027, 1, 31, 15, tzinfo=UTC).timestamp()
    calls = [call(n, cost=100_000, at=midnight - 0.001) for n in range(3000)]
    calls += [call(0, at=midnight, quantity=3, unanswered=True)]  # The same delivery, again.
    writers = [UsageStore(open_store().database, Settings()) for _ in range(2)]
    await asyncio.gather(*(each.record(calls + calls[:9], [], NOW) for each in writers))
    assert await writers[0].read(MONTH) == {
        ("shop", "sms", "nhn"): {"count": 3000, "segments": 3000, "cost": 300 * UNIT}
    }
    assert await writers[0].read("2027-02") == {
        ("shop", "sms", "nhn"): {"count": 1, "unanswered": 1, "segments": 3, "cost": UNIT}
    }
    assert await writers[0].read(MONTH, "other") == {}


async def test_a_push_counts_once_in_any_order_of_replays_and_outlives_history(store):
    changes = [{}, {"verdict": None, "at": NOW + 1}, {"verdict": None, "at": NOW + 2}]
    orders = [*itertools.permutations(changes), changes[1:]]  # The last lost the call's own event.
    for serial, order in enumerate(orders):
        for change in order * 2:
            event = step(serial, channel="push", caller="shop", **change)
            await store.history.write([accepted(serial)], [event])
    await store.history.drop_old(RetentionCutoff.at(NOW + 400 * 86_400, 30))
    assert await store.history.read(accepted(0).id) is None
    usage = await UsageStore(store.database, Settings()).read(MONTH)
    assert usage == {("shop", "push", "android"): {"count": len(orders)}}


async def test_processes_that_race_reserve_exactly_the_budget(store, open_store):
    await store.keys.create("shop", ["send"], Limits(budget=25))
    racing = [reserve(open_store(), *range(n * 10, n * 10 + 10)) for n in range(6)]
    answers = Counter(itertools.chain(*await asyncio.gather(*racing)))
    assert answers == {GRANTED: 25, UNDECIDED: 35}


async def test_a_reservation_is_released_by_a_failure_and_spent_by_a_call(store):
    usage = UsageStore(store.database, Settings())
    await store.keys.create("shop", ["send"], Limits(budget=1))
    assert await reserve(store, 7, 8) == [GRANTED, UNDECIDED]
    assert await reserve(store, 7, at=NOW + 5) == [GRANTED]  # The same attempt, after a wait.
    failure = step(0, channel="sms", status=Status.RETRYING, verdict=Verdict.RETRY)
    await usage.record([], [failure], NOW)  # That of the earlier try.
    assert await reserve(store, 8) == [UNDECIDED]
    await usage.record([], [replace(failure, at=NOW + 6)], NOW)
    assert await reserve(store, 8) == [GRANTED]
    await usage.record([call(8)], [], NOW)
    assert await reserve(store, 9) == [EXCEEDED]
    await BudgetStore(store.database).set("shop", 2)
    assert await reserve(store, 9, 10) == [GRANTED, UNDECIDED]


async def test_each_attempt_has_its_own_reservation(store, tmp_path):
    await store.keys.create("shop", ["send"], Limits(budget=2))
    prices, usage = price_list(tmp_path, "sms = 1"), UsageStore(store.database, Settings())
    follower = SimpleNamespace(prices=prices, calendar=usage.calendar)
    source = BudgetSource("bulk", follower, BudgetStore(store.database))
    message = Message(1, accepted(0).id, "shop", "sms", "bulk", "phone", "+82", Content(), NOW)
    message = replace(message, content=Content(body="Hello"))
    attempts = [replace(message.delivery_to("sms", message.to), attempts=n) for n in range(4)]

    async def answer(attempt):
        facts = DeliveryFacts(message, attempts[attempt])
        await source.refresh(facts)
        return facts.get(BudgetAnswer)

    async def count_unanswered(attempt):
        billed = prices.billed_call(attempts[attempt], "solapi", time.time(), unanswered=True)
        await usage.record([billed], [], NOW)

    assert [await answer(n) for n in range(3)] == [GRANTED, GRANTED, UNDECIDED]
    # The second cost nothing, which history learns before it learns of the first.
    await usage.record([], [delivery_event(attempts[1], Wait(NOW), time.time())], NOW)
    assert [await answer(n) for n in (2, 3)] == [GRANTED, UNDECIDED]
    await count_unanswered(2)
    assert await answer(3) == UNDECIDED
    await count_unanswered(0)
    assert await answer(3) == EXCEEDED
    await BudgetStore(store.database).set("shop", 3)
    assert await answer(3) == GRANTED  # No reservation is left over.


async def test_a_budget_is_the_callers_through_new_rotated_and_revoked_keys(store):
    budgets = BudgetStore(store.database)

    async def budget():
        balance = (await budgets.balances(MONTH))["shop"]
        return balance and balance.budget // UNIT

    first, _ = await store.keys.create("shop", ["send"], Limits(budget=10))
    await store.keys.create("shop", ["send"])
    assert await budget() == 10
    await store.keys.create("shop", ["send"], Limits(budget=20))
    await store.keys.rotate(first.id, 0)
    await store.keys.revoke("shop")
    assert await budget() == 20
    assert await budgets.set("shop", None)
    assert await budget() is None
    assert not await budgets.set("nobody", 5)


async def test_a_person_with_no_key_is_held_to_a_budget(store):
    budgets, person = BudgetStore(store.database), "oidc:kim@example.com"
    wanted = [BudgetReservation(n, person, 2 * UNIT, NOW, NOW + 60) for n in (1, 2)]

    async def answers(amount):
        assert await budgets.set(person, amount)
        return await budgets.reserve(wanted, MONTH, is_urgent=False)

    assert await answers(1) == [EXCEEDED, EXCEEDED]
    assert await answers(3) == [GRANTED, UNDECIDED]
    assert await budgets.balances(MONTH) == {person: BudgetBalance(3 * UNIT, 0)}
    assert await answers(None) == [GRANTED, GRANTED]
    assert await budgets.balances(MONTH) == {}


@pytest.mark.parametrize(
    ("spent", "alerts"),
    [
        (79, []),
        (80, ["budget-nearly-spent"]),
        (91, ["budget-nearly-spent"]),
        (92, ["budget-nearly-spent", "budget-spent"]),  # No text, at 9, fits any more.
    ],
)
def test_alerts_begin_at_80_percent(spent, alerts):
    readings = budget_readings({"shop": BudgetBalance(100, spent), "free": None}, [9])
    assert [each.condition for each in readings if isinstance(each, Unhealthy)] == alerts


@pytest.mark.parametrize(("lane", "granted"), [("realtime", 3), ("bulk", 0)])
async def test_without_the_database_only_realtime_goes_and_only_one_percent(
    tmp_path, lane, granted
):
    store = Store.embedded(tmp_path / "store.db")
    await store.close()
    follower = SimpleNamespace(
        prices=SimpleNamespace(lowest_price={"sms": UNIT}, highest_cost=lambda *_: UNIT),
        calendar=BillingCalendar("UTC"),
        balances={"shop": BudgetBalance(300 * UNIT, spent=0)},
    )
    source = BudgetSource(lane, follower, BudgetStore(store.database))
    message = Message(1, accepted(0).id, "shop", "sms", lane, "phone", "+82", Content(), NOW)
    decisions = []
    for _ in range(5):
        facts = DeliveryFacts(message, message.delivery_to("sms", message.to))
        assert source.is_stale(facts, NOW)
        await source.refresh(facts)
        decisions.append(check_budget(facts, NOW))
    assert decisions[:granted] == [None] * granted
    assert all(isinstance(decision, Wait) for decision in decisions[granted:])
