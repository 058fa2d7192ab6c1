"""How much of history one request may read."""

import csv
import time

import pytest
import pytest_asyncio

from pabal.domain.masking import masked
from pabal.users.store import UserProfile
from tests.history.samples import accepted, id_at, step
from tests.limits.watching import watched
from tests.support.site import phone
from tests.support.store import open_store

pytestmark = pytest.mark.asyncio(loop_scope="module")


async def remember(site, messages, steps=()):
    async with open_store(site.settings) as store:
        await store.history.write(messages, list(steps))


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def many(running_site):
    """The ids of 100,000 messages, newest first, and a time before which there is one more."""
    site, _ = running_site
    since = int(time.time()) - 60
    keys = [id_at(since + 1, n) for n in range(100_000)]
    every = [accepted(0, id=key) for key in (id_at(since - 1), *keys)]
    for start in range(0, len(every), 10_000):  # The server needs its turns at the file.
        await remember(site, every[start : start + 10_000])
    return keys[::-1], since


@pytest.mark.usefixtures("many")
async def test_an_export_past_the_limit_is_refused(site):
    answer = await site.http.get("/v1/messages/export?caller=shop")
    assert answer.status_code == 422
    assert answer.json()["code"] == "too_many_messages"


async def test_an_export_at_the_limit_is_whole(running_site, many):
    keys, since = many
    with watched(*running_site, seconds=60) as site:
        answer = await site.http.get(f"/v1/messages/export?caller=shop&since={since}")
    assert [row[0] for row in csv.reader(answer.text.splitlines()[1:])] == keys


async def test_a_phone_finds_the_texts_that_0_1_1_sent_to_twenty_of_its_users(site):
    number, users, now = phone(), [f"sharer-{n}" for n in range(21)], time.time()
    async with open_store(site.settings) as store:
        for user in users:
            await store.users.put("default", user, UserProfile(phone=number))
    texts = [
        accepted(0, id=id_at(now, n), caller="bank", channel="sms", to=user)
        for n, user in enumerate(users)
    ]
    await remember(site, texts, [step(0, message_id=t.id, address=masked(number)) for t in texts])
    answer = await site.http.get("/v1/messages", params={"phone": number})
    assert len(answer.json()["items"]) == 20
