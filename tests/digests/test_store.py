"""The table of waiting messages, on PostgreSQL and SQLite."""

import asyncio
import itertools
import time

from msgspec.structs import replace

from pabal.digests.store import LEASE
from pabal.domain.ids import message_id
from pabal.domain.messages import Content, DigestPart, Message
from pabal.erasure.users import UserEraser

_serials = itertools.count()


def new_id():
    return message_id(int(time.time() - 1) * 1000, next(_serials))


def like(user="u", **fields):
    message = Message(1, new_id(), "feed", "push", "bulk", "user", user, Content("Hi"), 1e10)
    return replace(message, digest=DigestPart(60, "{}"), **fields)


async def claimed(store, now):
    """The message ids of each digest that is due, by the digest's id."""
    digests = await store.digests.claim(now, now, new_id, 100)
    return {key: [item.message.id for item in await store.digests.items(key)] for key in digests}


async def test_a_window_starts_with_its_first_message_and_takes_all_of_its_group(store):
    first, second, later = like(), like(), like()
    apart = [like("v"), like(app="blog"), like(test=True), like(caller="x"), like(template="t")]
    await store.digests.add([first, *apart], 1000)
    await store.digests.add([second], 1059)
    assert await claimed(store, 1059.5) == {}
    digests = await claimed(store, 1060)
    assert sorted(digests.values()) == [[first.id, second.id], *([each.id] for each in apart)]

    await store.digests.add([later], 1061)
    await store.digests.finish(digests)
    assert await store.digests.next_due() == 1121
    assert list((await claimed(store, 1121)).values()) == [[later.id]]


async def test_after_a_crash_a_digest_keeps_its_id_and_messages_and_a_replay_adds_nothing(store):
    messages = [like(), like()]
    await store.digests.add(messages, 1000)
    before = await claimed(store, 1060)
    await store.digests.add([*messages, late := like()], 1061)
    assert await claimed(store, 1059 + LEASE) == {}
    assert await claimed(store, 1060 + LEASE) == before

    await store.digests.finish(before)
    await store.digests.add(messages, 1100)
    assert list((await claimed(store, 2000)).values()) == [[late.id]]


async def test_processes_that_race_give_each_message_to_one_digest(store, open_store):
    messages = [like(f"u{n % 20}") for n in range(100)]
    await store.digests.add(messages, 1000)
    shares = await asyncio.gather(*(claimed(each, 1060) for each in (store, open_store()) * 2))
    digests = [ids for share in shares for ids in share.values()]
    assert sorted(digests) == sorted([each.id for each in messages[n::20]] for n in range(20))


async def test_an_erased_users_messages_join_no_digest(store):
    await store.digests.add([like()], 1000)
    await UserEraser(store.database, 1000).erase("default", "u", in_every_app=False)
    await store.digests.add([like(template="another")], 1000)
    assert list((await claimed(store, 1060)).values()) == [[]]
