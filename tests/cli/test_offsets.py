"""`pabal offsets`, and the arithmetic behind it."""

import gc
import itertools
import json
import subprocess
import time
from concurrent.futures import Future
from contextlib import closing

import pytest
from confluent_kafka import Consumer, KafkaError, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient
from hypothesis import given
from hypothesis import strategies as st

from pabal.consumer import Produce, offset_map
from pabal.consumer.inspection import inspect_group, measure
from pabal.consumer.offset_map import OffsetMap
from pabal.log import Topic
from pabal.log.embedded import EmbeddedLog
from pabal.log.embedded.inspection import EmbeddedInspector
from pabal.log.interface import Checkpoint, Partition
from pabal.log.kafka import KafkaLog
from pabal.log.kafka.groups import KafkaInspector
from tests.consumer.harness import FIRST, Seen, numbered, running
from tests.support.services import free_port
from tests.support.site import PABAL, cluster_toml, fcm_token, open_site, push
from tests.support.waiting import until

HOUR = 3600


@pytest.fixture
def offsets(tmp_path):
    def run(*arguments):
        command = [*PABAL, "offsets", *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    return run


@pytest.fixture
async def properties(kafka, unique_name):
    """For a group, and a topic of its name with three partitions of 20 three-hour-old records."""
    properties = {"bootstrap.servers": kafka, "group.id": unique_name}
    log = KafkaLog(properties, partitions=3)
    await log.create_topics([Topic(unique_name, 24 * HOUR)])
    await log.close()
    producer, then = Producer({"bootstrap.servers": kafka}), int((time.time() - 3 * HOUR) * 1000)
    for n in range(60):
        producer.produce(unique_name, b"x", partition=n % 3, timestamp=then)
    assert producer.flush(30) == 0
    return properties


def commit(properties, *checkpoints):
    topic = properties["group.id"]
    with closing(Consumer(properties)) as consumer:
        asked = [TopicPartition(topic, n, *each) for n, each in enumerate(checkpoints)]
        consumer.commit(offsets=asked, asynchronous=False)


def test_a_map_foreign_metadata_and_no_commit_side_by_side(offsets, properties, kafka, unique_name):
    done = (3, 4), (5, 8), (9, 10), (11, 12), (14, 19)
    commit(properties, (2, offset_map.encode(OffsetMap(2, done))), (15, '{"host": "a"}'))
    lines = offsets(unique_name, "--bootstrap-servers", kafka).stdout.replace(unique_name, "t")
    assert [" ".join(line.split()) for line in lines.splitlines()] == [
        "topic partition committed end naive lag true lag blocking age done above",
        "t 0 2 20 18 7 2 3 h 3, 5-7, 9 and 2 more, up to 18",
        "t 1 15 20 5 5 15 3 h -",
        "t 2 - 20 20 20 0 3 h -",
        "total 43 32 3 h",
        "t[1]: the metadata is not an offset map: it is not base64",
    ]


def test_it_takes_a_password_and_names_a_wrong_one(offsets, properties, kafka_sasl, unique_name):
    commit(properties, (20,), (20,), (19,))
    options = [f"-X{name}={value}" for name, value in kafka_sasl.items()]
    report = json.loads(offsets(unique_name, *options, "--json").stdout)
    assert [each["blocking_offset"] for each in report["partitions"]] == [None, None, 19]
    assert (report["true_lag"], round(report["oldest_age"] / HOUR)) == (1, 3)

    [line] = offsets(unique_name, *options, "-Xsasl.password=hunter2").stderr.splitlines()
    assert "Authentication failed" in line
    assert "hunter2" not in line


def test_the_settings_name_the_cluster(offsets, properties, kafka, unique_name, tmp_path):
    commit(properties, (1,))
    elsewhere = "redis://127.0.0.1:1", "postgresql://127.0.0.1:1/unused"
    (tmp_path / "pabal.toml").write_text(cluster_toml(kafka, *elsewhere))
    assert json.loads(offsets(unique_name, "--json").stdout)["true_lag"] == 59


def test_looking_again_and_again_leaves_nothing_behind(properties, unique_name):
    def count_kafkas_objects():
        gc.collect()
        return sum(str(type(each).__module__).endswith("cimpl") for each in gc.get_objects())

    inspector, before = KafkaInspector(properties), count_kafkas_objects()
    for _ in range(200):
        assert len(inspector.extents([unique_name])) == 3
    assert count_kafkas_objects() - before < 100


@pytest.mark.parametrize("code", ["NOT_LEADER_FOR_PARTITION", "LEADER_NOT_AVAILABLE"])
def test_a_leader_that_is_moving_is_waited_for(properties, unique_name, monkeypatch, code):
    refusal, list_offsets, calls = Future(), AdminClient.list_offsets, itertools.count()
    refusal.set_exception(KafkaException(KafkaError(getattr(KafkaError, code))))

    def refuse_twice(admin, asked, **options):
        is_early = next(calls) < 2
        return dict.fromkeys(asked, refusal) if is_early else list_offsets(admin, asked, **options)

    monkeypatch.setattr(AdminClient, "list_offsets", refuse_twice)
    assert sum(map(len, KafkaInspector(properties).extents([unique_name]).values())) == 60


async def test_a_running_group_keeps_its_member_and_its_commits(properties, kafka, unique_name):
    inspector, admin = KafkaInspector(properties), AdminClient({"bootstrap.servers": kafka})

    def members():
        group = admin.describe_consumer_groups([unique_name])[unique_name].result()
        return group.state, [member.member_id for member in group.members]

    async with running(properties, seen := Seen(stuck={4}), [unique_name]):
        await until(lambda: inspect_group(inspector, unique_name).true_lag == 3)
        before = members(), inspector.checkpoints(unique_name)
        assert inspect_group(inspector, unique_name).naive_lag == 48
        assert (members(), inspector.checkpoints(unique_name)) == before
    assert len(seen) == 60


def test_looking_makes_no_group_and_no_topic(offsets, properties, kafka, unique_name):
    answer = offsets(unique_name, "--bootstrap-servers", kafka)
    assert answer.stderr == (
        f"pabal: there is no group '{unique_name}', or it has committed nothing yet\n"
    )
    inspector = KafkaInspector(properties)
    assert inspect_group(inspector, unique_name, [unique_name, "no-such-topic"]).true_lag == 60
    assert inspector.checkpoints(unique_name) == {}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--bootstrap-servers", "127.0.0.1:{port}"], "Connection refused"),
        (["--bootstrap-servers", "127.0.0.1:{port}", "-X", "colour=red"], '"colour"'),
        (["-X", "client.id=x"], "give --bootstrap-servers"),
        ([], "there is no log at"),
    ],
)
def test_a_failure_is_one_line(offsets, tmp_path, arguments, cause):
    answer = offsets("group", *(each.format(port=free_port()) for each in arguments))
    [line] = answer.stderr.splitlines()
    assert (answer.returncode, answer.stdout, list(tmp_path.iterdir())) == (1, "", [])
    assert cause in line


async def test_it_reads_the_embedded_log_beside_a_running_platform(tmp_path):
    async def report():
        answer = await site.pabal("offsets", "pabal.send.realtime", "--json")
        return answer.returncode == 0 and json.loads(answer.stdout)["partitions"]

    async with open_site(tmp_path) as site:
        await site.fate(push({"fcm": fcm_token()}))
        partitions = await until(report)
    assert sum(each["end"] for each in partitions) == 1


async def test_the_embedded_log_shows_a_stuck_record_while_open_and_after(tmp_path):
    log, inspector = EmbeddedLog(tmp_path / "log.db"), EmbeddedInspector(tmp_path / "log.db")
    await log.create_topics([Topic("in", HOUR), Topic("idle", HOUR), Topic("unread", HOUR)])
    began = time.time()
    await log.append([*numbered(10), Produce("unread", "x")])
    async with running(log.group("group"), Seen(stuck={3})):
        await until(lambda: inspect_group(inspector, "group").true_lag == 1)
    await log.close()
    idle, stuck, unread = inspect_group(inspector, "group", ["idle", "unread"]).partitions
    assert (stuck.naive_lag, stuck.blocking_offset, stuck.done) == (7, 3, ((4, 10),))
    assert 0 <= stuck.blocking_age <= time.time() - began + 0.01
    assert (idle.true_lag, idle.blocking_age, unread.true_lag) == (0, None, 1)


@given(st.integers(0, 50), st.lists(st.booleans(), max_size=40), st.integers(0, 90))
def test_true_lag_counts_the_unfinished_offsets_that_the_log_still_holds(base, finished, start):
    end = base + len(finished)
    start = min(start, end)
    edges = [base + n for n, bit in enumerate([*finished, False]) if bit != [False, *finished][n]]
    state = OffsetMap(base, tuple(zip(edges[::2], edges[1::2], strict=True)))
    lag = measure(FIRST, Checkpoint(base, offset_map.encode(state)), range(start, end))
    unfinished = [base + n for n, bit in enumerate(finished) if not bit]
    held = [offset for offset in unfinished if offset >= start]
    assert (lag.true_lag, lag.blocking_offset) == (len(held), min(held, default=None))
    assert bool(lag.remarks) == (held != unfinished)


@pytest.mark.parametrize(
    ("checkpoint", "true_lag"),
    [
        (Checkpoint(100, "bAAFEgA="), 3),
        (Checkpoint(100, "SwIBAGRpZ2VzdAD0AwE="), 3),
        (Checkpoint(104), 13),
    ],
    ids=["a range", "a backlog", "the offset"],
)
def test_a_commit_that_reaches_past_the_end_is_not_believed(checkpoint, true_lag):
    lag = measure(Partition("t", 0), checkpoint, range(90, 103))
    assert (lag.true_lag, lag.done) == (true_lag, ())
    assert "past the end" in lag.remarks[0]
