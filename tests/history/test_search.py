"""Searches and counts, against what the events themselves say."""

import asyncio
import random
from collections import Counter

from msgspec.structs import replace

from pabal.domain import ids
from pabal.domain.events import Status
from pabal.domain.masking import masked
from pabal.domain.outcomes import Verdict
from pabal.history.search import MessageSearch
from pabal.history.stats import DIMENSIONS, STEPS
from pabal.history.timeline import timeline
from pabal.holds.rules import Selector
from pabal.infra.sql.columns import recipient_digest
from pabal.users.store import UserProfile
from tests.history.samples import NOW, accepted, id_at, message_id, step

PHONE = "+821012345678"
RECIPIENTS = [
    ("user", "u-1"),
    ("user", PHONE),
    ("phone", PHONE),
    ("email", "a@b.kr"),
    ("fcm", "…1"),
]
CONDITIONS = {
    "user": ["u-1", PHONE],
    "app": ["default", "rider"],
    "phone": [PHONE],
    "email": ["a@b.kr"],
    "reference": ["r-1", "r-2", "absent"],
    "status": list(Status),
    "campaign": ["c-1", "c-2", "absent"],
    "caller": ["shop", "bank"],
    "since": [int(NOW) + 20, int(NOW) + 20.001],
    "until": [int(NOW) + 40, int(NOW) + 40.001],
}


def story(serial, rng):
    kind, to = rng.choice(RECIPIENTS)
    message = accepted(
        serial,
        id=id_at(int(NOW) + serial // 2, serial * 100),
        kind=kind,
        to=to,
        expires_at=NOW + 1000,
        fallback=rng.choice([(), ("sms",)]),
        send_at=rng.choice([None, NOW + 5]),
        **{name: rng.choice(CONDITIONS[name][:2]) for name in ("app", "caller")},
        **{name: rng.choice([None, *CONDITIONS[name][:2]]) for name in ("reference", "campaign")},
    )
    steps = [
        step(
            serial,
            message_id=message.id,
            delivery_id=rng.randrange(3),
            at=NOW + 7 * number,
            status=rng.choice(list(Status)),
            siblings=rng.choice([1, 2]),
            verdict=rng.choice([None, Verdict.SENT, Verdict.UNKNOWN]),
            channel=rng.choice(["push", "push", "sms"]),
            receipt=rng.random() < 0.2,
            waited_ms=rng.choice([None, 10, 5000]),
        )
        for number in range(rng.randrange(4))
    ]
    return message, steps


STORIES = [story(serial, random.Random(serial)) for serial in range(150)]


async def write_in_disorder(writers):
    """Every event twice, at random, by writers that run at once."""
    rng = random.Random(1)
    events = [event for message, steps in STORIES for event in (message, *steps)] * 2
    rng.shuffle(events)

    async def write(history, share):
        for start in range(0, len(share), 60):
            some = share[start : start + 60]
            messages = [event for event in some if hasattr(event, "kind")]
            await history.write(messages, [event for event in some if event not in messages])

    await asyncio.gather(*(write(w.history, events[n::2]) for n, w in enumerate(writers)))


def meets(message, name, value):
    if name in ("user", "phone", "email"):
        return message.to == {name: value}
    at = ids.accepted_at(message.id)
    if name in ("since", "until"):
        return (at >= value) == (name == "since")
    return getattr(message, name) == value


async def test_searches_and_counts_agree_with_timelines_in_whatever_order_events_came(
    store, open_store, tmp_path
):
    await write_in_disorder([store, open_store()])
    newest_first = [timeline(*each) for each in reversed(STORIES)]

    rng = random.Random(2)
    searches = [{name: value} for name, values in CONDITIONS.items() for value in values]
    for size in [2] * 50 + [3] * 20:
        searches.append({n: rng.choice(CONDITIONS[n]) for n in rng.sample(list(CONDITIONS), size)})
    for conditions in searches:
        expected = [m.id for m in newest_first if all(meets(m, *c) for c in conditions.items())]
        assert await store.history.search(MessageSearch(**conditions), 1000) == expected, conditions
    for campaign in CONDITIONS["campaign"]:
        expected = Counter(m.status for m in newest_first if m.campaign == campaign)
        assert await store.history.campaign_counts(campaign) == expected

    in_order = type(store).embedded(tmp_path / "in order.sqlite")
    await in_order.migrate()
    await in_order.history.write([m for m, _ in STORIES], [s for _, its in STORIES for s in its])
    for seconds in STEPS:
        question = NOW - 10, NOW + 100, seconds, DIMENSIONS
        assert await store.history.stats(*question) == await in_order.history.stats(*question)
    await in_order.close()
    sent = sum(any(s.verdict is Verdict.SENT for s in its) for _, its in STORIES)
    assert await store.history.count_sent(Selector(), NOW - 5, NOW + 99, NOW + 99) == (sent, 0)


async def test_pages_neither_skip_nor_repeat_while_messages_arrive(store):
    await store.history.write([accepted(serial) for serial in range(10)], [])

    seen, before = [], None
    while page := await store.history.search(MessageSearch(user="u-1"), 3, before):
        seen += page
        before = page[-1]
        await store.history.write([accepted(100 + len(seen))], [])

    assert seen == [message_id(serial) for serial in reversed(range(10))]


async def test_texts_that_0_1_1_sent_to_a_user_are_found_if_the_masked_number_fits(store):
    await store.users.put("default", "u-1", UserProfile(phone=PHONE))
    messages = [accepted(serial, channel="sms") for serial in range(4)]
    steps = [
        step(0, address=masked(PHONE)),
        step(1, address=masked("+821099990000")),
        step(2, address=masked(PHONE), address_digest=recipient_digest("phone", "+821099995678")),
        step(2, address=masked(PHONE), at=NOW + 1, receipt=True, verdict=None),
    ]
    await store.history.write(messages, steps)

    found = await store.history.search(MessageSearch(phone=PHONE, through_profiles=True), 10)

    assert found == [message_id(0)]


async def test_a_range_of_ids_gives_its_timelines_in_order(store):
    await store.history.write([accepted(serial) for serial in (5, 1, 3, 2, 6)], [step(3)])

    found = await store.history.timelines(message_id(2), message_id(5), 10)

    assert found == [timeline(accepted(n), [step(3)] * (n == 3)) for n in (2, 3, 5)]
    assert await store.history.timelines(message_id(2), message_id(5), 2) == found[:2]


async def test_a_replay_of_the_send_topic_counts_no_delivery_twice(store):
    restated = step(1, at=NOW + 70, verdict=None)
    stale = replace(restated, at=NOW + 700, status=Status.EXPIRED)
    events = [stale, restated, step(1, waited_ms=250), replace(stale, delivery_id=0)]
    for event in events:
        await store.history.write([accepted(1)], [event])

    stats = await store.history.stats(NOW - 1000, NOW + 1000, 60, by=())

    [total], [point] = stats.totals, stats.points
    assert (total.accepted, total.attempts, total.endings) == (1, {"sent": 1}, {"sent": 1})
    assert point.at.timestamp() == NOW // 60 * 60


async def test_stats_give_latency_and_receipts_by_vendor_and_carrier(store):
    text = {"channel": "sms", "provider": "nhn", "carrier": "kt"}
    calls = [step(n, waited_ms=n * 10, **text) for n in range(1, 201)]
    receipts = [
        step(n, at=NOW + 1, status=status, receipt=True, verdict=None, **text)
        for n, status in enumerate([Status.DELIVERED] * 3 + [Status.FAILED], start=1)
    ]
    await store.history.write([], [*calls, *receipts, step(300, waited_ms=10**6)])

    stats = await store.history.stats(NOW, NOW + 1, by=["carrier"], only={"provider": "nhn"})

    [kt] = stats.totals
    assert (kt.carrier, kt.provider, kt.endings) == ("kt", None, {"sent": 200})
    assert kt.receipts == {"delivered": 3, "failed": 1}
    assert abs(kt.p50_ms / 1000 - 1) < 0.13
    assert abs(kt.p99_ms / 1980 - 1) < 0.13


async def test_sends_are_counted_on_the_right_side_of_a_moment(store):
    second = int(NOW)
    times = [second + at for at in (0.1, 0.3, 2, 5.4, 5.6, 7, 9.7, 9.9)]
    messages = [accepted(n, template="code") for n in range(len(times))]
    steps = [step(n, at=at) for n, at in enumerate(times)]
    await store.history.write([*messages, accepted(50)], [*steps, step(50, at=second + 7)])
    await store.history.write(messages, [*steps, step(2, delivery_id=8, at=second + 3)])

    async def counts(**selector):
        moments = second + 0.2, second + 5.5, second + 9.8
        return await store.history.count_sent(Selector(**selector), *moments)

    assert await counts(template="code", caller="shop") == (3, 3)
    assert await counts(lane="bulk") == (3, 4)
    assert await counts(lane="ad") == await counts(campaign="c") == (0, 0)
