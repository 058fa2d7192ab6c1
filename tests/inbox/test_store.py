"""The inbox's table, on PostgreSQL and SQLite."""

import asyncio
import itertools
import random
import time

from pabal.domain.ids import message_id
from pabal.domain.messages import Content, Message
from pabal.erasure.users import UserEraser
from pabal.inbox import store as inbox_store
from pabal.inbox.rules import InboxCursor

_serials = itertools.count()


def message(user="u", app="default", body="Hello", ago=1.0):
    key = message_id(int((time.time() - ago) * 1000), next(_serials))
    return Message(1, key, "tests", "inbox", "bulk", "user", user, Content(body=body), 1e10, app)


async def add(store, *messages, now=1000.0):
    return await store.inboxes.add(messages, now, 100, is_urgent=False)


async def listed(store, user="u", app="default", status="active", limit=3):
    ids, after = [], None
    while True:
        page = await store.inboxes.page(app, user, status, after, limit)
        ids += [entry.id for entry in page.items]
        if page.next is None:
            return ids
        after = InboxCursor.parse(page.next)


async def test_a_repeated_delivery_stores_one_entry_and_leaves_it_as_it_was(store):
    one = message(body='NUL \0, "quotes", \\u0000 and 한글')
    await add(store, one, one)
    await store.inboxes.apply("default", "u", "read", [one.id])
    await add(store, one, now=1001.0)
    [entry] = (await store.inboxes.page("default", "u", "active", None, 10)).items
    assert (entry.body, entry.read, entry.created_at.timestamp()) == (one.content.body, True, 1000)


async def test_random_changes_agree_with_a_model_and_touch_no_other_inbox(store, monkeypatch):
    monkeypatch.setattr(inbox_store, "_CHANGES_AT_ONCE", 4)
    rng, order, read, archived = random.Random(7), [], set(), set()
    others = [message("v"), message("u", app="blog")]
    await add(store, *others)
    for step in range(30):
        new = [message() for _ in range(rng.randrange(3))]
        await add(store, *new, now=1000.0 + step // 2)
        order = [each.id for each in reversed(new)] + order
        action = rng.choice(["read", "unread", "archive", "unarchive"])
        chosen = None if rng.random() < 0.3 else rng.sample(order, len(order) // 2)
        given = chosen if chosen is None else chosen + [each.id for each in others]
        await store.inboxes.apply("default", "u", action, given)
        changed = read if action.endswith("read") else archived
        change = changed.difference_update if action.startswith("un") else changed.update
        change(order if chosen is None else chosen)

        unread = [each for each in order if each not in read | archived]
        assert await store.inboxes.unread("default", "u") == len(unread)
        assert await listed(store, status="unread", limit=7) == unread
    assert await listed(store) == [each for each in order if each not in archived]
    assert await listed(store, status="archived") == [each for each in order if each in archived]
    for other in others:
        assert await listed(store, other.to, other.app, "unread") == [other.id]


async def test_entries_are_deleted_when_their_time_is_up(store):
    old, new = message(), message()
    await add(store, old, now=1000.0)
    await add(store, new, now=1050.0)
    await store.delete_expired(1101.0)
    assert await listed(store) == [new.id]


async def test_erasure_empties_an_inbox_and_keeps_queued_messages_out(store):
    queued, elsewhere = message(), message(app="blog")
    await add(store, message())
    await UserEraser(store.database, 1000).erase("default", "u", in_every_app=True)
    later = message(ago=-1)
    assert await add(store, queued, elsewhere, later) == {queued.id}
    assert (await listed(store), await listed(store, app="blog")) == ([later.id], [elsewhere.id])


async def test_an_erasure_that_the_insert_did_not_see_still_removes_the_entry(store, monkeypatch):
    queued, looks = message(), iter([lambda *_: {}, inbox_store.last_erased])
    await UserEraser(store.database, 1000).erase("default", "u", in_every_app=False)
    monkeypatch.setattr(inbox_store, "last_erased", lambda *given: next(looks)(*given))
    assert await add(store, queued) == {queued.id}
    assert await listed(store) == []


async def test_devices_that_mark_everything_at_once_all_succeed(store):
    await add(store, *(message() for _ in range(500)))
    actions = ["read", "archive"] * 3
    await asyncio.gather(*(store.inboxes.apply("default", "u", each, None) for each in actions))
    await store.inboxes.apply("default", "u", "unarchive", None)
    assert await store.inboxes.unread("default", "u") == 0
