"""Dead letters, from a vendor's refusal to their replay."""

import asyncio
import json
import signal

import pytest
import pytest_asyncio

from pabal.framework.backends import open_backends
from pabal.framework.topics import Topics
from pabal.log import Produce
from pabal.simulator import faults
from tests.support.site import fcm_token, open_site_on, phone, push
from tests.support.waiting import until

pytestmark = pytest.mark.asyncio(loop_scope="module")
PATH = "/v1/dead-letters"
OPTIONS = {"lane": "attempts = 2", "providers": {"android": {}, "solapi": {}}, "window": 4}


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def site(request, tmp_path_factory):
    async with open_site_on("cluster", request, tmp_path_factory.mktemp("site"), **OPTIONS) as site:
        yield site


async def letters(site, count, **query):
    async def filed():
        page = (await site.http.get(PATH, params=query)).json()
        return sum(group["count"] for group in page["groups"]) >= count

    await until(filed)
    return (await site.http.get(PATH, params=query)).json()  # Items are read before the counts.


async def kill(site, caller, *requests):
    """The ids of messages that FCM failed until they were given up. It is well again now."""
    site.vendors.fcm.inject(faults.Answer(503))
    ids = await site.send(*requests, **await site.create_key(caller, "send"))
    for message_id in ids:
        await site.timeline(message_id)
    site.vendors.fcm.heal()
    await letters(site, len(ids), caller=caller)
    return ids


async def job_state(site, job, when):
    async def reached():
        now = (await site.http.get(f"{PATH}/jobs/{job['id']}")).json()
        return when(now) and now

    return await until(reached, timeout=60)


async def run(site, action="replay", **body):
    """The counts of a job, once it is done."""
    answer = await site.http.post(f"{PATH}/{action}", json=body)
    assert answer.status_code == 202, answer.text
    job = await job_state(site, answer.json(), lambda job: job["state"] == "done")
    fates = ("replayed", "expired", "got_through", "discarded", "under_way", "no_topic")
    return {fate: job[fate] for fate in fates if job[fate]}


async def is_sent(site, message_id):
    return await site.timeline(message_id, lambda m: m["final"] and m["status"] == "sent")


def taken(site, token):
    return sum(push.accepted for push in site.received(token))


async def test_letters_are_grouped_and_paged_and_show_only_content_that_is_kept(site):
    token = fcm_token()
    hidden, kept = await kill(
        site,
        "reader",
        push({"fcm": token}, body="code 4711"),
        push({"fcm": token}, keep_content=True, lane="bulk"),
    )

    first = await letters(site, 2, caller="reader", limit=1)
    rest = (await site.http.get(PATH, params={"caller": "reader", "cursor": first["next"]})).json()

    [group] = first["groups"]
    assert (group["cause"], group["count"]) == ("out_of_attempts: android: UNAVAILABLE", 2)
    by_message = {letter["message"]: letter for letter in first["items"] + rest["items"]}
    assert (by_message[hidden]["content"], rest["next"]) == (None, None)
    assert by_message[kept]["content"]["body"] == "On its way"
    assert by_message[kept]["to"] == (await site.timeline(kept))["to"]
    assert "code 4711" not in json.dumps([first, rest])
    assert token not in json.dumps([first, rest])
    query = {"caller": "reader", "cause": "out_of_attempts", "provider": "android", "lane": "bulk"}
    assert [item["message"] for item in (await letters(site, 1, **query))["items"]] == [kept]

    assert await run(site, "discard", **query) == {"discarded": 1}
    assert await run(site, caller="reader", dry_run=True) == {"replayed": 1}


async def test_replays_at_the_same_moment_send_once_and_a_dry_run_nothing(site):
    tokens = [fcm_token() for _ in range(20)]
    ids = await kill(site, "twice", *(push({"fcm": token}) for token in tokens))

    assert await run(site, caller="twice", dry_run=True) == {"replayed": 20}
    assert not any(taken(site, token) for token in tokens)
    both = await asyncio.gather(*(run(site, caller="twice", rate=40) for _ in range(2)))

    assert sum(job.get("replayed", 0) for job in both) == 20
    assert await run(site, caller="twice") == {}
    for message_id in ids:
        message = await is_sent(site, message_id)
        assert [len(delivery["attempts"]) for delivery in message["deliveries"]] == [2, 1]
    assert [taken(site, token) for token in tokens] == [1] * 20


async def test_a_replay_that_fails_again_has_fresh_attempts_and_is_a_new_letter(site):
    token = fcm_token()
    [message_id] = await kill(site, "again", push({"fcm": token}, ordering_key="k"))
    site.vendors.fcm.inject(faults.Answer(503, count=2))

    assert await run(site, message=message_id) == {"replayed": 1}
    await letters(site, 1, message=message_id)
    await site.timeline(message_id, lambda m: m["final"] and len(m["deliveries"]) == 2)
    assert await run(site, message=message_id) == {"replayed": 1}

    await is_sent(site, message_id)
    assert [push.accepted for push in site.received(token)] == [False] * 4 + [True]


async def test_a_message_that_got_through_by_its_fallback_is_not_sent_again(site):
    token = fcm_token()
    await site.register("fallen", fcm=token)
    await site.http.put("/v1/users/fallen", json={"phone": phone()})
    [message_id] = await kill(site, "fallen", push({"user": "fallen"}, fallback=["sms"]))

    assert (await site.timeline(message_id))["status"] == "delivered"
    assert await run(site, caller="fallen") == {"got_through": 1}
    assert not taken(site, token)


async def test_a_message_whose_fallback_failed_too_is_replayed(site):
    token = fcm_token()
    await site.register("phoneless", fcm=token)
    [message_id] = await kill(site, "phoneless", push({"user": "phoneless"}, fallback=["sms"]))

    assert await run(site, caller="phoneless") == {"replayed": 1}
    await is_sent(site, message_id)
    assert taken(site, token) == 1


async def test_junk_is_one_group_shows_nothing_and_goes_back_only_to_our_topics(site):
    topics = Topics(site.settings.topics.prefix)
    home = topics.send("bulk", "android")
    junk = [b'{"v": "s3cret"}', b'{"v": 1, "message": {"lane": "s3cret"}}', b"\xff", None]
    strays = [
        {"pabal.dead.topic": topic, "pabal.dead.cause": "out_of_attempts: s3cret"}
        for topic in ("s3cret", f"{topics.prefix}.gone", topics.dead_letters)
    ]
    async with open_backends(site.settings) as backends:
        await backends.log.append(
            [Produce(home, value, b"key", {"own": b"\0"}) for value in junk]
            + [Produce(topics.dead_letters, b"s3cret", None, h) for h in (*strays, None)]
        )

    page = await letters(site, 8, cause="unreadable")

    assert [(group["cause"], group["count"]) for group in page["groups"]] == [("unreadable", 8)]
    assert "s3cret" not in (await site.http.get(PATH)).text
    assert await run(site, cause="unreadable") == {"replayed": 4, "no_topic": 4}
    again = await letters(site, 4, topic=home, cause="unreadable", lane="bulk")
    before = {letter["offset"] for letter in page["items"] if letter["topic"] == home}
    assert min(letter["offset"] for letter in again["items"]) > max(before)


async def test_the_commands_count_list_and_replay(site):
    [message_id] = await kill(site, "typed", push({"fcm": fcm_token()}))
    key = "--key", site.http.headers["Authorization"].split()[1]

    groups, listed, refused = await asyncio.gather(
        site.pabal("dead-letters", *key),
        site.pabal("dead-letters", *key, "list", "--caller", "typed"),
        site.pabal("dead-letters", "discard", *key),
    )
    replayed = await site.pabal("dead-letters", "replay", "--caller", "typed", *key)

    assert "out_of_attempts: android: UNAVAILABLE" in groups.stdout
    assert message_id in listed.stdout
    assert "--all" in refused.stderr
    assert replayed.stdout.endswith("done: 1 of 1 letters\n  1 replayed\n")


async def test_a_slow_replay_can_be_cancelled_and_another_outlives_a_kill(request, tmp_path):
    async with open_site_on("embedded", request, tmp_path, **OPTIONS) as site:
        tokens = [fcm_token() for _ in range(12)]
        ids = await kill(site, "slow", *(push({"fcm": token}) for token in tokens))

        async def started(rate):
            job = (await site.http.post(f"{PATH}/replay", json={"rate": rate})).json()
            return await job_state(site, job, lambda job: job["done"])

        crawling = await started(rate=0.001)
        cancelled = (await site.http.post(f"{PATH}/jobs/{crawling['id']}/cancel")).json()
        assert (cancelled["state"], cancelled["done"], cancelled["total"]) == ("cancelled", 1, 12)

        job = await started(rate=2.5)
        await site.stop(signal.SIGKILL)
        in_flight = {token for token in tokens if taken(site, token)}
        await site.start()

        job = await job_state(site, job, lambda job: job["state"] == "done")
        assert (job["replayed"], job["total"]) == (11, 11)
        for message_id in ids:
            await is_sent(site, message_id)
        assert len(in_flight) < len(tokens)
        assert {taken(site, token) for token in set(tokens) - in_flight} == {1}
