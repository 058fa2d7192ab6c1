"""Digests through a running platform. They go to the inbox, where their text is easy to read."""

import asyncio
import itertools
import json
import signal
import sqlite3
from contextlib import closing

import pytest
import pytest_asyncio

from tests.channels.test_channels import put
from tests.docs.test_examples import run_python
from tests.keys.test_api import bearer, create
from tests.support.site import open_site, open_site_on

pytestmark = pytest.mark.asyncio(loop_scope="module")
LIKES = "{{ digest.count }}:{% for item in digest.items %} {{ item.name }}{% endfor %}"
_users = (f"user-{n}" for n in itertools.count())


async def set_up(site):
    await put(site, "/v1/categories/likes", {"optional": True, "digest": {"window": 1}})
    await put(site, "/v1/categories/slow", {"digest": {"window": 3600}})
    await put(site, "/v1/templates/likes", {"syntax": "liquid", "body": LIKES})


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def site(tmp_path_factory):
    async with open_site(tmp_path_factory.mktemp("site"), providers={"android": {}}) as site:
        site.key = site.http.headers["Authorization"].removeprefix("Bearer ")
        await set_up(site)
        yield site


def like(user, name="Kim", **fields):
    to = [{"user": user, "variables": {"name": name}}]
    return {"channel": "inbox", "to": to, "template": "likes", "category": "likes", **fields}


async def digest_of(site, ids):
    """The timeline of the one digest that all these messages point to."""
    originals = await asyncio.gather(*map(site.timeline, ids))
    assert {(each["status"], each["reason"]) for each in originals} == {("suppressed", "digested")}
    [digest_id] = {each["digest"] for each in originals}
    return await site.timeline(digest_id)


async def bodies(site, user):
    page = (await site.http.get(f"/v1/users/{user}/inbox")).json()
    return [item["body"] for item in page["items"]]


def is_waiting(message):
    return (message["status"], message["reason"]) == ("scheduled", "digest")


def sql(site, statement, *values):
    with closing(sqlite3.connect(site.settings.data_dir / "store.db", timeout=30)) as db, db:
        return db.execute(statement, values).fetchall()


def end_windows(site):
    sql(site, "UPDATE digest_items SET due_at = 1 WHERE due_at IS NOT NULL")


async def test_a_windows_messages_become_one_with_a_fallback_and_the_next_window_another(site):
    user = next(_users)
    pushes = [like(user, name, channel="push", fallback=["inbox"]) for name in "ABC"]
    digest = await digest_of(site, await site.send(*pushes))
    assert (digest["status"], digest["category"], digest["digest"]) == ("sent", "likes", None)
    await digest_of(site, await site.send(like(user, "D")))
    assert await bodies(site, user) == ["1: D", "3: A B C"]


async def test_a_digest_that_is_too_long_shows_fewer_items_and_the_true_count(site):
    user, names = next(_users), [f"{n:03}" * 100 for n in range(300)]
    to = [{"user": user, "variables": {"name": name}} for name in names]
    ids = await site.send(like(user, to=to, lane="bulk"))
    await digest_of(site, [ids[0], ids[-1]])
    assert await bodies(site, user) == [f"300: {' '.join(names[-20:])}"]


async def test_preferences_and_test_keys_apply_to_the_digest(site):
    user, testing = next(_users), bearer((await create(site, "staging", test=True))["secret"])
    assert (await digest_of(site, await site.send(like(user), **testing)))["status"] == "sent"
    await put(site, f"/v1/users/{user}/preferences", {"categories": {"likes": {"inbox": False}}})
    assert (await digest_of(site, await site.send(like(user))))["reason"] == "preference"
    assert await bodies(site, user) == []


async def test_cancelled_and_erased_messages_are_left_out_and_leave_no_variables(site):
    user, erased = next(_users), next(_users)
    requests = like(user, "Kept"), like(user, "Secret"), like(erased, "Secret")
    ids = await site.send(*(request | {"category": "slow"} for request in requests))
    await asyncio.gather(*(site.timeline(each, when=is_waiting) for each in ids))
    assert (await site.http.post(f"/v1/messages/{ids[1]}/cancel")).json()["status"] == "cancelled"
    answer = await site.http.delete(f"/v1/users/{erased}")
    assert answer.is_success, answer.text
    assert sql(site, "SELECT id FROM digest_items WHERE request LIKE '%Secret%'") == []
    end_windows(site)
    await digest_of(site, ids[:1])
    assert (await bodies(site, user), await bodies(site, erased)) == (["1: Kept"], [])


async def test_a_cancel_after_the_window_has_ended_does_not_claim_success(site):
    user = next(_users)
    [sent] = await site.send(like(user, category="slow"))
    await site.timeline(sent, when=is_waiting)
    # As if another process had claimed the digest and were writing it to the log.
    claim = "UPDATE digest_items SET group_key = NULL, digest_id = ?, due_at = 9e9 WHERE id = ?"
    sql(site, claim, sent, sent)
    answer = await site.http.post(f"/v1/messages/{sent}/cancel")
    assert (answer.status_code, answer.json()["cancellation"]["state"]) == (202, "pending")
    sql(site, "DELETE FROM digest_items WHERE id = ?", sent)


async def test_a_message_that_went_into_a_digest_was_cancelled_too_late(site):
    await digest_of(site, ids := await site.send(like(next(_users))))
    cancel = "INSERT INTO cancellations (message_id, at, keep_until) VALUES (?, 1, 9e9)"
    sql(site, cancel, ids[0])
    assert (await site.timeline(ids[0]))["cancellation"]["state"] == "too_late"


async def test_a_new_version_of_the_template_does_not_change_or_lose_a_waiting_digest(site):
    user = next(_users)
    await put(site, "/v1/templates/changing", {"syntax": "liquid", "body": LIKES})
    [sent] = await site.send(like(user, template="changing", category="slow"))
    await site.timeline(sent, when=is_waiting)
    await put(site, "/v1/templates/changing", {"syntax": "liquid", "body": "{{ absent }}"})
    end_windows(site)
    await digest_of(site, [sent])
    assert await bodies(site, user) == ["1: Kim"]


@pytest.mark.parametrize("count", [2, 3])
async def test_an_error_that_only_a_larger_digest_would_meet_is_refused_at_once(site, count):
    body = f"Hi{{% if digest.count == {count} %}}{{{{ others }}}}{{% endif %}}"
    await put(site, "/v1/templates/plural", {"syntax": "liquid", "body": body})
    batch = {"messages": [like("u"), like("u", template="plural")]}
    problem = (await site.http.post("/v1/messages/batch", json=batch)).json()
    assert problem.get("field") == "messages[1].to[0].variables.others"
    assert f"in a digest of {count}" in problem["detail"]


async def test_messages_fail_if_their_digest_cannot_be_rendered(site):
    body = "Hi{% if digest.count > 3 %}{{ absent }}{% endif %}"
    await put(site, "/v1/templates/faulty", {"syntax": "liquid", "body": body})
    sent = await site.send(*[like("u", template="faulty", channel="push", fallback=["inbox"])] * 4)
    message = await site.timeline(sent[0])
    assert (message["status"], message["reason"]) == ("failed", "digest_failed")


@pytest.mark.parametrize(
    ("fields", "field"),
    [
        ({"template": None, "body": "Hi"}, "template"),
        ({"ordering_key": "a"}, "ordering_key"),
        ({"channel": "push", "to": [{"fcm": "token"}]}, "to[0]"),
        ({"variables": {"large": "a" * 80_000}}, "variables"),
        ({"variables": {"deep": json.loads("[" * 320 + "]" * 320)}}, "variables"),
        ({"to": [{"user": "u"}]}, "to[0].variables"),
    ],
)
async def test_a_request_that_cannot_be_digested_is_refused_at_once(site, fields, field):
    answer = await site.http.post("/v1/messages", json=like("u", **fields))
    assert answer.status_code == 422
    assert answer.json()["field"].startswith(field)


async def test_the_guide_sends_three_likes_as_one(site):
    await run_python(site, "guides/digests.md", site.key)


async def test_a_digest_that_a_crash_makes_it_send_again_arrives_once(site):
    user = next(_users)
    await site.register(user, fcm="token-of-a-digest")
    ids = await site.send(*(like(user, name, channel="push", category="slow") for name in "AB"))
    await asyncio.gather(*(site.timeline(each, when=is_waiting) for each in ids))
    waiting = sql(site, "SELECT message, request, id FROM digest_items WHERE id IN (?, ?)", *ids)
    await site.stop(signal.SIGKILL)
    end_windows(site)
    await site.start()
    digest = await digest_of(site, ids)

    # As if the process had died after writing the digest to the log.
    await site.stop(signal.SIGKILL)
    for row in waiting:
        claimed = "digest_id = ?, due_at = 1, message = ?, request = ?"
        sql(site, f"UPDATE digest_items SET {claimed} WHERE id = ?", digest["id"], *row)
    await site.start()
    await digest_of(site, await site.send(like(user, "C", channel="push")))
    assert sql(site, "SELECT id FROM digest_items WHERE digest_id = ?", digest["id"]) == []
    assert len(site.received("token-of-a-digest")) == 2


async def test_it_works_on_a_cluster(request, tmp_path):
    async with open_site_on("cluster", request, tmp_path, partitions=3, providers={}) as site:
        await set_up(site)
        await digest_of(site, await site.send(*(like("u", name) for name in "ABC")))
        assert await bodies(site, "u") == ["3: A B C"]
