import asyncio
import random
import sys

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from sqlalchemy import func, select, text

from pabal.domain.events import AcceptedMessage, DeliveryEvent, Status
from pabal.domain.messages import Content
from pabal.domain.outcomes import Verdict
from pabal.history import tables
from pabal.infra.sql.backend import StoreUnavailable
from tests.history.samples import NOW, accepted, message_id, step

texts = st.text() | st.text("\0\x1001\\\"'%u{},")
optional_texts = st.none() | texts
times = st.floats(0, 1e11)
counts = st.integers(0, 10**9)
json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | times | texts,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(texts, inner, max_size=2),
    max_leaves=4,
)
contents = st.builds(
    Content,
    title=optional_texts,
    data=st.dictionaries(texts, texts, max_size=2),
    fcm=st.dictionaries(texts, json_values, max_size=2),
)
messages = st.builds(
    accepted,
    st.just(0),
    **dict.fromkeys(["caller", "app", "to"], texts),
    expires_at=times,
    reference=optional_texts,
    content=st.none() | contents,
)
steps = st.builds(
    step,
    st.just(0),
    **dict.fromkeys(
        ["reason", "provider", "address", "code", "vendor_id", "caller"], optional_texts
    ),
    delivery_id=st.integers(0, 2**59 - 1),
    at=times,
    status=st.sampled_from(Status),
    final=st.booleans(),
    siblings=counts,
    verdict=st.none() | st.sampled_from(Verdict),
    duration_ms=st.none() | counts,
)


def identity(step):
    return step.at, step.delivery_id, step.status


def row_counts(engine):
    with engine.connect() as connection:
        return [
            connection.scalar(select(func.count()).select_from(table))
            for table in (tables.messages, tables.steps)
        ]


@pytest.mark.parametrize(
    ("table", "event"), [(tables.messages, AcceptedMessage), (tables.steps, DeliveryEvent)]
)
def test_every_field_of_an_event_has_its_column_in_order(table, event):
    fields = [name.replace("token_digest", "recipient_digest") for name in event.__struct_fields__]
    if event is DeliveryEvent:
        fields.remove("earlier_attempts")  # For budgets alone, and not stored.
    assert table.columns.keys()[: len(fields)] == fields


async def test_any_events_come_back_as_they_were_written(store):
    loop = asyncio.get_running_loop()
    serials = iter(range(10**6))

    async def round_trip(message, its_steps):
        await store.history.write([message], its_steps)
        assert await store.history.read(message.id) == (message, sorted(its_steps, key=identity))

    @settings(max_examples=40)
    @given(messages, st.lists(steps, max_size=3, unique_by=identity))
    def check(message, its_steps):
        message = replace(message, id=message_id(next(serials)))
        its_steps = [replace(one, message_id=message.id) for one in its_steps]
        asyncio.run_coroutine_threadsafe(round_trip(message, its_steps), loop).result()

    await asyncio.to_thread(check)


async def test_extreme_values_are_stored_too(store):
    extremes = [
        ("0" * 32, 5e-324, {"n": 10**40}),
        ("4" + "f" * 31, 1e11, {"n": b"\xff", "m": {1: float("inf")}}),
        ("1" * 32, 0.0, {"n": msgspec.msgpack.Ext(1, b"x")}),
        ("2" * 32, 0.1 + 0.2, {"n": "\0" * 100_000}),
    ]
    for odd_id, at, override in extremes:
        message = accepted(0, id=odd_id, expires_at=at, content=Content(fcm=override))
        its_step = step(0, message_id=odd_id, at=at)
        await store.history.write([message], [its_step])

        assert await store.history.read(odd_id) == (message, [its_step])


async def test_events_with_damaged_ids_do_not_block_the_others(store, engine):
    damaged = ["A" * 32, "f" * 32, "\0" * 32, "한" * 32, "not an id"]

    await store.history.write(
        [accepted(1), *(accepted(0, id=key) for key in damaged)],
        [step(0, message_id=key) for key in damaged],
    )

    assert await store.history.read_many([*damaged, message_id(1)]) == {
        message_id(1): (accepted(1), [])
    }
    assert row_counts(engine) == [1, 0]


async def test_labels_too_long_for_an_index_are_stored_too(store):
    long = random.Random(1).randbytes(20_000).hex()
    message = accepted(1, **dict.fromkeys(["caller", "to", "reference", "campaign"], long))

    await store.history.write([message], [step(1, provider=long)])

    assert await store.history.read(message.id) == (message, [step(1, provider=long)])


async def test_overrides_too_deep_to_encode_do_not_block_their_message(store):
    nest = {}
    for _ in range(sys.getrecursionlimit() * 100):
        nest = {"a": nest}

    await store.history.write([accepted(1, content=Content(body="hi", fcm=nest))], [])

    assert await store.history.read(message_id(1)) == (accepted(1, content=Content(body="hi")), [])


async def test_steps_that_come_early_wait_for_their_message(store):
    early = step(1, at=NOW - 1, status=Status.RETRYING)
    await store.history.write([], [step(1), step(2), early])
    assert await store.history.read(message_id(1)) is None

    await store.history.write([accepted(1)], [])

    message, its_steps = await store.history.read(message_id(1))
    assert (message, its_steps) == (accepted(1), [early, step(1)])
    assert its_steps[1].status is Status.SENT
    assert its_steps[1].verdict is Verdict.SENT


async def test_the_first_copy_stays_within_a_call_and_across_calls(store):
    later_message, later_step = accepted(1, caller="later"), step(1, code="later")
    others = [step(1, at=NOW + 1e-6), step(1, delivery_id=8), step(1, status=Status.FAILED)]

    await store.history.write([accepted(1), later_message], [step(1), later_step])
    await store.history.write([later_message], [later_step, *others])
    await store.history.write([], [])

    expected = sorted([step(1), *others], key=identity)
    assert await store.history.read(message_id(1)) == (accepted(1), expected)


async def test_writers_of_the_same_rows_in_different_orders_all_succeed(store, open_store, engine):
    writers = [store, open_store(), open_store()]
    await asyncio.gather(*(writer.ping() for writer in writers))
    orders = [random.Random(seed).sample(range(1700), 1700) for seed in range(6)]

    await asyncio.gather(
        *(
            writer.history.write(list(map(accepted, order)), list(map(step, order)))
            for writer, order in zip(writers * 2, orders, strict=True)
        )
    )

    assert row_counts(engine) == [1700, 1700]


async def test_a_write_that_fails_half_way_leaves_nothing_and_quotes_nothing(store, engine):
    with pytest.raises(StoreUnavailable, match=r"(?i)not.null") as failure:
        await store.history.write([accepted(1)], [step(1, final=None, address="private")])

    assert "private" not in str(failure.value)
    assert failure.value.__context__ is None
    assert row_counts(engine) == [0, 0]


async def test_ids_are_stored_in_sixteen_bytes_that_sort_like_them(store, engine):
    await store.history.write([accepted(serial) for serial in (300, 1, 2**60)], [])

    with engine.connect() as connection:
        stored = connection.scalars(text("SELECT id FROM messages ORDER BY id")).all()
    assert [getattr(key, "bytes", key).hex() for key in stored] == [
        message_id(serial) for serial in (1, 300, 2**60)
    ]
