"""What every implementation of `State` does."""

import asyncio
import random
import time

import pytest

from pabal.infra.state.interface import StateUnavailable
from tests.infra.state.support import closing, holds, keys_of, make_marks
from tests.support.waiting import until


async def test_marks_are_read_in_the_order_asked_with_zero_for_none(state):
    later = time.time() + 600
    await state.write_markers([("a", 7, 1, later), ("b", 7, 9, later), ("a", 71, 4, later)])

    asked = [("b", 7), ("a", 8), ("a", 71), ("c", 7), ("a", 7), ("b", 7), ("a", 1)]
    assert await state.read_markers(asked) == [9, 0, 4, 0, 1, 9, 0]


async def test_empty_batches_and_ping_succeed(state):
    await state.ping()
    await state.write_markers([])
    assert await state.read_markers([]) == []


async def test_the_largest_ids_keep_every_bit(state):
    largest = 2**59 - 1
    await state.write_markers([("a", largest, 9, time.time() + 600)])
    assert await state.read_markers([("a", largest), ("a", largest - 1)]) == [9, 0]


@pytest.mark.parametrize("buckets", [1, 7, 500])
async def test_large_batches_are_kept_whole(state, buckets):
    marks = make_marks(10_000, buckets)
    await state.write_markers(marks)

    assert await holds(state, marks)
    assert not any(await state.read_markers(keys_of(make_marks(1000, buckets, seed=1))))


@pytest.mark.parametrize("seed", range(3))
async def test_the_lowest_class_wins_however_writes_are_batched_and_repeated(state, seed):
    chance = random.Random(seed)
    keys = keys_of(make_marks(1500, seed=seed)) + [("b0", n) for n in range(1, 700)]
    lowest = dict.fromkeys(keys, 0)
    for _ in range(20):
        some = chance.choices(keys, k=chance.choice([1, 3, 100, 501, 502, 503]))
        marks = [(*key, chance.randint(1, 9), time.time() + 600) for key in some]
        await state.write_markers(marks)
        for bucket, delivery, outcome, _ in marks:
            lowest[bucket, delivery] = min(lowest[bucket, delivery] or 9, outcome)

    assert await state.read_markers(keys) == list(lowest.values())


async def test_concurrent_writers_lose_nothing(state):
    marks = make_marks(2000, buckets=2)
    await asyncio.gather(*(state.write_markers(marks[n::50]) for n in range(50)))
    assert await holds(state, marks)


async def test_lives_end_but_are_never_shortened(state):
    soon, later = time.time() + 1, time.time() + 600
    crowd = make_marks(1200, lifetime=1)
    lasting = [("b0", 1, 1, later), ("first", 1, 1, later), ("last", 1, 1, later)]
    await state.write_markers([*crowd, ("last", 1, 1, soon), ("brief", 1, 1, soon)])
    await state.write_markers([*lasting, ("first", 2, 1, soon)])
    await state.write_markers([("first", 1, 1, soon), ("b0", 1, 1, 0.0)])
    await state.reserve("shop", "brief", b"old", 1)
    await state.reserve("shop", "lasting", b"old", 600)

    async def brief_ones_are_gone():
        # Asked from the start: a reservation that loses must not lengthen the winner's life.
        freed = await state.reserve("shop", "brief", b"new", 600) == b"new"
        return freed and await state.read_markers([("brief", 1)]) == [0]

    await until(brief_ones_are_gone)
    assert await holds(state, lasting)
    assert await state.reserve("shop", "lasting", b"new", 600) == b"old"


async def test_a_key_keeps_its_first_value(state):
    value = b"7 \x00\xff\n" + bytes(range(25))
    assert await state.reserve("shop", "order-1", value, 600) == value
    assert await state.reserve("shop", "order-1", b"other", 600) == value


async def test_asking_about_a_key_does_not_reserve_it(state):
    assert not await state.is_reserved("shop", "order-1")
    assert await state.reserve("shop", "order-1", b"first", 60) == b"first"
    assert await state.is_reserved("shop", "order-1")
    assert not await state.is_reserved("bank", "order-1")


async def test_callers_and_keys_are_never_confused(state):
    pairs = [("a", "bc"), ("ab", "c"), ("b", "bc"), ("a", "{x}"), ("a", "주문"), ("a", "\ud800")]
    pairs += [("a", "k" * 254 + "1"), ("a", "k" * 254 + "2"), ("a", "'; --")]
    for number, (caller, key) in enumerate(pairs):
        assert await state.reserve(caller, key, b"%d" % number, 600) == b"%d" % number


async def test_racing_reservations_agree_on_one_value_for_each_key(open_state):
    async with closing(open_state()) as one, closing(open_state()) as other:
        racers = [(state, f"key-{n % 200}") for n in range(400) for state in (one, other)]
        values = await asyncio.gather(
            *(
                state.reserve("shop", key, f"{key} {n}".encode(), 600)
                for n, (state, key) in enumerate(racers)
            )
        )
    assert len(set(values)) == 200
    assert [value.decode().split()[0] for value in values] == [key for _, key in racers]


async def test_a_cancelled_call_does_not_disturb_others(state):
    calls = [asyncio.create_task(state.reserve("shop", key, key.encode(), 600)) for key in "abc"]
    await asyncio.sleep(0)
    calls[1].cancel()
    assert [await calls[0], await calls[2]] == [b"a", b"c"]


async def test_everything_outlasts_its_client(open_state):
    marks = make_marks(10)
    async with closing(open_state()) as state:
        await state.write_markers(marks)
        await state.reserve("shop", "key", b"first", 600)
    with pytest.raises(StateUnavailable, match="closed"):
        await state.ping()

    async with closing(open_state()) as state:
        assert await holds(state, marks)
        assert await state.reserve("shop", "key", b"second", 600) == b"first"
