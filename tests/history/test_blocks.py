"""Messages in blocks, against the same messages in rows of their own."""

import asyncio
import random

import pytest
from msgspec.structs import replace
from sqlalchemy import func, select

from pabal.domain.event_columns import EventColumns
from pabal.domain.events import AcceptedMessage, DeliveryEvent, Status
from pabal.domain.masking import masked
from pabal.domain.messages import Content
from pabal.domain.outcomes import Verdict
from pabal.history import pruning, tables
from pabal.history.retention import KEEP_ALL, PERIOD, RetentionCutoff
from pabal.history.search import MessageSearch
from pabal.history.stats import DIMENSIONS
from pabal.history.writer import Arrivals
from pabal.holds.rules import Selector
from pabal.infra.sql.columns import recipient_digest
from pabal.infra.sql.database import Workload
from pabal.usage.tables import usage
from tests.history.samples import NOW, accepted, id_at, message_id, step
from tests.support.store import Store

PHONE, TOKEN = "+821012345678", "a" * 58 + "123456"
RECIPIENTS = [("phone", PHONE), ("email", "Kim@b.kr"), ("apns", TOKEN), ("apns", "b" + TOKEN[1:])]
RECIPIENTS += [("user", name) for name in ("u-1", "U-1", "u-2", "u-33", PHONE)]
CONDITIONS = {
    "user": ["u-1", PHONE, "nobody"],
    "app": ["default", "rider"],
    "phone": [PHONE],
    "email": ["kIM@b.kr"],
    "reference": ["r-1", "R-1", "absent"],
    "status": list(Status),
    "campaign": ["c-1", "c-2", "absent"],
    "caller": ["shop", "bank"],
    "since": [int(NOW) + 1, int(NOW) + 1.001],
    "until": [int(NOW) + 2, int(NOW) + 2.001],
    "apps": [frozenset(["rider"])],
    "through_profiles": [True],
}
ADDRESSES = [None, recipient_digest("phone", PHONE), recipient_digest("email", "KIM@b.kr")]


def story(serial, rng):
    """A message and its events. Those of the first second differ in little but their recipients."""
    is_plain = serial < 300
    kind, to = rng.choice(RECIPIENTS)
    varied = {
        "fallback": rng.choice([(), ("sms",)]),
        "send_at": rng.choice([None, NOW + 5]),
        **{name: rng.choice(CONDITIONS[name]) for name in ("app", "caller")},
        **{name: rng.choice([None, *CONDITIONS[name][:2]]) for name in ("reference", "campaign")},
    }
    message = accepted(
        serial,
        id=id_at(int(NOW) + (0 if is_plain else serial // 50 - 5), serial),
        kind=kind,
        to=masked(to) if kind == "apns" else to,
        token_digest=recipient_digest(kind, to) if kind == "apns" else None,
        expires_at=NOW + 1000,
        **{"campaign": "c-1"} if is_plain else varied,
    )
    steps = []
    for number in range(rng.choice([0, 1, 1, 1, 2, 3])):
        sent = step(
            serial,
            message_id=message.id,
            delivery_id=rng.getrandbits(59),
            at=NOW + 7 * number + rng.random(),
            caller=message.caller,
            waited_ms=rng.choice([10, 5000]),
            address_digest=rng.choice(ADDRESSES) if kind == "user" else None,
        )
        other = {
            "delivery_id": rng.choice([0, 1, *(each.delivery_id for each in steps)]),
            "status": rng.choice(list(Status)),
            "verdict": rng.choice([None, Verdict.SENT, Verdict.UNKNOWN]),
            "channel": rng.choice(["push", "sms"]),
            "receipt": rng.random() < 0.2,
        }
        changed = rng.sample(list(other), rng.choice([0, 0, 0, 1, 1, 5]))
        steps.append(replace(sent, **{name: other[name] for name in changed}))
    return message, steps


STORIES = [story(serial, random.Random(serial)) for serial in range(450)]
MESSAGES = [message for message, _ in STORIES]
STEPS = [each for _, steps in STORIES for each in steps]
IDS = [message.id for message in MESSAGES]


def as_columns(messages, steps=()):
    columns = EventColumns.of(AcceptedMessage, messages), EventColumns.of(DeliveryEvent, steps)
    return Arrivals([], [], *columns)


def count(engine, *of):
    with engine.connect() as connection:
        return [connection.scalar(select(func.count()).select_from(table)) for table in of]


async def write_in_disorder(writers, seed, copies):
    """Writers that run at once get the events at random, a few at a time or many as columns."""
    rng = random.Random(seed)
    events = [*MESSAGES, *STEPS] * copies
    rng.shuffle(events)

    async def write(history, share):
        size = 400
        while some := [share.pop() for _ in range(min(size, len(share)))]:
            messages = [event for event in some if type(event) is AcceptedMessage]
            steps = [event for event in some if type(event) is DeliveryEvent]
            is_few = len(some) < 16
            await history.write_arrivals((Arrivals if is_few else as_columns)(messages, steps))
            size = rng.choice([10, 60, 200])

    await asyncio.gather(*(write(w.history, events[n::2]) for n, w in enumerate(writers)))


async def answers(store):
    """Everything that history can be asked."""
    history, rng = store.history, random.Random(2)
    searches = [{name: value} for name, values in CONDITIONS.items() for value in values]
    searches += [
        {name: CONDITIONS[name][0], "through_profiles": True} for name in ("phone", "email")
    ]
    for size in [2] * 25 + [3] * 10:
        searches.append({n: rng.choice(CONDITIONS[n]) for n in rng.sample(list(CONDITIONS), size)})
    found = {}
    for conditions in searches:
        limit, before = rng.choice([(1000, None), (7, None), (40, IDS[330])])
        found[repr(conditions), limit, before] = await history.search(
            MessageSearch(**conditions), limit, before
        )
    pushes = await store.database.run(
        Workload.HISTORY_READS, lambda connection: connection.execute(select(usage)).all()
    )
    return found | {
        "events": await history.read_many(IDS),
        "range": await history.timelines(IDS[250], IDS[400], 70),
        "campaigns": [await history.campaign_counts(name) for name in CONDITIONS["campaign"]],
        "stats": await history.stats(NOW - 10, NOW + 100, 10, DIMENSIONS),
        "usage": sorted(tuple(row) for row in pushes if row.total),
        "sent": (await history.count_sent(Selector(caller="shop"), NOW - 5, NOW + 99, NOW + 99)),
        "erased": await history.count_erased(IDS[20], IDS[420]),
    }


@pytest.fixture
async def in_rows(tmp_path):
    store = Store.embedded(tmp_path / "rows.sqlite")
    await store.migrate()
    yield store
    await store.close()


@pytest.mark.parametrize("copies", [1, 2])
async def test_blocks_answer_as_rows_do_in_whatever_order_events_came(
    store, open_store, in_rows, engine, copies
):
    await in_rows.history.write(MESSAGES, STEPS)

    await write_in_disorder([store, open_store()], seed=copies, copies=copies)

    assert count(engine, tables.messages, tables.message_blocks) == [0, 5]
    assert await answers(store) == await answers(in_rows)


async def test_erasure_takes_from_blocks_what_it_takes_from_rows(store, in_rows, engine):
    people = [("user", "u-1"), ("email", "kim@b.kr"), ("apns", TOKEN)]
    await in_rows.history.write(MESSAGES[::2], STEPS)
    await store.history.write_arrivals(as_columns(MESSAGES[::2], STEPS))

    for each in (store, in_rows):
        await each.eraser.erase("default", people, NOW + 99, NOW + 999)
    await in_rows.history.write(MESSAGES, STEPS)
    await store.history.write_arrivals(as_columns(MESSAGES, STEPS))

    found = await answers(store)
    assert found == await answers(in_rows)
    assert found["erased"] > 100
    gone = next(key for key in IDS if key not in found["events"])
    assert await store.history.is_erased(gone)
    assert (await store.holds.cancelled_since(0)).keys() == (
        await in_rows.holds.cancelled_since(0)
    ).keys()


async def test_an_erased_message_leaves_only_its_id_in_its_block(store, engine):
    messages = [accepted(serial, reference="secret") for serial in range(20)]
    await store.history.write_arrivals(as_columns(messages, map_steps(range(20))))

    await store.eraser.erase("default", [("user", "u-1")], NOW + 1, NOW + 999)
    await store.history.write_arrivals(as_columns(messages, map_steps(range(20))))

    assert count(engine, *tables.BLOCK_TABLES) == [0, 0, 1, 0]


def map_steps(serials):
    return [step(serial, delivery_id=serial + 1) for serial in serials]


@pytest.mark.parametrize("first", [([accepted(3)], []), ([], map_steps([3]))])
async def test_a_block_that_began_in_rows_stays_there(store, engine, first):
    await store.history.write(*first)

    serials = range(300)
    await store.history.write_arrivals(as_columns([*map(accepted, serials)], map_steps(serials)))

    assert count(engine, tables.messages, tables.steps, tables.message_blocks) == [256, 256, 1]
    found = await store.history.search(MessageSearch(status=Status.SENT), 1000)
    assert found == [message_id(serial) for serial in reversed(serials)]


async def test_sends_in_a_block_are_counted_on_the_right_side_of_a_moment(store):
    second = int(NOW)
    steps = [step(n // 2, delivery_id=n + 1, at=second + 10 - n / 4) for n in range(40)]
    await store.history.write_arrivals(as_columns([*map(accepted, range(20))], steps))

    counts = await store.history.count_sent(Selector(), second + 0.5, second + 5.5, second + 9.5)

    assert counts == (10, 8)


async def test_cancelling_removes_one_message_s_content_from_its_block(store):
    messages = [accepted(serial, content=Content(body="secret")) for serial in range(20)]
    await store.history.write_arrivals(as_columns(messages))

    await store.eraser.erase_cancelled(messages[3], [])

    stored = await store.history.read_many([message.id for message in messages])
    assert [key for key, (each, _) in stored.items() if not each.content] == [messages[3].id]


async def test_old_blocks_go_and_keep_only_what_is_alive_or_scheduled(store, engine, monkeypatch):
    monkeypatch.setattr(pruning, "_BLOCKS_AT_ONCE", 2)
    later = RetentionCutoff.at(NOW + 10 * PERIOD, days=5)
    spared = [accepted(1, expires_at=later.now + 1), accepted(600, send_at=later.cutoff)]
    spared += [accepted(0, id=id_at(later.cutoff, serial)) for serial in range(20)]
    doomed = [accepted(serial) for serial in range(2, 1200, 4)]
    steps = [step(0, message_id=message.id) for message in spared + doomed]
    everything = as_columns(spared + doomed, steps + map_steps(range(5000, 5100)))
    await store.history.make_periods(NOW)
    await store.history.write_arrivals(everything, KEEP_ALL)

    await store.history.drop_old(later)
    await store.history.write_arrivals(everything, later)

    assert await store.history.read_many([message.id for message in spared + doomed]) == {
        message.id: (message, [its]) for message, its in zip(spared, steps, strict=False)
    }
    assert count(engine, *tables.BLOCK_TABLES) == [3] * 4
    assert len(await store.history.search(MessageSearch(user="u-1"), 999)) == len(spared)
    await store.history.drop_old(RetentionCutoff.at(NOW + 500 * PERIOD, days=5))
    assert count(engine, *tables.BLOCK_TABLES) == [0] * 4
