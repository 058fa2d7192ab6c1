"""The reader against a client that does on cue what a real one does rarely."""

from unittest.mock import Mock

import pytest
from confluent_kafka import OFFSET_BEGINNING, KafkaError, KafkaException, TopicPartition

from pabal.log import LogBroken
from pabal.log.interface import Checkpoint, Partition
from pabal.log.kafka import batches
from pabal.log.kafka import reader as module
from pabal.log.kafka.properties import for_consumer
from pabal.log.kafka.topic_ids import TopicLookup

BOTH = [TopicPartition("topic", 0), TopicPartition("topic", 1)]


def message(partition, offset, code=None):
    fields = {"topic": "topic", "partition": partition, "offset": offset, "headers": None}
    fields["error"] = code and KafkaError(code)
    return Mock(**{f"{name}.return_value": value for name, value in fields.items()})


class Rig:
    def __init__(self, monkeypatch):
        self.client, self.listener = Mock(), Mock()
        self.committed = {Partition("topic", n): Checkpoint(5) for n in (0, 1)}
        monkeypatch.setattr(module, "read_checkpoints", self._read_checkpoints)
        monkeypatch.setattr(batches, "_parse_headers", Mock())
        monkeypatch.setattr(module, "Consumer", lambda properties: self.client)
        metadata = Mock(**{"look_up.return_value": TopicLookup({"topic": "id"}, {})})
        self.reader = module.KafkaReader(for_consumer({}, "g"), ["topic"], self.listener, metadata)
        self.poll(None)
        self.call("on_assign", BOTH)

    def _read_checkpoints(self, client, partitions, timeout, topic_ids):
        return {each: self.committed[each] for each in partitions if each in self.committed}

    def call(self, callback, partitions):
        self.client.subscribe.call_args.kwargs[callback](self.client, partitions)

    def poll(self, first, *rest, meanwhile=()):
        def consume(count, timeout):
            for callback in meanwhile:
                self.call(callback, BOTH[:1])
            return rest

        self.client.poll.return_value, self.client.consume = first, consume
        return [
            (partition.number, [each.offset() for each in messages], position)
            for partition, messages, position in self.reader.poll(0, 100)
        ]


@pytest.fixture
def rig(monkeypatch):
    return Rig(monkeypatch)


def test_a_batch_is_cut_at_errors_ends_and_steps_back(rig):
    batch = [
        message(0, 5),
        message(0, 99, KafkaError._TRANSPORT),
        message(0, 7),
        message(1, 9, KafkaError._PARTITION_EOF),
        message(0, 8),
        message(0, 2),
    ]
    assert rig.poll(*batch) == [(0, [5], 6), (0, [7], 8), (1, [], 9), (0, [8], 9), (0, [2], 3)]


def test_messages_gathered_before_a_revoke_are_dropped_and_those_that_stay_read_again(rig):
    assert rig.poll(message(0, 5), message(1, 5), meanwhile=["on_revoke"]) == []
    assert rig.client.seek.call_args.args[0] == TopicPartition("topic", 1)
    assert rig.client.seek.call_args.args[0].offset == 5


def test_a_partition_that_comes_back_within_a_batch_is_read_again_from_its_commit(rig):
    assert rig.poll(message(0, 40), message(0, 5), meanwhile=["on_lost", "on_assign"]) == []
    assert rig.client.seek.call_args.args[0].offset == 5


def test_with_no_commit_it_is_read_again_from_the_start_not_from_a_stale_message(rig):
    rig.committed.clear()
    rig.client.seek.side_effect = KafkaException(KafkaError(KafkaError._STATE))
    assert rig.poll(message(0, 40), meanwhile=["on_lost", "on_assign"]) == []
    assert rig.client.seek.call_args.args[0].offset == OFFSET_BEGINNING


def test_a_listeners_error_comes_out_of_poll_and_not_through_the_client(rig):
    rig.listener.revoked.side_effect = ZeroDivisionError
    rig.call("on_revoke", BOTH)
    with pytest.raises(ZeroDivisionError):
        rig.poll(None)


def test_records_that_the_client_cannot_read_are_not_stepped_over(rig):
    with pytest.raises(LogBroken):
        rig.poll(message(0, 5, KafkaError._BAD_COMPRESSION), message(0, 50))
