"""Handing a group between Confluent's Parallel Consumer, the real one, and ours."""

import base64
import json
import random
import subprocess
from contextlib import closing
from pathlib import Path

import pytest
from confluent_kafka import Consumer

from pabal.consumer import Produce
from pabal.consumer.inspection import inspect_group
from pabal.log import Topic
from pabal.log.interface import Partition
from pabal.log.kafka import KafkaLog
from pabal.log.kafka.checkpoints import read_checkpoints
from pabal.log.kafka.groups import KafkaInspector
from tests.consumer.harness import Seen, running
from tests.support.java import classpath
from tests.support.waiting import until

JAVA = Path(__file__).parent / "java"

# The first byte of the form that the Java library picks, the records, and those left unfinished.
PATTERNS = {
    "bitset": (b"l", 300, random.Random(1).sample(range(5, 299), 100)),
    "runs": (b"n", 1000, [7, 8, 9, 500, 999]),
    "wide runs": (b"e", 33_000, [3]),
    "compressed runs": (b"J", 4000, range(0, 4000, 2)),
    "compressed bitset": (b"a", 2400, [n for n in range(2400) if n % 8 in (0, 3, 4)]),
    "compressed wide runs": (b"p", 34_000, range(10, 1000, 5)),
}


@pytest.fixture(scope="module")
def confluent(kafka):
    """Runs the Java library for so many attempts, and returns the offsets that it finished."""
    options = ["-Xmx256m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"]
    quiet = "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"
    command = ["java", *options, quiet, "-cp", classpath(JAVA / "pom.xml"), JAVA / "Consume.java"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([*command, kafka], **pipes) as java:

        def consume(topic, attempts, failing="nothing"):
            print(topic, attempts, failing, file=java.stdin, flush=True)
            return sorted(json.loads(java.stdout.readline()))

        yield consume
        java.kill()


@pytest.fixture
def properties(kafka, unique_name):
    return {"bootstrap.servers": kafka, "group.id": unique_name}


async def fill(properties, count, hard=()):
    topic, hard = properties["group.id"], set(hard)
    log = KafkaLog(properties, partitions=1)
    await log.create_topics([Topic(topic, 3600)])
    await log.append([Produce(topic, "hard" if n in hard else "easy") for n in range(count)])
    await log.close()
    return topic


def committed(properties):
    [found] = KafkaInspector(properties).checkpoints(properties["group.id"]).values()
    return found


@pytest.mark.parametrize(("form", "count", "gaps"), PATTERNS.values(), ids=PATTERNS)
async def test_we_run_only_what_it_left_unfinished(confluent, properties, form, count, gaps):
    topic = await fill(properties, count, hard=gaps)
    assert confluent(topic, count, failing="hard") == sorted(set(range(count)) - set(gaps))
    assert base64.b64decode(committed(properties).metadata)[:1] == form

    [standing] = inspect_group(KafkaInspector(properties), topic).partitions
    assert (standing.true_lag, standing.blocking_offset) == (len(gaps), min(gaps))

    async with running(properties, seen := Seen(), [topic]) as consumer:
        await until(lambda: len(seen) >= len(gaps) and consumer.snapshot().lag == 0)
    assert sorted(seen) == sorted(gaps)


async def test_its_metadata_is_read_with_nothing_after_it_every_time(confluent, properties):
    topic = await fill(properties, 1000, hard=[0, 1, 2, 500])
    confluent(topic, 1000, failing="hard")
    with closing(Consumer(properties)) as consumer:
        reads = [read_checkpoints(consumer, [Partition(topic, 0)], 30) for _ in range(100)]
    assert reads == 100 * [{(topic, 0): (0, "bgADAfEAAQHz")}]


async def test_it_repeats_what_we_finished_above_the_commit_and_loses_nothing(
    confluent, properties
):
    topic = await fill(properties, 100)
    async with running(properties, Seen(stuck={40, 70}), [topic]) as consumer:
        await until(lambda: consumer.snapshot().completed == 98)
    assert committed(properties).metadata

    assert confluent(topic, 60) == list(range(40, 100))
    assert committed(properties).offset == 100
