import asyncio
from types import SimpleNamespace

import pytest
from confluent_kafka.admin import AdminClient, NewTopic
from msgspec.structs import replace

from pabal.framework.backends import open_backends
from pabal.log import Produce, Topic
from pabal.operations.checks.kafka import check_kafka
from pabal.operations.checks.topics import TopicFacts, evaluate_topics
from pabal.operations.doctor import examine
from pabal.server.platform import migrate
from pabal.settings import load_settings
from tests.operations.findings import about, troubles
from tests.support.site import BACK_ENDS, cluster_toml
from tests.support.traffic import reading
from tests.support.waiting import until

ONE_BROKER = ("kafka.replication", "warning")


@pytest.fixture
def settings(request, tmp_path):
    toml = ""
    if getattr(request, "param", "cluster") == "cluster":
        toml = cluster_toml(*map(request.getfixturevalue, ("kafka", "redis_url", "postgres_url")))
    (tmp_path / "pabal.toml").write_text(toml)
    return load_settings(tmp_path / "pabal.toml", {})


async def test_missing_topics_and_schema_are_left_for_migrate_to_fix(settings):
    for _ in range(2):
        found = troubles(await examine(settings))
        assert {("kafka.topics", "fault"), ("database.schema", "fault")} <= set(found)
    async with open_backends(settings) as backends:
        await migrate(settings, backends)
    found = troubles(await examine(settings))
    assert ONE_BROKER in found
    assert "fault" not in dict(found).values()


async def test_each_badly_made_topic_is_named(settings, kafka):
    planted = {
        "events": {"retention.ms": "60000"},
        "callbacks": {"cleanup.policy": "compact"},
        "dead-letters": {"retention.bytes": "1000000"},
        "resolve.ad": {"unclean.leader.election.enable": "true"},
        "resolve.bulk": {"min.insync.replicas": "2"},
    }
    prefix, admin = settings.topics.prefix, AdminClient({"bootstrap.servers": kafka})
    topics = [NewTopic(f"{prefix}.{name}", 1, 1, config=c) for name, c in planted.items()]
    for request in admin.create_topics(topics).values():
        request.result()

    async def blamed():
        findings = await asyncio.to_thread(check_kafka, settings)
        return {(f.detail.rpartition(f": {prefix}.")[2], f.check, f.level) for f in findings} >= {
            ("events", "kafka.retention", "fault"),
            ("callbacks", "kafka.retention", "fault"),
            ("dead-letters", "kafka.retention", "warning"),
            ("resolve.ad", "kafka.replication", "fault"),
            ("resolve.bulk", "kafka.in_sync", "fault"),
        }

    assert await until(blamed)


@pytest.mark.parametrize("settings", BACK_ENDS, indirect=True)
async def test_a_backlog_with_no_provider_is_a_fault_until_it_drains(settings):
    group = f"{settings.topics.prefix}.send.bulk"
    topic = f"{group}.renamed"

    async def backlog_is(level):
        found = await examine(settings)
        return [f.detail for f in found if (f.check, f.level) == ("topics.backlog", level)]

    async with open_backends(settings) as backends:
        log = backends.log
        await log.create_topics([Topic(topic, 3600), Topic(f"{group}.empty", 3600)])
        await log.append([Produce(topic, "a"), Produce(topic, "b")])
        details = await until(lambda: backlog_is("fault"))
        assert details == [
            f"{topic} holds 2 unsent records of one or more messages each,"
            " and no provider serves it"
        ]

        as_the_senders = SimpleNamespace(group=lambda _: log.group(group))
        async with reading(as_the_senders, topic) as records:
            await until(lambda: len(records) == 2)
        assert await until(lambda: backlog_is("ok"))


def test_a_refused_password_is_explained_and_not_quoted(settings, kafka_sasl):
    findings = check_kafka(replace(settings, kafka=kafka_sasl | {"sasl.password": "s3cret"}))
    assert "Authentication failed" in about(findings, "kafka.connection").detail
    assert "s3cret" not in str(findings)


@pytest.mark.parametrize(
    ("replicas", "in_sync", "least", "expected"),
    [
        (3, 3, 2, []),
        (1, 1, 1, [("kafka.replication", "fault")]),
        (3, 3, 1, [("kafka.replication", "fault")]),
        (3, 3, 3, [("kafka.replication", "warning")]),
        (3, 2, 2, [("kafka.in_sync", "warning")]),
        (3, 1, 2, [("kafka.in_sync", "fault")]),
    ],
)
def test_replication_among_three_brokers(replicas, in_sync, least, expected):
    config = {"min.insync.replicas": str(least), "retention.ms": "-1"}
    facts = TopicFacts(replicas, in_sync, in_sync < replicas, config)
    assert troubles(evaluate_topics(["t"], {"t": facts}, brokers=3, longest_ttl=600)) == expected
