"""Reads a consumer group's commits and its topics' offsets, without joining the group."""

from collections.abc import Collection, Iterator, Mapping
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from time import monotonic, sleep
from typing import Any

from confluent_kafka import (
    Consumer,
    ConsumerGroupTopicPartitions,
    KafkaError,
    KafkaException,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, OffsetSpec  # type: ignore[attr-defined]

from pabal.log.interface import Checkpoint, LogUnavailable, Partition
from pabal.log.kafka.checkpoints import read_checkpoints
from pabal.log.kafka.properties import connect, for_admin

REQUEST_TIMEOUT = 4.0
_RECORD_TIMEOUT = 3.0
_ABSENT = {KafkaError.GROUP_ID_NOT_FOUND, KafkaError.UNKNOWN_TOPIC_OR_PART}
_LEADER_CHANGING = {
    KafkaError.LEADER_NOT_AVAILABLE,
    KafkaError.NOT_LEADER_FOR_PARTITION,
    KafkaError.OFFSET_NOT_AVAILABLE,
}
_ELECTION_TIME, _ELECTION_PAUSE = 10.0, 0.25

# For a consumer that never joins the group, and reads one record of each partition.
_OUTSIDE_CONSUMER = {
    "enable.auto.commit": False,
    "enable.auto.offset.store": False,
    "enable.partition.eof": True,
    "auto.offset.reset": "earliest",
    "isolation.level": "read_uncommitted",
    "max.partition.fetch.bytes": 16_384,
    "queued.min.messages": 1,
    "fetch.queue.backoff.ms": 10,
    "fetch.wait.max.ms": 10,
}


class KafkaInspector:
    """An `Inspector` of a cluster. Raises ValueError for bad librdkafka `properties`.

    It needs the right to describe the group and its topics, and for timestamps to read them.
    """

    def __init__(self, properties: Mapping[str, Any]) -> None:
        client_errors: list[str] = []

        def note(error: KafkaError) -> None:
            if error.code() != KafkaError._ALL_BROKERS_DOWN:
                client_errors[:] = [error.str()]

        # What the client would log goes into the error that is raised.
        self._client_errors = client_errors
        self._properties = {"log_level": 0, **for_admin(properties), "error_cb": note}
        self._admin = connect(AdminClient, self._properties | {"allow.auto.create.topics": False})

    def checkpoints(self, group: str) -> dict[Partition, Checkpoint]:
        asked = [ConsumerGroupTopicPartitions(group)]
        requests = self._admin.list_consumer_group_offsets(asked, request_timeout=REQUEST_TIMEOUT)
        partitions = [
            Partition(each.topic, each.partition)
            for answer in self._answers(requests).values()
            for each in answer.topic_partitions
        ]
        if not partitions:
            return {}
        topic_ids = self._topic_ids({partition.topic for partition in partitions})
        with self._outside_consumer(group) as consumer:
            return read_checkpoints(consumer, partitions, REQUEST_TIMEOUT, topic_ids)

    def extents(self, topics: Collection[str]) -> dict[Partition, range]:
        partitions = [
            Partition(name, number) for name in topics for number in self._partition_numbers(name)
        ]
        starts = self._offsets(partitions, OffsetSpec.earliest())  # type: ignore[no-untyped-call]
        ends = self._offsets(partitions, OffsetSpec.latest())  # type: ignore[no-untyped-call]
        return {each: range(starts[each], ends[each]) for each in starts.keys() & ends.keys()}

    def timestamps(self, group: str, offsets: Mapping[Partition, int]) -> dict[Partition, int]:
        found: dict[Partition, int] = {}
        if not (waiting := set(offsets)):
            return found
        with self._outside_consumer(group) as consumer:
            consumer.assign([TopicPartition(*each, offset) for each, offset in offsets.items()])
            deadline = monotonic() + _RECORD_TIMEOUT
            while waiting and monotonic() < deadline:
                message: Any = consumer.poll(0.1)
                if message is None:
                    continue
                if (partition := Partition(message.topic(), message.partition())) in waiting:
                    waiting.remove(partition)
                    consumer.pause([TopicPartition(*partition)])
                    if message.error() is None and (timestamp := message.timestamp()[1]) > 0:
                        found[partition] = timestamp
        return found

    def _topic_ids(self, topics: Collection[str]) -> dict[str, str]:
        """Return the ids to check commits against. None here: frequent look-ups would leak."""
        return {}

    @contextmanager
    def _outside_consumer(self, group: str) -> Iterator[Consumer]:
        consumer = connect(Consumer, {**self._properties, **_OUTSIDE_CONSUMER, "group.id": group})
        try:
            yield consumer
        except KafkaException as failure:
            raise LogUnavailable(self._explain(failure.args[0])) from failure
        finally:
            consumer.close()

    def _partition_numbers(self, topic: str) -> list[int]:
        """List a topic's partitions. `describe_topics` would leak an object at every call."""
        self._admin.poll(0)
        try:
            found = self._admin.list_topics(topic, timeout=REQUEST_TIMEOUT).topics[topic]
        except KafkaException as failure:
            raise LogUnavailable(self._explain(failure.args[0])) from failure
        if found.error and found.error.code() not in _ABSENT:
            raise LogUnavailable(self._explain(found.error))
        return list(found.partitions)

    def _offsets(self, partitions: list[Partition], which: OffsetSpec) -> dict[Partition, int]:
        if not partitions:
            return {}
        asked = {TopicPartition(*partition): which for partition in partitions}
        deadline = monotonic() + _ELECTION_TIME
        while True:
            requests = self._admin.list_offsets(asked, request_timeout=REQUEST_TIMEOUT)
            self._wait_for(requests)
            if monotonic() > deadline or not any(map(_leader_is_changing, requests.values())):
                break
            sleep(_ELECTION_PAUSE)
            with suppress(LogUnavailable):
                for topic in {partition.topic for partition in partitions}:
                    self._partition_numbers(topic)  # Renews what the client knows of its leaders.
        answers = self._answers(requests)
        return {Partition(at.topic, at.partition): found.offset for at, found in answers.items()}

    def _wait_for(self, requests: Mapping[Any, Future[Any]]) -> None:
        # Polling passes on the client's errors and renews OAuth tokens.
        while wait(requests.values(), timeout=0.1).not_done:
            self._admin.poll(0)

    def _answers(self, requests: Mapping[Any, Future[Any]]) -> dict[Any, Any]:
        """Wait for the results, and leave out those about a group or topic that does not exist."""
        self._wait_for(requests)
        answers = {}
        for subject, request in requests.items():
            try:
                answers[subject] = request.result()
            except KafkaException as failure:
                if (error := failure.args[0]).code() not in _ABSENT:
                    raise LogUnavailable(self._explain(error)) from failure
        return answers

    def _explain(self, error: KafkaError) -> str:
        if error.code() == KafkaError._TIMED_OUT and self._client_errors:
            return f"Kafka is not available: {self._client_errors.pop()}"
        return f"Kafka refused a request: {error.str()}"


def _leader_is_changing(request: Future[Any]) -> bool:
    """Whether a request failed on a leader election, as when a broker stops or starts."""
    failure = request.exception()
    return isinstance(failure, KafkaException) and failure.args[0].code() in _LEADER_CHANGING
