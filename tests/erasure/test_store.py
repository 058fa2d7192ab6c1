"""Retention and erasure."""

import asyncio
import time

import psycopg
import pytest
from msgspec.structs import replace
from sqlalchemy import func, select

from pabal.dead_letters.rules import DeadLetter, OriginalRecord, Selection
from pabal.dead_letters.store import NewDeadLetter
from pabal.delivery.fallback.rules import FallbackPlan
from pabal.delivery.schedule.records import Parked
from pabal.domain import ids
from pabal.domain.events import Status
from pabal.domain.masking import masked
from pabal.domain.messages import Content, FallbackChannel, Message
from pabal.erasure import old_pushes
from pabal.history import erasure, partitions, pruning, tables
from pabal.history.retention import PERIOD, RetentionCutoff
from pabal.history.search import MessageSearch
from pabal.infra.sql.backend import StoreUnavailable
from pabal.infra.sql.columns import recipient_digest
from pabal.infra.sql.metadata import metadata
from pabal.users.store import UserProfile
from tests.history.samples import NOW, accepted, id_at, message_id, step
from tests.support.store import Store

PHONE = "+821012345678"
LATER = RetentionCutoff.at(NOW + 10 * PERIOD, days=5)


def count(engine, *of):
    with engine.connect() as connection:
        return [connection.scalar(select(func.count()).select_from(table)) for table in of]


def stored(engine):
    return count(engine, tables.messages, tables.steps, tables.statuses)


def partition_names(url):
    with psycopg.connect(url) as connection:
        query = (
            "SELECT inhrelid::regclass::text FROM pg_inherits WHERE inhparent = 'steps'::regclass"
        )
        return sorted(name.removeprefix("steps_") for (name,) in connection.execute(query))


@pytest.fixture
async def postgres(postgres_url):
    store = Store(postgres_url)
    await store.migrate()
    yield store
    await store.close()


async def test_old_messages_go_and_those_alive_or_scheduled_stay(store, engine, monkeypatch):
    monkeypatch.setattr(pruning, "_AT_ONCE", 2)
    spared = [
        accepted(1, expires_at=LATER.now + 1),
        accepted(3, send_at=LATER.cutoff, expires_at=LATER.cutoff + 600),
        accepted(0, id=id_at(NOW - 9 * PERIOD), send_at=LATER.now + 9, expires_at=LATER.now + 99),
        accepted(0, id=id_at(LATER.cutoff)),
    ]
    doomed = [
        accepted(2, send_at=NOW + 60),
        accepted(4, expires_at=LATER.now - 1),
        *(accepted(0, id=id_at(NOW - 9 * PERIOD, serial)) for serial in range(1, 6)),
        accepted(0, id=id_at(LATER.cutoff - 0.5)),
    ]
    steps = [step(0, message_id=message.id) for message in spared + doomed]
    await store.history.make_periods(NOW)
    await store.history.write(spared + doomed, [*steps, step(99)])

    await store.history.drop_old(LATER)
    counted = await store.history.stats(0, LATER.now, PERIOD)
    await store.history.write(spared + doomed, steps, LATER)

    assert await store.history.read_many([message.id for message in spared + doomed]) == {
        message.id: (message, [its]) for message, its in zip(spared, steps, strict=False)
    }
    assert stored(engine) == [4, 4, 4]
    assert await store.history.stats(0, LATER.now, PERIOD) == counted
    assert sum(figures.accepted for figures in counted.totals) == 12

    await store.history.write([], [step(1, at=LATER.now, status=Status.DELIVERED)], LATER)
    assert await store.history.search(MessageSearch(status=Status.DELIVERED), 9) == [message_id(1)]

    await store.history.drop_old(RetentionCutoff.at(NOW + 500 * PERIOD, days=5))
    assert stored(engine) + count(engine, tables.rollups, tables.sends) == [0] * 5


async def test_periods_are_made_ahead_and_dropped_whole_by_several_processes(
    postgres, postgres_url
):
    other = Store(postgres_url)
    await asyncio.gather(postgres.history.make_periods(NOW), other.history.make_periods(NOW))
    assert partition_names(postgres_url) == [
        "20270115",
        "20270116",
        "20270117",
        "20270118",
        "other",
    ]

    horizon = RetentionCutoff.at(NOW + 3 * PERIOD, days=1)
    await asyncio.gather(postgres.history.drop_old(horizon), other.history.drop_old(horizon))
    await other.close()

    assert partition_names(postgres_url) == ["20270117", "20270118", "other"]


async def test_a_day_that_began_without_its_period_holds_up_no_other(postgres, postgres_url):
    await postgres.history.write([accepted(1)], [])

    await postgres.history.make_periods(NOW)

    assert partition_names(postgres_url) == ["20270116", "20270117", "20270118", "other"]
    assert await postgres.history.read(message_id(1)) == (accepted(1), [])


async def test_a_period_with_much_to_spare_stays_and_loses_the_rest(
    postgres, postgres_url, monkeypatch
):
    monkeypatch.setattr(partitions, "_MOST_SPARED", 2)
    await postgres.history.make_periods(NOW)
    alive = [accepted(serial, expires_at=LATER.now + 1) for serial in (3, 2, 1)]
    await postgres.history.write([*alive, accepted(4)], [])

    await postgres.history.drop_old(LATER)

    assert partition_names(postgres_url) == ["20270115", "other"]
    assert await postgres.history.search(MessageSearch(), 9) == [message.id for message in alive]


async def test_dropping_gives_way_to_a_backup(postgres, postgres_url):
    await postgres.history.make_periods(NOW)
    with psycopg.connect(postgres_url) as backup:
        backup.execute("LOCK TABLE steps IN ACCESS SHARE MODE")

        with pytest.raises(StoreUnavailable, match="lock timeout"):
            await postgres.history.drop_old(LATER)
        await postgres.history.write([accepted(1)], [step(1)])

    await postgres.history.drop_old(LATER)
    assert partition_names(postgres_url) == ["other"]


async def test_the_embedded_file_stops_growing(tmp_path):
    sizes = []
    for day in range(7):
        store, now = Store.embedded(tmp_path / "store.sqlite"), NOW + day * PERIOD
        await store.migrate()
        keys = [id_at(now, serial) for serial in range(1000)]
        await store.history.drop_old(RetentionCutoff.at(now, days=1))
        await store.history.write(
            [accepted(0, id=key, reference=key) for key in keys],
            [step(0, message_id=key, at=now) for key in keys],
        )
        await store.close()
        sizes.append((tmp_path / "store.sqlite").stat().st_size)

    assert sizes[-1] < sizes[2] * 1.05


async def test_an_erased_person_stays_erased_through_replays(store, engine, monkeypatch):
    monkeypatch.setattr(erasure, "_AT_ONCE", 2)
    kept = {"content": Content(body="secret"), "campaign": "c"}
    theirs = [
        *(accepted(serial, **kept) for serial in range(3)),
        accepted(3, kind="phone", to=PHONE, app="rider"),
        accepted(4, kind="phone", to=PHONE, send_at=NOW + 99, expires_at=NOW + 999),
    ]
    in_the_log = [accepted(5), accepted(6, send_at=10**10, expires_at=10**10)]
    others = [accepted(7, app="rider"), accepted(8, to="u-2", **kept), accepted(9, to=PHONE)]
    steps = [step(serial) for serial in (0, 3, 5, 7)]
    await store.history.write(theirs + others, steps)

    await store.eraser.erase(
        "default", [("user", "u-1"), ("phone", PHONE)], NOW + 1, NOW + 999, in_every_app=True
    )
    returned = accepted(0, id=id_at(NOW + 2))
    await store.history.write([*theirs, *in_the_log, returned], steps)
    await store.history.write([], [step(1), step(5, at=NOW + 5)])

    left = await store.history.search(MessageSearch(), 99)
    assert left == [message.id for message in (returned, *reversed(others))]
    assert stored(engine) == [4, 1, 11]
    assert await store.history.campaign_counts("c") == {Status.ACCEPTED: 1}
    assert [await store.history.is_erased(message_id(n)) for n in (0, 5, 7)] == [True, True, False]
    assert (await store.holds.cancelled_since(0)).keys() == {message_id(4), message_id(6)}


async def put_by(store, serial, to="u-1"):
    """Leaves a scheduled message, a held delivery and a dead letter in the store."""
    key, content = message_id(serial), Content(body="secret")
    message = Message(1, key, "shop", "push", "bulk", "user", to, content, NOW + 999)
    delivery = message.delivery_to("android", "token")
    parked = [
        Parked(1, 2 * serial, NOW + 9, start=(message, "")),
        Parked(1, 2 * serial + 1, NOW + 9, delivery=delivery, hold="h"),
    ]
    await store.waiting.park("bulk", parked)
    letter = DeadLetter(
        serial, NOW, "no_vendor", "no_vendor", None, None, None, "bulk", message_id=key
    )
    await store.dead_letters.add(
        [NewDeadLetter(letter, OriginalRecord(b"secret", None, []), delivery)], 99
    )


async def test_erasure_takes_what_is_parked_or_dead_in_whatever_order_it_comes(store):
    await store.history.write([accepted(1), accepted(2), accepted(4, to="u-2")], [])
    await put_by(store, 1)
    await put_by(store, 4, to="u-2")

    await store.eraser.erase("default", [("user", "u-1")], NOW + 1, NOW + 999)
    await put_by(store, 2)
    await put_by(store, 3)
    await store.history.write([accepted(3)], [])

    parked = await store.waiting.claim_due("bulk", NOW + 10, 99)
    assert [each.message_id for each in parked] == [message_id(4)] * 2
    letters = await store.dead_letters.page(Selection(), "waiting", None, 99)
    assert [letter.message_id for letter in letters] == [message_id(4)]


async def test_a_learned_carrier_goes_with_its_user_and_is_not_learned_again(store):
    await store.users.put("default", "u-1", UserProfile(phone=PHONE))
    await store.users.learn_carriers({PHONE: "kt"})

    await store.eraser.erase("default", [("phone", PHONE)], NOW, NOW + 999)
    await store.users.delete("default", "u-1")
    await store.users.learn_carriers({PHONE: "kt", "+821000000000": "lgu"})

    assert await store.users.carriers([PHONE, "+821000000000"]) == {"+821000000000": "lgu"}


async def test_an_address_is_erased_in_one_app_only(store):
    here, there = ({"kind": "phone", "to": PHONE, "app": app} for app in ("default", "rider"))
    await store.history.write([accepted(1, **here), accepted(2, **there)], [])

    await store.eraser.erase("default", [("phone", PHONE)], NOW + 1, NOW + 999)
    await store.history.write([accepted(3, **here), accepted(4, **there)], [])

    assert await store.history.search(MessageSearch(), 99) == [message_id(4), message_id(2)]


def with_fallback(serial):
    """A message as history has it, and its fallback plan."""
    legs = (FallbackChannel("sms", Content(body="secret")),)
    message = Message(
        1, message_id(serial), "shop", "push", "bulk", "user", "u-1", Content(), NOW, fallback=legs
    )
    return accepted(serial, fallback=("sms",)), FallbackPlan(1, message, [7])


def holding_secret(engine):
    """The tables with a row that has the word in it."""
    with engine.connect() as connection:
        return {
            name
            for name, table in metadata.tables.items()
            if "secret" in repr([tuple(row) for row in connection.execute(table.select())])
        }


async def test_erasure_empties_a_fallback_plan_in_whatever_order_it_comes(store, engine):
    (early, early_plan), (late, late_plan) = with_fallback(1), with_fallback(2)
    await store.history.write([early, late], [])
    await store.fallbacks.note([early_plan], [])
    assert holding_secret(engine) == {"fallback_plans"}

    await store.eraser.erase("default", [("user", "u-1")], NOW + 1, NOW + 999)
    await store.fallbacks.note([late_plan], [])

    assert holding_secret(engine) == set()


async def test_cancelling_leaves_no_content_in_whatever_order_it_comes(store, engine, monkeypatch):
    monkeypatch.setattr(time, "time", lambda: NOW)
    message, plan = with_fallback(1)
    message = replace(message, content=Content(body="secret"))
    await store.history.write([message], [])
    await put_by(store, 1)
    await store.fallbacks.note([plan], [])
    assert holding_secret(engine) == {"messages", "waiting", "fallback_plans", "dead_letters"}

    await store.holds.cancel(message.id, NOW, NOW + 999)
    await store.eraser.erase_cancelled(message, [ids.delivery_id(message.id, "push", "token", 0)])
    assert holding_secret(engine) == set()

    # A delivery whose end is not on record goes back to a sender, to be ended there.
    await store.holds.cancel(message_id(2), NOW, NOW + 999)
    await put_by(store, 2)
    [returned] = await store.waiting.claim_due("bulk", NOW + 5, 9)
    assert returned.delivery.message.id == message_id(2)
    await store.waiting.remove([returned])
    assert holding_secret(engine) == set()


async def test_erasure_takes_the_messages_to_a_device_and_not_to_one_like_it(store, monkeypatch):
    def to(serial, token, **fields):
        return accepted(serial, kind="apns", to=masked(token), **fields)

    def sent(serial, token):
        return step(serial, delivery_id=ids.delivery_id(message_id(serial), "push", token, 0))

    def scheduled(serial, token):
        message = Message(
            1, message_id(serial), "shop", "push", "bulk", "apns", token, Content(), 9
        )
        return Parked(1, serial, NOW + 9, start=(message, "ios"))

    monkeypatch.setattr(erasure, "_AT_ONCE", 2)
    monkeypatch.setattr(old_pushes, "_AT_ONCE", 2)
    theirs, alike = "a" * 58 + "123456", "b" * 58 + "123456"
    digests = {token: recipient_digest("apns", token) for token in (theirs, alike)}
    new = [to(n, token, token_digest=digests[token]) for n, token in enumerate(digests)]
    of_0_1_1 = [to(n, theirs) for n in range(2, 6)]
    await store.history.write(new + of_0_1_1, [sent(2, theirs), sent(3, alike)])
    await store.waiting.park("bulk", [scheduled(4, theirs), scheduled(5, alike)])

    await store.eraser.erase("default", [("apns", theirs)], NOW + 1, NOW + 999)
    await store.history.write([to(6, theirs, token_digest=digests[theirs])], [])

    assert await store.history.search(MessageSearch(), 99) == list(map(message_id, (5, 3, 1)))
    assert await store.waiting.claim_due("bulk", NOW + 10, 9) == [scheduled(5, alike)]
