"""A topic and a group on a real broker."""

import re

from confluent_kafka import Consumer, TopicPartition
from confluent_kafka.admin import AdminClient

from pabal.log import Topic
from pabal.log.kafka import KafkaLog
from pabal.log.kafka.properties import LIBRDKAFKA
from tests.consumer.harness import running

CLASSIC = {"heartbeat.interval.ms": 100, "session.timeout.ms": 6000}
PROTOCOLS = {
    "eager": {**CLASSIC, "partition.assignment.strategy": "range,roundrobin"},
}
if LIBRDKAFKA >= (2, 10):  # Before that a commit in a rebalance can lose the member its partitions.
    PROTOCOLS["cooperative"] = {**CLASSIC, "partition.assignment.strategy": "cooperative-sticky"}
if LIBRDKAFKA >= (2, 12):  # Before that it is refused.
    PROTOCOLS["kip-848"] = {"group.protocol": "consumer"}


class Site:
    """A topic and a group of the same name."""

    def __init__(self, kafka, name):
        self.topic = name
        self.properties = {"bootstrap.servers": kafka, "group.id": name}
        self.outsider = Consumer(self.properties | {"enable.auto.commit": False})

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.outsider.close()

    async def fill(self, records, partitions=1, also=()):
        log = KafkaLog(self.properties, partitions=partitions)
        await log.create_topics([Topic(name, 3600) for name in (self.topic, *also)])
        await log.append(records)
        await log.close()

    async def recreate(self, records, partitions=1):
        admin = AdminClient({"bootstrap.servers": self.properties["bootstrap.servers"]})
        admin.delete_topics([self.topic])[self.topic].result(30)
        await self.fill(records, partitions)

    def consumer(self, handler, properties=None, **options):
        return running(self.properties | (properties or {}), handler, [self.topic], **options)

    def committed(self, partition=0):
        (found,) = self.outsider.committed([TopicPartition(self.topic, partition)], timeout=30)
        return found.offset, re.sub("^pabal:[^:]*:", "", found.metadata or "") or None

    def commit(self, offset, metadata):
        where = TopicPartition(self.topic, 0, offset, *([metadata] if metadata else []))
        self.outsider.commit(offsets=[where], asynchronous=False)

    def read(self, topic, count):
        self.outsider.assign([TopicPartition(topic, 0, 0)])
        return self.outsider.consume(count, 30)
