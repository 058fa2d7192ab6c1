"""Changes a consumer group's commits from outside, and copies records, for operators' commands."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import closing
from functools import cached_property, partial
from time import monotonic
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Producer
from confluent_kafka.admin import OffsetSpec  # type: ignore[attr-defined]

from pabal.log.interface import Checkpoint, LogMessage, LogUnavailable, Partition, Produce
from pabal.log.kafka.checkpoints import to_offsets
from pabal.log.kafka.groups import REQUEST_TIMEOUT, KafkaInspector
from pabal.log.kafka.properties import ANY_RECORD_SIZE, connect, for_consumer, for_producer
from pabal.log.kafka.range_reader import KafkaRangeReader
from pabal.log.kafka.topic_ids import look_up_topics

_READ_LIMIT = 1000
_TRANSFER_TIMEOUT = 30.0
_NOT_A_MEMBER = {
    KafkaError.ILLEGAL_GENERATION,
    KafkaError.REBALANCE_IN_PROGRESS,
    KafkaError.STALE_MEMBER_EPOCH,
    KafkaError.UNKNOWN_MEMBER_ID,
}


class GroupRunning(Exception):
    """The group has members, so its commits cannot be changed."""

    def __init__(self, group: str) -> None:
        super().__init__(
            f"group {group!r} is running: stop all of its consumers first"
            " (one that was killed counts until its session times out)"
        )


class KafkaGroupEditor(KafkaInspector):
    """An inspector that can also write. Calls block, and raise `LogUnavailable`."""

    def __init__(self, properties: Mapping[str, Any]) -> None:
        super().__init__(properties)
        self._given = {"log_level": 0, **properties}

    def require_stopped(self, group: str) -> None:
        """Raise `GroupRunning` if the group has members."""
        requests = self._admin.describe_consumer_groups([group], request_timeout=REQUEST_TIMEOUT)
        if any(answer.members for answer in self._answers(requests).values()):
            raise GroupRunning(group)

    def commit(self, group: str, checkpoints: Mapping[Partition, Checkpoint]) -> None:
        """Replace these commits, or raise `GroupRunning`.

        The broker itself refuses a commit from outside while the group has members, so a consumer
        that has just started cannot be overwritten.
        """
        bare = {partition for partition, (_, text) in checkpoints.items() if not text}
        offsets = to_offsets(checkpoints, self._topic_ids({p.topic for p in checkpoints}), bare)
        with self._outside_consumer(group) as consumer:
            try:
                answers = consumer.commit(offsets=offsets, asynchronous=False)
            except KafkaException as failure:
                if failure.args[0].code() in _NOT_A_MEMBER:
                    raise GroupRunning(group) from None
                raise
        if error := next((each.error for each in answers if each.error), None):
            raise LogUnavailable(f"Kafka did not store every offset: {error.str()}")

    def offsets_at(self, partitions: list[Partition], timestamp: int) -> dict[Partition, int]:
        """Return the first offset at or after a time in milliseconds, where there is one."""
        spec = OffsetSpec.for_timestamp(timestamp)
        return {each: at for each, at in self._offsets(partitions, spec).items() if at >= 0}

    def read(
        self, group: str, partition: Partition, offsets: range
    ) -> Iterator[Sequence[LogMessage]]:
        """Yield the partition's records at these offsets, a batch at a time."""
        position, deadline = offsets.start, monotonic() + _TRANSFER_TIMEOUT
        with closing(KafkaRangeReader(for_consumer(self._given, group))) as reader:
            while position < offsets.stop:
                fetched = reader.read(partition, position, _READ_LIMIT, 1.0)
                if fetched and fetched.position > position:
                    yield [message for message in fetched.messages if message.offset() in offsets]
                    position, deadline = fetched.position, monotonic() + _TRANSFER_TIMEOUT
                elif monotonic() > deadline:
                    where = f"{partition.topic}[{partition.number}]@{position}"
                    raise LogUnavailable(f"Kafka did not deliver {where}")

    def read_one(self, group: str, partition: Partition, offset: int) -> LogMessage | None:
        """Return the record at an offset below the partition's end, if there is one."""
        batches = list(self.read(group, partition, range(offset, offset + 1)))
        return next((message for batch in batches for message in batch), None)

    def produce(self, records: Sequence[tuple[Produce, int | None]]) -> dict[int, str]:
        """Write each record to its partition (None: by key). Returns the failures, by index."""
        failures: dict[int, str] = {}

        def note(index: int, error: KafkaError | None, _message: object) -> None:
            if error is not None:
                failures[index] = error.str()

        for index, (record, number) in enumerate(records):
            headers: Any = record.headers or []
            where = -1 if number is None else number
            try:
                self._producer.produce(
                    record.topic,
                    record.value,
                    record.key,
                    where,
                    partial(note, index),
                    headers=headers,
                )
            except KafkaException as failure:
                note(index, failure.args[0], None)
        self._producer.flush()
        return failures

    @cached_property
    def _producer(self) -> Producer:
        defaults = {**ANY_RECORD_SIZE, "topic.metadata.propagation.max.ms": 2000}
        return connect(Producer, defaults | for_producer(self._given, _TRANSFER_TIMEOUT))

    def _topic_ids(self, topics: Collection[str]) -> dict[str, str]:
        return look_up_topics(self._admin, topics, REQUEST_TIMEOUT).ids
