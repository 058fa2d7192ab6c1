"""The inbox's rows: sending to it, reading it, and changing it."""

import asyncio
from functools import partial

from benchmarks import peers
from benchmarks.rig import post, to_user
from benchmarks.width.work import Case

_CALLS_AT_ONCE = 16


def _entries(to):
    return {"channel": "inbox", "lane": "bulk", "to": to, "title": peers.TITLE, "body": peers.BODY}


async def _sending(platform, count, recipient=to_user):
    platform.expect(count, vendor=None)
    return partial(post, platform.site, platform.numbers(count), recipient, _entries)


async def _user_with(platform, count):
    """Return a new user who has so many unread entries."""
    to = to_user(*platform.numbers(1))
    await (await _sending(platform, count, lambda _: to))()
    await platform.settle()
    return to["user"]


async def _listing(platform, count):
    async def act():
        page = await read()
        seen = len(page.items)
        while page.next:
            page = await read(page.next)
            seen += len(page.items)
        assert seen == count

    read = partial(platform.async_client.inbox, await _user_with(platform, count), limit=100)
    return act


async def _marking(platform, count):
    user = await _user_with(platform, count)
    return partial(platform.async_client.mark_inbox, user, "read", "all")


async def _polling(platform, count):
    """Each user asks once, since one user's requests have a rate limit."""

    async def poll(tokens):
        for token in tokens:
            headers = {"Authorization": f"Bearer {token}"}
            (await platform.site.http.get("/v1/me/inbox/count", headers=headers)).raise_for_status()

    create = platform.client.create_user_token
    tokens = iter([create(f"user-{n}").token for n in platform.numbers(count)])
    return lambda: asyncio.gather(*(poll(tokens) for _ in range(_CALLS_AT_ONCE)))


CASES = [
    Case("Inbox: sending", _sending, 4000),
    Case("Inbox: paging through one user's entries", _listing, 2000, 1, True),
    Case("Inbox: marking all as read", _marking, 2000),
    Case("Inbox: unread counts with user tokens, 16 at once", _polling, 400),
]
