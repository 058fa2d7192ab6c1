"""Callers' topics on real Kafka, from a producer to the vendor."""

import asyncio
import json
import signal
import subprocess
import time
from contextlib import asynccontextmanager, closing
from pathlib import Path

import pytest
import pytest_asyncio
from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient
from redis.asyncio import Redis

from pabal.client import AsyncClient
from pabal.framework.backends import open_backends
from pabal.framework.topics import Topics
from pabal.keys.rules import Limits
from pabal.log import Topic
from tests.support.java import classpath
from tests.support.services.kafka import POM
from tests.support.site import fcm_token, open_site_on, push
from tests.support.store import open_store
from tests.support.waiting import until

pytestmark = pytest.mark.asyncio(loop_scope="module")
PARTITIONS = 2
LIMITS = {
    **dict.fromkeys(["orders", "java", "junk", "rewound", "recreated", "revoked"]),
    "slow": Limits(rate=20),
    "stalled": Limits(rate=0.001),
    "limited": Limits(lanes=frozenset({"bulk"}), apps=frozenset({"default"})),
    "staging": Limits(test=True),
}


class Caller:
    """A team with a key and a topic."""

    def __init__(self, site, name, secret):
        self.site, self.name = site, name
        self.headers = {"Authorization": f"Bearer {secret}"}
        self.topic = Topics(site.settings.topics.prefix).requests(name)

    async def publish(self, *requests, key="key", **options):
        """To one partition, so a request that has arrived shows that those before are handled."""
        producer = Producer({**self.site.settings.kafka, "message.max.bytes": 2_000_000})
        for request in requests:
            value = json.dumps(request) if isinstance(request, dict) else request
            producer.produce(self.topic, value, key, **options)
        assert await asyncio.to_thread(producer.flush, 30) == 0

    async def settle(self, **options):
        """Waits until all that was published before has reached the vendor and history."""
        token = fcm_token()
        await self.publish(push({"fcm": token}, reference=token[:40]), **options)
        await self.fate(token[:40])

    async def get(self, path, **query):
        answer = await self.site.http.get(path, params=query, headers=self.headers)
        assert answer.status_code == 200, answer.text
        return answer.json()["items"]

    async def fate(self, reference):
        async def found():
            return await self.get("/v1/messages", reference=reference)

        return await self.site.timeline((await until(found, timeout=60))[0]["id"])

    async def dead_letters(self, count):
        async def listed():
            items = await self.get("/v1/dead-letters")
            return len(items) >= count and sorted(items, key=lambda item: item["offset"])

        return await until(listed, timeout=60)


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def site(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    options = {"partitions": PARTITIONS, "providers": {"android": {}}, "start": False}
    async with open_site_on("cluster", request, folder, **options) as site:
        async with open_store(site.settings) as store:
            site.callers = {
                name: Caller(site, name, (await store.keys.create(name, ["send"], limits))[1])
                for name, limits in LIMITS.items()
            }
        await create_topics(site, *site.callers.values())
        await site.start()
        yield site


async def create_topics(site, *callers):
    async with open_backends(site.settings) as backends:
        retention = site.settings.topics.retention
        await backends.log.create_topics([Topic(each.topic, retention) for each in callers])


def numbers(site, token):
    return [int(json.loads(each.body)["message"]["data"]["n"]) for each in site.received(token)]


async def test_a_record_is_sent_and_its_caller_finds_it_by_reference(site):
    orders, tokens = site.callers["orders"], [fcm_token(), fcm_token()]
    request = push(None, lane="bulk", reference="order-1") | {"to": [{"fcm": t} for t in tokens]}
    await orders.publish(request)
    message = await orders.fate("order-1")
    assert (message["status"], message["caller"]) == ("sent", "orders")
    await until(lambda: all(len(site.received(token)) == 1 for token in tokens))


async def test_a_records_template_is_rendered_in_its_users_language(site):
    token, english = fcm_token(), {"en": {"body": "{{ items | join: ' and ' }}"}}
    template = {"syntax": "liquid", "body": "주문", "locales": english}
    (await site.http.put("/v1/templates/order", json=template)).raise_for_status()
    (await site.http.put("/v1/users/speaker", json={"locale": "en-GB"})).raise_for_status()
    await site.register("speaker", fcm=token)
    request = {"channel": "push", "to": [{"user": "speaker"}], "template": "order"}
    await site.callers["orders"].publish(request | {"variables": {"items": ["rice", "cola"]}})
    [sent] = await until(lambda: site.received(token))
    assert json.loads(sent.body)["message"]["notification"] == {"body": "rice and cola"}


async def test_records_of_one_key_keep_their_order(site):
    token = fcm_token()
    requests = [push({"fcm": token}, n, ordering_key="cart") for n in range(60)]
    for n in range(0, 60, 10):  # Looking up an idempotency key must not let later ones overtake.
        await site.callers["orders"].publish(requests[n], headers={"idempotency-key": f"cart-{n}"})
        await site.callers["orders"].publish(*requests[n + 1 : n + 10])
    await until(lambda: len(site.received(token)) >= 60)
    assert numbers(site, token) == list(range(60))


async def test_an_idempotency_key_is_shared_with_http(site):
    orders, token = site.callers["orders"], fcm_token()
    request, headers = push({"fcm": token}, 1, reference="twice"), {"idempotency-key": "order-2"}
    await orders.publish(request, request, push({"fcm": token}, 2), headers=headers)
    message = await orders.fate("twice")
    assert await site.send(request, **orders.headers, **headers) == [message["id"]]
    [refused] = await orders.dead_letters(1)
    assert refused["error"]["code"] == "idempotency_key_reused"
    assert refused["idempotency_key"] == "order-2"
    await orders.settle()
    assert numbers(site, token) == [1]


async def test_the_ttl_counts_from_the_records_time(site):
    orders, token = site.callers["orders"], fcm_token()
    then = int(time.time() - 3600) * 1000
    late, in_time = (push({"fcm": token}, ttl, ttl=ttl, reference=str(ttl)) for ttl in (60, 7200))
    await orders.publish(late, in_time, timestamp=then)
    assert [(await orders.fate(ttl))["status"] for ttl in ("60", "7200")] == ["expired", "sent"]
    assert numbers(site, token) == [7200]


async def test_junk_gets_the_apis_own_errors_and_only_its_caller_sees_them(site):
    junk, to = site.callers["junk"], {"fcm": fcm_token()}
    values = [
        b"\xff\xfe",
        b"[" * 100_000,
        b"",
        json.dumps(push(to, colour="red", reference="r-1")),
        json.dumps(push({"phone": "1"})),
        json.dumps(push(to, body="x" * 1_040_000)),  # Too large to copy.
    ]
    await junk.publish(*values, None, headers={"pabal.dead.refusal": "{", "empty": None})
    await junk.publish(push(to), timestamp=int(time.time() + 3600) * 1000)
    *invalid, tombstone, early = await junk.dead_letters(len(values) + 2)
    for value, letter in zip(values, invalid, strict=True):
        answer = await site.http.post("/v1/messages", content=value, headers=junk.headers)
        assert letter["error"] == answer.json()
    assert invalid[3]["reference"] == "r-1"
    assert tombstone["cause"] == "request_refused: malformed_json"
    assert early["cause"] == "request_refused: record_from_the_future"
    async with AsyncClient(site.url, junk.headers["Authorization"].split()[1]) as client:
        listed = (await client.refused_requests()).items
    assert [each.error.field for each in listed if each.reference == "r-1"] == ["colour"]
    other = site.callers["slow"]
    assert await other.get("/v1/dead-letters", caller="junk", topic=junk.topic) == []
    await junk.settle()
    assert site.received(to["fcm"]) == []


async def test_the_callers_limits_apply(site):
    limited, staging, to = site.callers["limited"], site.callers["staging"], {"fcm": fcm_token()}
    await limited.publish(push(to, lane="realtime"))
    await staging.publish(push(to, reference="rehearsal"))
    assert (await limited.dead_letters(1))[0]["error"]["code"] == "lane_not_allowed"
    assert (await staging.fate("rehearsal"))["status"] == "sent"
    assert site.received(to["fcm"]) == []


async def test_a_rate_delays_its_own_caller_and_loses_nothing(site):
    stalled, slow = fcm_token(), fcm_token()
    await site.callers["stalled"].publish(*(push({"fcm": stalled}, n) for n in range(3000)))
    await until(lambda: site.received(stalled))
    await site.callers["slow"].publish(*(push({"fcm": slow}, n) for n in range(50)))
    await until(lambda: len(site.received(slow)) >= 50)
    assert sorted(numbers(site, slow)) == list(range(50))
    assert numbers(site, stalled) == [0]
    assert await site.callers["stalled"].get("/v1/dead-letters") == []


async def test_with_no_live_key_records_are_refused_until_they_are_replayed(site):
    revoked, token = site.callers["revoked"], fcm_token()
    async with open_store(site.settings) as store:
        await store.keys.revoke("revoked")
    await asyncio.sleep(1.1)  # Keys are cached for a second.
    await revoked.publish(push({"fcm": token}, 1, reference="replayed"))
    await revoked.publish(push({"user": "leaver"}))
    await until(lambda: dead_letter_count(site, "request_refused: unauthorized", 2))
    assert (await site.http.delete("/v1/users/leaver")).is_success
    revoked.headers = await site.create_key("revoked", "send")
    job = (await site.http.post("/v1/dead-letters/replay", json={"caller": "revoked"})).json()
    assert job["total"] == 1
    assert (await revoked.fate("replayed"))["status"] == "sent"
    assert numbers(site, token) == [1]


async def dead_letter_count(site, cause, count):
    page = (await site.http.get("/v1/dead-letters", params={"cause": cause})).json()
    return len(page["items"]) == count


@asynccontextmanager
async def java_producer(caller):
    options = ["-Xmx128m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-cp", classpath(POM)]
    arguments = caller.site.settings.kafka["bootstrap.servers"], caller.topic, caller.topic
    source = Path(__file__).parent / "java" / "Outbox.java"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    java = await asyncio.create_subprocess_exec("java", *options, source, *arguments, **pipes)

    async def transaction(token, ns, *ending):
        sends = [f"send order-{n} {json.dumps(push({'fcm': token}, n))}" for n in ns]
        for command in ("begin", *sends, "flush", *ending):
            java.stdin.write(f"{command}\n".encode())
            while (line := await java.stdout.readline()) != b"ok\n":
                assert line, "the producer has ended"

    try:
        yield transaction
    finally:
        java.send_signal(signal.SIGKILL)
        await java.wait()


async def test_a_java_producers_committed_requests_arrive_once_and_no_others(site):
    java, token = site.callers["java"], fcm_token()
    async with java_producer(java) as transaction:
        await transaction(token, range(20), "commit")
        await transaction(token, range(100, 120), "abort")
        await transaction(token, range(20, 40), "commit")
        await transaction(token, range(200, 220))  # It is killed with this one open.
    await until(lambda: len(site.received(token)) >= 40, timeout=60)
    await java.publish(push({"fcm": token}, 40))
    await site.callers["orders"].settle()
    assert sorted(numbers(site, token)) == list(range(40))  # Only its own topic waits.
    async with java_producer(java) as transaction:  # Starting again aborts what was open.
        await transaction(token, range(41, 60), "commit")
        await transaction(token, range(300, 320), "abort")
    for partition in range(PARTITIONS):
        await java.settle(partition=partition)
    await until(lambda: len(site.received(token)) >= 60)
    assert sorted(numbers(site, token)) == list(range(60))


async def test_a_topic_that_is_added_later_or_anew_is_read_without_a_restart(site):
    recreated, token, now = site.callers["recreated"], fcm_token(), int(time.time()) * 1000
    await recreated.publish(push({"fcm": token}, 1, reference="old"), timestamp=now)
    old = await recreated.fate("old")
    admin = AdminClient(site.settings.kafka)
    await asyncio.to_thread(admin.delete_topics([recreated.topic])[recreated.topic].result)
    assert (await site.pabal("ingest", "add", "recreated")).stdout.strip() == recreated.topic
    await recreated.publish(push({"fcm": token}, 2, reference="new"), timestamp=now)
    await create_topics(site, late := Caller(site, "tests", ""))
    late.headers = {}
    new = await recreated.fate("new")  # It has the old one's partition, offset and timestamp.
    assert (new["status"], numbers(site, token)) == ("sent", [1, 2])
    assert new["id"] != old["id"]
    await late.settle()


async def test_the_operator_sees_each_topics_key_and_backlog(site):
    listed, refused, doctor = await asyncio.gather(
        site.pabal("ingest", "list", "--json"),
        site.pabal("ingest", "add", "nobody"),
        site.pabal("doctor", "--json"),
    )
    assert {each["caller"] for each in json.loads(listed.stdout) if each["key"]} >= set(LIMITS)
    assert refused.returncode == 1
    assert "no live key" in refused.stderr
    assert "kafka.requests" in doctor.stdout


async def test_reading_again_sends_nothing_again(site):
    rewound, token = site.callers["rewound"], fcm_token()
    await rewound.publish(*(push({"fcm": token}, n) for n in range(20)), b"junk")
    await rewound.publish(push({"fcm": token}, 20), headers={"idempotency-key": "k"})
    await rewound.settle()
    ids = {each["id"] for each in await rewound.get("/v1/messages")}
    for has_markers in (True, False):  # Without them, it is as after a crash before their write.
        assert await site.stop() == 0
        await asyncio.to_thread(rewind, site, rewound.topic)
        if not has_markers:
            await forget_records(site)
        await site.start()
        await rewound.settle()
        assert sorted(numbers(site, token)) == list(range(21))
        handled = await site.metric("pabal_request_records_total", caller="rewound")
        assert handled == (1 if has_markers else 25)
    assert len({each["id"] for each in await rewound.get("/v1/messages")} - ids) == 2
    assert len(await rewound.dead_letters(1)) == 1


def rewind(site, topic):
    group = Topics(site.settings.topics.prefix).requests_group
    with closing(Consumer({**site.settings.kafka, "group.id": group})) as consumer:
        starts = [TopicPartition(topic, number, 0) for number in range(PARTITIONS)]
        consumer.commit(offsets=starts, asynchronous=False)


async def forget_records(site):
    """Deletes the records' markers and all idempotency keys, and keeps the deliveries' markers."""
    async with Redis.from_url(site.settings.redis.url) as redis:
        prefix = site.settings.topics.prefix
        markers, keys = await redis.keys(f"{prefix}:m:{{r*"), await redis.keys(f"{prefix}:k:*")
        assert markers
        assert keys
        await redis.delete(*markers, *keys)
