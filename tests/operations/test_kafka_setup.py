"""What `pabal kafka-setup` prints. tests/infrastructure runs it against a broker."""

import json

import pytest
from typer.testing import CliRunner

from pabal.cli import app
from pabal.log import Topic
from pabal.log.kafka import KafkaLog
from pabal.operations.checks.topics import TopicFacts, evaluate_topics
from tests.infra.state.support import closing
from tests.log.test_kafka import retention
from tests.operations.findings import troubles
from tests.settings.test_settings import CLUSTER

ACCOUNT = "arn:aws:kafka:ap-northeast-2:111122223333"


@pytest.fixture
def run(tmp_path):
    def run(*options, settings=CLUSTER):
        (file := tmp_path / "pabal.toml").write_text(settings)
        return CliRunner().invoke(app, ["kafka-setup", "--config", str(file), *options])

    return run


def test_the_topics_are_those_that_the_doctor_finds_sound(run):
    setup = json.loads(run("--json", "--principal", "User:CN=a b").stdout)
    found = {
        each["name"]: TopicFacts(each["replication"], 3, False, each["config"])
        for each in setup["topics"]
    }
    assert "pabal.dead-letters" in found
    assert troubles(evaluate_topics(list(found), found, brokers=3, longest_ttl=604_800)) == []
    assert "--allow-principal 'User:CN=a b' " in run("--principal", "User:CN=a b").stdout


def test_the_iam_policy_reaches_only_the_prefix(run):
    policy = json.loads(run("--iam-policy", f"{ACCOUNT}:cluster/main/1a-2").stdout)
    assert [each["Resource"].removeprefix(ACCOUNT) for each in policy["Statement"]] == [
        *(":cluster/main/1a-2", ":topic/main/1a-2/pabal.*", ":group/main/1a-2/pabal.*")
    ]


def test_bad_input_is_named(run):
    for done, cause in [
        (run("--iam-policy", "main"), "--iam-policy: must read"),
        (run("--principal", "pabal"), "--principal: must read"),
        (run(settings=""), "no [kafka]"),
    ]:
        assert (done.exit_code, cause in done.output) == (1, True)


def test_settings_that_may_not_be_read_are_neither_passed_nor_failed():
    hidden = TopicFacts(3, 3, False, {}, is_config_known=False)
    findings = evaluate_topics(["t"], {"t": hidden}, brokers=3, longest_ttl=600)
    assert troubles(findings) == [("kafka.configs", "warning")]
    assert "kafka.retention" not in [finding.check for finding in findings]


async def test_topics_that_pabal_does_not_manage_are_left_alone(kafka, unique_name):
    properties = {"bootstrap.servers": kafka}
    async with (
        closing(KafkaLog(properties)) as operator,
        closing(KafkaLog(properties, manage_topics=False)) as log,
    ):
        with pytest.raises(ValueError, match=f"{unique_name}: missing"):
            await log.create_topics([Topic(unique_name, 60)])
        await operator.create_topics([Topic(unique_name, 60)])
        await log.create_topics([Topic(unique_name, 600)])
    assert retention(kafka, unique_name) == 60_000
