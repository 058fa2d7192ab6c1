"""Kafka, Redis and PostgreSQL going away and coming back."""

import signal

import pytest
from confluent_kafka.admin import AdminClient, AlterConfigOpType, ConfigEntry, ConfigResource

from tests.support.guarantees import check_bounded_repeats, check_no_loss
from tests.support.services import kafka_server, postgres_server, redis_server
from tests.support.site import (
    BACK_ENDS,
    cluster_toml,
    fcm_token,
    open_site,
    open_site_on,
    phone,
    push,
    text,
)
from tests.support.traffic import Traffic
from tests.support.waiting import until, until_sync

KEY = {"Idempotency-Key": "batch-1"}


async def post(site, requests, headers):
    return await site.http.post("/v1/messages/batch", json={"messages": requests}, headers=headers)


def assert_try_again(answer, code):
    assert (answer.status_code, answer.json()["code"]) == (503, code)
    assert answer.headers["retry-after"] == "1"


@pytest.mark.parametrize("back_end", BACK_ENDS)
async def test_an_idempotency_key_outlives_a_crash(back_end, request, tmp_path):
    async with open_site_on(back_end, request, tmp_path) as site:
        requests = Traffic(site).to("fcm", 50)
        first = await site.send(*requests, **KEY)
        for message_id in first:
            await site.timeline(message_id)
        await site.stop(signal.SIGKILL)
        await site.start()
        assert await site.send(*requests, **KEY) == first
        await until(lambda: site.reaches("pabal_replays_absorbed_total", 50), timeout=90)
        assert site.vendors.fcm.counts.received == 50


async def test_a_batch_refused_half_way_is_completed_by_its_repeat(request, tmp_path, kafka):
    async with open_site_on("cluster", request, tmp_path) as site:
        traffic = Traffic(site)
        requests = traffic.to("fcm", 50) + traffic.to("apns", 50)
        await site.fate(push({"fcm": fcm_token()}))
        topic = f"{site.settings.topics.prefix}.send.realtime.ios"
        set_topic(kafka, topic, "max.message.bytes", "100")
        assert_try_again(await post(site, requests, KEY), "log_unavailable")
        await until(lambda: site.vendors.fcm.counts.accepted == 51)
        assert site.vendors.apns.received == []

        set_topic(kafka, topic, "max.message.bytes", "1048588")
        await until(lambda: accepted(site, requests, KEY))
        sent = await traffic.send(requests, **KEY)
        for message in sent:
            assert (await site.timeline(message.id))["status"] == "sent"
        check_no_loss(sent, traffic.arrivals())
        assert check_bounded_repeats(traffic.arrivals()) == {}


async def test_a_text_is_sent_once_though_the_log_refuses_its_record(request, tmp_path, kafka):
    async with open_site_on("cluster", request, tmp_path, providers={"solapi": {}}) as site:
        topic = f"{site.settings.topics.prefix}.receipts.realtime"
        set_topic(kafka, topic, "max.message.bytes", "100")
        [message_id] = await site.send(text(phone()))
        await until(lambda: site.log_file.read_text().count("waiting for a back end") >= 6)
        set_topic(kafka, topic, "max.message.bytes", "1048588")
        assert (await site.timeline(message_id))["status"] == "delivered"
        assert len(site.vendors.solapi.received) == 1


def set_topic(kafka, topic, name, value):
    admin = AdminClient({"bootstrap.servers": kafka})
    change = ConfigEntry(name, value, incremental_operation=AlterConfigOpType.SET)
    resource = ConfigResource("topic", topic, incremental_configs=[change])
    admin.incremental_alter_configs([resource])[resource].result()

    def applied():
        return admin.describe_configs([resource])[resource].result()[name].value == value

    until_sync(applied)


async def accepted(site, requests, headers):
    return (await post(site, requests, headers)).status_code == 202


async def test_without_kafka_the_api_says_503_and_recovers(tmp_path, redis_url, postgres_url):
    with kafka_server() as kafka:
        async with open_site(
            tmp_path, cluster_toml(kafka.address, redis_url, postgres_url)
        ) as site:
            requests = Traffic(site).to("fcm", 10)
            kafka.kill()
            assert_try_again(await post(site, requests, KEY), "log_unavailable")
            assert (await site.http.get("/readyz")).status_code == 503
            kafka.start()
            await until(lambda: accepted(site, requests, KEY), timeout=90)
            for message_id in await site.send(*requests, **KEY):
                assert (await site.timeline(message_id))["status"] == "sent"
            assert site.vendors.fcm.counts.received == 10


async def test_without_redis_realtime_goes_on_and_bulk_waits(tmp_path, kafka, postgres_url):
    with redis_server() as redis:
        async with open_site(tmp_path, cluster_toml(kafka, redis.url, postgres_url)) as site:
            redis.kill()
            token = fcm_token()
            [bulk] = await site.send(push({"fcm": token}, lane="bulk"))
            assert (await site.fate(push({"fcm": fcm_token()})))["status"] == "sent"
            assert await site.metric("pabal_marks_skipped_total") == 2
            keyed = await post(site, [push({"fcm": token}, lane="bulk")], KEY)
            assert_try_again(keyed, "state_unavailable")
            assert (await site.http.get("/readyz")).json()["status"] == "degraded"
            await until(lambda: "waiting for a back end" in site.log_file.read_text())
            assert site.received(token) == []
            redis.start()
            assert (await site.timeline(bulk))["status"] == "sent"


async def test_without_redis_a_keyed_realtime_request_is_sent_once(tmp_path, kafka, postgres_url):
    with redis_server() as redis:
        async with open_site(tmp_path, cluster_toml(kafka, redis.url, postgres_url)) as site:
            token = fcm_token()
            request = push({"fcm": token}, ordering_key="login")
            redis.kill()
            first = await site.send(request, **KEY)
            assert await site.send(request, **KEY) == first
            await site.timeline(first[0])

            await site.stop()
            redis.start()
            await site.start()
            assert await site.send(request, **KEY) == first
            await site.fate(request | {"body": "The last in order"})
            assert len(site.received(token)) == 2


async def test_without_the_database_addressed_pushes_still_go(tmp_path, kafka, redis_url):
    with postgres_server() as postgres, postgres.database() as url:
        async with open_site(tmp_path, cluster_toml(kafka, redis_url, url)) as site:
            direct, users = fcm_token(), fcm_token()
            await site.register("u", fcm=users)
            postgres.kill()
            await until(lambda: uses_old_keys(site))
            message_ids = await site.send(push({"fcm": direct}), push({"user": "u"}))
            await until(lambda: site.received(direct))
            answer = await site.http.get(f"/v1/messages/{message_ids[0]}")
            assert_try_again(answer, "store_unavailable")
            postgres.start()
            for message_id in message_ids:
                assert (await site.timeline(message_id))["status"] == "sent"
            assert len(site.received(users)) == 1


async def uses_old_keys(site):
    await site.http.get("/v1/messages/x")
    return "using the last known API keys" in site.log_file.read_text()
