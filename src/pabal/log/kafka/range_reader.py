"""Reading Kafka from any offset, with a consumer that is assigned and never joins its group."""

from confluent_kafka import Consumer, TopicPartition

from pabal.log.interface import Fetched, LogMessage, Partition
from pabal.log.kafka.batches import report_error, split_batch
from pabal.log.kafka.properties import Properties, connect

# These belong to the group's member. Its callbacks expect the poller's thread.
_MEMBER_ONLY = ("group.instance.id", "group.protocol", "group.remote.", "on_commit", "stats_cb")


class KafkaRangeReader:
    """A `RangeReader`. Reads that follow one another use what the client has prefetched."""

    def __init__(self, properties: Properties) -> None:
        own = {name: v for name, v in properties.items() if not name.startswith(_MEMBER_ONLY)}
        # A seek waits for the fetch under way, which at the end of a partition is a long poll.
        own |= {"auto.offset.reset": "earliest", "fetch.wait.max.ms": 20}
        self._consumer = connect(Consumer, own)
        self._position: tuple[Partition, int] | None = None

    def read(self, partition: Partition, offset: int, limit: int, timeout: float) -> Fetched | None:
        if self._position != (partition, offset):
            self._consumer.assign([TopicPartition(*partition, offset)])
            self._position = partition, offset
        # `consume` waits to fill its batch, so wait for one message and then take what is there.
        if (first := self._consumer.poll(timeout)) is None:
            return None
        stretches = split_batch([first, *self._consumer.consume(limit - 1, 0)], report_error)
        messages: list[LogMessage] = []
        position = offset
        for stretch in stretches:
            start = stretch.messages[0].offset() if stretch.messages else stretch.position
            if start < position:  # the log was truncated, which the group's reader deals with
                self._position = None
                return Fetched(partition, messages, position)
            messages += stretch.messages
            position = stretch.position
        self._position = partition, position
        return Fetched(partition, messages, position) if position > offset else None

    def close(self) -> None:
        self._consumer.close()
