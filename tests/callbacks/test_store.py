import asyncio

import pytest

from pabal.callbacks.store import AttemptResult

A, B = "a" * 32, "b" * 32


@pytest.fixture
async def callbacks(store):
    await store.callbacks.put("orders", "https://orders.test", "first", "admin", 0)
    return store.callbacks


async def lease(callbacks, now, *settled, limit=100):
    return (await callbacks.exchange("orders", settled, limit, now, now + 30))[1]


async def test_a_notice_is_with_one_process_at_a_time_and_no_news_is_missed(callbacks):
    await callbacks.enqueue({"orders": [A], "other": [B]}, 1, 1000)
    assert (await callbacks.callers(0), await callbacks.callers(1)) == (set(), {"orders"})
    [first] = await lease(callbacks, 2)
    await callbacks.enqueue({"orders": [A]}, 3, 1000)
    assert await lease(callbacks, 4) == []

    [second] = await lease(callbacks, 5, AttemptResult(first, "sent"))
    assert second.acknowledged == "sent"
    assert await lease(callbacks, 6, AttemptResult(second, "sent", 20, "http_500")) == []
    assert (await callbacks.all())[0].last_failure == "http_500"
    [crashed] = await lease(callbacks, 20)
    assert crashed.failures == 1

    [taken_over] = await lease(callbacks, 50)
    await lease(callbacks, 51, AttemptResult(crashed, "too late"))
    assert await callbacks.waiting("orders") == 1
    await lease(callbacks, 52, AttemptResult(taken_over, "delivered"))
    assert await callbacks.waiting("orders") == 0

    await callbacks.enqueue({"orders": [A]}, 60, 2000)
    assert await lease(callbacks, 1500) == [(A, 0, "delivered", 1530)]
    assert await lease(callbacks, 2000) == []  # Given up.


async def test_only_what_a_receiver_never_heard_counts_as_given_up_and_only_once(callbacks, store):
    await callbacks.enqueue({"orders": [A, B], "deleted": ["c" * 32]}, 1, 1000)
    [heard] = await lease(callbacks, 2, limit=1)
    await lease(callbacks, 3, AttemptResult(heard, "sent"), limit=0)
    assert await callbacks.give_up(999) == ({}, False)
    await store.delete_expired(1060)
    assert await callbacks.give_up(1060) == ({"orders": 1}, False)
    assert await callbacks.give_up(1060) == ({}, False)
    assert await callbacks.waiting("orders") == 0


async def test_processes_that_race_share_the_notices_out(callbacks, open_store):
    ids = [f"{n:032x}" for n in range(300)]
    acknowledged = []

    async def work(own):
        await own.enqueue({"orders": ids}, 1, 1000)
        settled = []
        while notices := await lease(own, 2, *settled, limit=40):
            acknowledged.extend(
                notice.message_id for notice in notices if notice.acknowledged is None
            )
            settled = [AttemptResult(notice, notice.message_id[-1]) for notice in notices]

    await asyncio.gather(*(work(open_store().callbacks) for _ in range(3)))
    assert sorted(acknowledged) == ids
    assert await callbacks.waiting("orders") == 0


async def test_secrets_overlap_until_their_time_or_an_earlier_one(callbacks):
    assert (await callbacks.put("orders", "https://new.test", "x", "admin", 1)).secret == "first"
    await callbacks.rotate("orders", "second", 10, 100)
    rotated = await callbacks.rotate("orders", "third", 20, 200)
    assert [rotated.secrets(now) for now in (99, 100, 200)] == [
        ["third", "first", "second"],
        ["third", "second"],
        ["third"],
    ]
    assert (await callbacks.rotate("orders", "fourth", 30, 30)).old_secrets == []
    assert await callbacks.rotate("nobody", "fifth", 30, 30) is None
