"""`ParallelConsumer.health`."""

import json
import time

import pytest
from confluent_kafka import KafkaError

from pabal.consumer import ParallelConsumer
from pabal.consumer.testing import MemoryLog
from pabal.log.interface import Partition
from pabal.log.kafka.health import HealthTracker
from pabal.log.kafka.properties import for_consumer
from tests.consumer.harness import Seen, running
from tests.consumer.site import PROTOCOLS, Site
from tests.support.services import free_port, kafka_server
from tests.support.waiting import until

ORDERS = Partition("orders", 0)


@pytest.fixture
def site(kafka, unique_name):
    with Site(kafka, unique_name) as site:
        yield site


async def because(consumer, cause):
    await until(lambda: cause in (consumer.health().reason or ""))
    return consumer.health()


async def test_it_is_unhealthy_before_it_runs_and_after():
    group = MemoryLog().group("group")
    assert ParallelConsumer(group, ["in"], Seen()).health().reason == "it has not been started"
    async with running(group, Seen()) as consumer:
        await until(consumer.health)
        assert consumer.snapshot().healthy
    assert (consumer.health().ok, consumer.health().reason) == (False, "it has stopped")


async def test_no_broker(site):
    began = time.time()
    async with site.consumer(Seen(), {"bootstrap.servers": f"127.0.0.1:{free_port()}"}) as consumer:
        health = await because(consumer, "Connection refused")
    assert (bool(health), health.connected) == (False, False)
    assert began <= health.since <= time.time()


async def test_a_wrong_password(site, kafka_sasl):
    async with site.consumer(Seen(), kafka_sasl | {"sasl.password": "hunter2"}) as consumer:
        health = await because(consumer, "Authentication failed")
    assert not health.connected
    assert "hunter2" not in health.reason


@pytest.mark.parametrize("protocol", PROTOCOLS.values(), ids=PROTOCOLS)
async def test_a_missing_topic_is_named_until_it_is_created(site, protocol):
    quickly = {"topic.metadata.refresh.interval.ms": 200}
    async with site.consumer(Seen(), protocol | quickly) as consumer:
        health = await because(consumer, f"topic {site.topic} cannot be read")
        assert (health.connected, health.fetching) == (True, False)
        await site.fill([])
        await until(consumer.health)


async def test_the_users_own_callbacks_are_still_called(site):
    await site.fill([])
    reports = []
    theirs = {"statistics.interval.ms": 100, "stats_cb": reports.append}
    async with site.consumer(Seen(), theirs) as consumer:
        await until(lambda: consumer.health() and reports)
    assert json.loads(reports[0])["type"] == "consumer"


async def test_a_broker_that_dies(unique_name):
    with kafka_server() as server, Site(server.address, unique_name) as site:
        await site.fill([])
        async with site.consumer(Seen()) as consumer:
            await until(consumer.health)
            server.kill()
            await because(consumer, "not connected to Kafka")


class Client:
    """Reports statistics to a tracker, as if of a healthy member unless told otherwise."""

    def __init__(self):
        self.tracker = HealthTracker(for_consumer({}, "group"), now=1)
        assert self.report(now=2)

    def report(self, now, join_state="steady", silence=0, leader=1, queued=0):
        partitions = {"0": {"broker": leader, "fetchq_cnt": queued}}
        statistics = {
            "cgrp": {"state": "up", "join_state": join_state},
            "brokers": {"one": {"nodeid": 1, "state": "UP", "rxidle": silence * 1e6}},
            "topics": {"orders": {"partitions": partitions}},
        }
        self.tracker.update(statistics, {ORDERS}, {}, now)
        return self.tracker.health


@pytest.mark.parametrize(
    ("fault", "grace", "reason"),
    [
        ({"silence": 60}, 3, "not connected to Kafka: no broker answers"),
        ({"leader": -1}, 3, "not fetching orders[0]: no leader answers"),
        ({"leader": 2}, 3, "not fetching orders[0]: no leader answers"),
        ({"join_state": "wait-join"}, 30, "not in its group: it is rebalancing"),
    ],
)
def test_a_fault_counts_once_it_has_lasted(fault, grace, reason):
    client = Client()
    assert client.report(10, **fault)
    assert client.report(10 + grace - 1, **fault)
    health = client.report(10 + grace, **fault)
    assert (health.ok, health.since, health.reason) == (False, 10, reason)
    assert client.report(100)


def test_a_partition_that_may_not_be_read_counts_until_it_delivers():
    client = Client()
    client.tracker.note_error(KafkaError(KafkaError.TOPIC_AUTHORIZATION_FAILED), ORDERS)
    client.report(10)
    assert "orders cannot be read: Broker: Topic authorization" in client.report(20).reason
    client.tracker.note_fetched(ORDERS)
    assert client.report(21)
