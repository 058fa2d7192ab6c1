"""Reading commits: our own through the client's public API, and other clients' exactly."""

import sys
from contextlib import closing

import confluent_kafka
import pytest
from confluent_kafka import Consumer, TopicPartition

from pabal.log import Topic
from pabal.log.interface import Checkpoint, Partition
from pabal.log.kafka import KafkaLog
from pabal.log.kafka.checkpoints import read_checkpoints, to_offsets


@pytest.fixture
async def partition(kafka, unique_name):
    log = KafkaLog({"bootstrap.servers": kafka})
    await log.create_topics([Topic(unique_name, 3600)])
    await log.close()
    return Partition(unique_name, 0)


@pytest.fixture
def consumer(kafka, unique_name):
    with closing(Consumer({"bootstrap.servers": kafka, "group.id": unique_name})) as consumer:
        yield consumer


@pytest.mark.parametrize("text", ["", "bAACAgA=", "with:colons"])
def test_our_own_are_read_without_ctypes(consumer, partition, monkeypatch, text):
    monkeypatch.setitem(sys.modules, "pabal.log.kafka.java_takeover", None)
    ours = {partition: Checkpoint(13, text)}
    consumer.commit(offsets=to_offsets(ours, {partition.topic: "id"}), asynchronous=False)
    assert read_checkpoints(consumer, [partition], 30, {partition.topic: "id"}) == ours


def test_text_with_no_prefix_is_read_only_on_a_tested_client(
    consumer, partition, monkeypatch, caplog
):
    consumer.commit(offsets=[TopicPartition(*partition, 13, "bAACAgA=")], asynchronous=False)
    assert read_checkpoints(consumer, [partition], 30) == {partition: (13, "bAACAgA=")}
    monkeypatch.setattr(confluent_kafka, "__version__", "2.99.0")
    assert read_checkpoints(consumer, [partition], 30) == {partition: (13, "")}
    assert "finished work may repeat" in caplog.text
