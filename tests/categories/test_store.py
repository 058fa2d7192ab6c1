"""Categories and recipient counts in both databases."""

import asyncio
import itertools
import time

from msgspec.structs import replace

from pabal.categories import store as category_store
from pabal.categories.count_store import CountRequest
from pabal.categories.counter import RealtimeCounter
from pabal.categories.rules import CategoryDefinition, RecipientLimit
from pabal.categories.tables import recipient_counts
from pabal.domain import ids
from pabal.domain.messages import Content, Message
from pabal.infra.sql.backend import StoreUnavailable
from pabal.users.store import UserProfile

NUMBER, OTHER_NUMBER = "+821020000000", "+821020000001"
THREE = RecipientLimit(count=3, per=3600)
_serials = itertools.count()


def request(address=NUMBER, user=None, channel="sms", kind="phone", limit=THREE, **fields):
    message = Message(
        *(1, ids.message_id(1, next(_serials)), "caller", channel, "realtime"),
        *("user" if user else kind, user or address, Content(), time.time() + 60),
        **{"category": "login"} | fields,
    )
    return CountRequest(message.delivery_to(channel, address), limit)


async def allowed(store, *requests):
    return (await store.recipient_counts.count(requests, is_urgent=True)).allowed


async def test_racing_connections_allow_exactly_the_count(store, open_store):
    stores, numbers = [store, open_store(), open_store()], [NUMBER, OTHER_NUMBER]
    # In both orders, which would deadlock if rows were locked as they came.
    batches = [list(map(request, numbers[:: (-1) ** n])) for n in range(12)]
    results = await asyncio.gather(*(allowed(stores[n % 3], *b) for n, b in enumerate(batches)))
    sent = [
        each.delivery.address
        for batch, answers in zip(batches, results, strict=True)
        for each in itertools.compress(batch, answers)
    ]
    assert sorted(sent) == [NUMBER] * 3 + [OTHER_NUMBER] * 3


async def test_who_counts_as_one_recipient(store):
    await store.users.put("default", "u", UserProfile(NUMBER, "Kim@example.com"))
    first = request("token", user="u", channel="push")
    by_email = request("kim@example.com", channel="email", kind="email")
    assert await allowed(store, first, request(), by_email, first) == [True] * 4
    assert await allowed(store, request(), request(OTHER_NUMBER, user="u")) == [False] * 2
    apart = request(app="shop"), request(category="other"), request(test=True)
    assert await allowed(store, *apart) == [True] * 3

    throwaways = [request(OTHER_NUMBER, user=f"new-{n}") for n in range(4)]
    assert await allowed(store, *throwaways) == [True, True, True, False]
    pushed = request("token", user="new-5", channel="push")
    as_text = replace(pushed.delivery.message, channel="sms").delivery_to("sms", OTHER_NUMBER)
    assert await allowed(store, pushed, pushed._replace(delivery=as_text)) == [True, False]


async def test_a_tally_is_kept_for_its_window_and_then_deleted(store):
    await allowed(store, request(), request(), request())
    await store.delete_expired(time.time() + THREE.per - 60)
    assert await allowed(store, request()) == [False]
    await store.delete_expired(time.time() + THREE.per + 1)
    assert await allowed(store, request()) == [True]


async def test_realtime_counts_on_from_memory_in_an_outage_and_saves_afterwards(store, monkeypatch):
    async def unavailable(*_):
        raise StoreUnavailable("down")

    counter, first = RealtimeCounter(store.recipient_counts), request()
    assert await counter.count([first]) == [True]
    with monkeypatch.context() as patch:
        patch.setattr(store.database, "run", unavailable)
        during = [request(), request(), request(), first, request(OTHER_NUMBER)]
        assert await counter.count(during) == [True, True, False, True, True]
    await counter.save()
    assert await allowed(store, request(), request(OTHER_NUMBER)) == [False, True]


async def test_categories_are_limited_and_every_change_is_noticed(store, monkeypatch):
    monkeypatch.setattr(category_store, "MAX_CATEGORIES", 1)
    login, revision = CategoryDefinition("shop", "login"), ()
    for category in (login, replace(login, optional=True, limit=THREE)):
        assert await store.categories.put(category)
        revision, found = await store.categories.read_if_changed(revision)
        assert found == [category]
    assert not await store.categories.put(replace(login, name="second"))
    assert await store.categories.read_if_changed(revision) is None
    assert await store.categories.delete("shop", "login")
    assert (await store.categories.read_if_changed(revision))[1] == []


async def test_a_tally_that_is_being_renewed_is_not_deleted_as_expired(store, engine):
    await allowed(store, request(), request(), request())
    later = time.time() + 2 * THREE.per
    with engine.begin() as renewing:
        renewing.execute(recipient_counts.update().values(keep_until=later + 1))
        deleting = asyncio.create_task(store.delete_expired(later))
        await asyncio.wait([deleting], timeout=0.5)  # Time to reach the locked row.
    await deleting
    assert await allowed(store, request()) == [False]
