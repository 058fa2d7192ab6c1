"""What befalls Kafka, and what other programs do to Pabal's topics."""

import asyncio
import re
import time
from collections import Counter
from itertools import product

from confluent_kafka import ConsumerGroupTopicPartitions, Producer
from confluent_kafka.admin import NewPartitions

from tests.chaos.faults import Fault
from tests.chaos.strikes import catch_up

_NOTICED_WITHIN = 15
"""Seconds until every process knows of new partitions, as docs/operations/deploying.md has it."""


class _KafkaFault(Fault):
    repeats = False

    def topics(self, *stems):
        """Metadata by name. Blocks."""
        prefixes = tuple(f"{self.rig.settings.topics.prefix}.{stem}" for stem in stems or [""])
        return {n: t for n, t in sorted(self.rig.kafka.topics().items()) if n.startswith(prefixes)}

    def producer(self, **properties):
        return Producer({"bootstrap.servers": self.rig.kafka.address, "log_level": 0, **properties})


class _BrokerKilled(_KafkaFault):
    """It stays away past its session, so that the others take over, and then comes back."""

    brokers = 3
    lasts = 10
    takes = 25
    may_alert = ("kafka", "stages")

    def choose(self):
        raise NotImplementedError

    async def begin(self):
        kafka = self.rig.kafka
        await asyncio.to_thread(kafka.wait_in_sync)
        await asyncio.to_thread(lambda: kafka.nodes[self.choose()].kill())

    async def clear(self):
        await asyncio.to_thread(self.rig.kafka.start)


class LeaderKilled(_BrokerKilled):
    name = "leader-killed"

    def choose(self):
        topic = self.rig.random.choice(list(self.topics("send.realtime").values()))
        return topic.partitions[0].leader


class CoordinatorKilled(_BrokerKilled):
    name = "coordinator-killed"

    def choose(self):
        lane = self.rig.random.choice(["realtime", "bulk"])
        group, admin = f"{self.rig.settings.topics.prefix}.send.{lane}", self.rig.kafka.admin()
        return admin.describe_consumer_groups([group])[group].result().coordinator.id


class KafkaAway(_KafkaFault):
    """Every broker is killed at once."""

    name = "kafka-away"
    lasts = 60
    takes = 100
    alerts = ("kafka",)
    may_alert = ("lane:*",)

    async def begin(self):
        await asyncio.to_thread(self.rig.kafka.kill)

    async def clear(self):
        await asyncio.to_thread(self.rig.kafka.start)


class HangingTransaction(_KafkaFault):
    """Another program writes to every send partition in a transaction, and does not end it."""

    name = "hanging-transaction"
    lasts = 10
    takes = 13
    rebalances = False
    _producer = None

    async def begin(self):
        await asyncio.to_thread(self._open)

    async def clear(self):
        if self._producer is not None:
            await asyncio.to_thread(self._producer.abort_transaction, 60)

    def spares(self, message):
        return True

    def _open(self):
        producer = self.producer(**{"transactional.id": "other", "transaction.timeout.ms": 900_000})
        producer.init_transactions(60)
        producer.begin_transaction()
        self._producer = producer
        for name, topic in self.topics("send.").items():
            for partition in topic.partitions:
                producer.produce(name, b"another program's record", partition=partition)
        assert producer.flush(60) == 0


class Junk(_KafkaFault):
    """In every topic, the dead letters too. Their alert closes once they have left its window."""

    name = "junk"
    takes = 28
    alerts = ("dead-letters",)
    rebalances = False

    async def begin(self):
        await asyncio.to_thread(self._plant)

    def spares(self, message):
        return True

    def _plant(self):
        producer = self.producer(**{"compression.type": "gzip", "message.max.bytes": 5_000_000})
        errors = Counter()
        for name in self.topics():
            for record in self._junk():
                producer.produce(name, **record, on_delivery=lambda e, _: errors.update([str(e)]))
            # One topic at a time, or packing and checking 100 MB would starve the whole machine.
            assert producer.flush(60) == 0
        assert set(errors) == {"None"}, errors

    def _junk(self):
        noise = self.rig.random.randbytes
        values = [None, b"", noise(200), b"null", b'{"v":1}', b'{"v":99}', b'{"v":1,"id":"\xff\x00']
        values.append(b'{"v":1,"x":' + b"[" * 100_000)
        values.append(b"x" * 1_200_000)  # Kafka takes it compressed; its dead letter would not fit.
        headers = [("pabal.dead.topic", noise(9)), ("pabal.dead.offset", b"-"), ("empty", None)]
        return [
            *(
                {"value": value, "key": self.rig.random.choice([None, noise(8)])}
                for value in values
            ),
            {"value": b"{}", "key": b"\x00" * 50_000, "headers": headers, "timestamp": 1},
        ]


class Rewound(_KafkaFault):
    """The stages' offsets are set back by some seconds. Only the marks prevent repeats."""

    name = "offsets-rewound"
    takes = 25

    async def begin(self):
        self._offsets = await asyncio.to_thread(lambda: list(self._committed()))

    async def clear(self):
        await self.rig.fleet.stop_all()
        await asyncio.to_thread(self._set_back)
        await self.rig.fleet.start_all()

    async def check(self):
        pages = [(await self.rig.http.get(f"{p.url}/metrics")).text for p in self.rig.fleet.serving]
        counts = re.findall(r"^pabal_replays_absorbed_total\S* (\S+)", "".join(pages), re.M)
        assert sum(map(float, counts)) >= self.rig.traffic.rate, "too little was replayed"

    def _committed(self):
        admin, prefix = self.rig.kafka.admin(), self.rig.settings.topics.prefix
        stages = map(".".join, product(("resolve", "send"), self.rig.settings.lanes))
        for group in (f"{prefix}.{stage}" for stage in (*stages, "requests", "digests", "history")):
            asked = admin.list_consumer_group_offsets([ConsumerGroupTopicPartitions(group)])
            yield asked[group].result()

    def _set_back(self):
        admin = self.rig.kafka.admin()
        for group in (each for each in self._offsets if each.topic_partitions):
            admin.alter_consumer_group_offsets([group])[group.group_id].result()


class PartitionsAdded(_KafkaFault):
    """One more for each topic of a lane, under traffic, for which order is not promised."""

    name = "partitions-added"
    lasts = _NOTICED_WITHIN
    takes = 18

    def __init__(self, rig):
        super().__init__(rig)
        self.lane = rig.random.choice(["realtime", "bulk"])

    async def begin(self):
        await asyncio.to_thread(self._add)

    def reorders(self, message):
        return message.lane == self.lane

    def _add(self):
        topics, admin = (
            self.topics(f"resolve.{self.lane}", f"send.{self.lane}"),
            self.rig.kafka.admin(),
        )
        wanted = [NewPartitions(name, len(topic.partitions) + 1) for name, topic in topics.items()]
        for request in admin.create_partitions(wanted).values():
            request.result()


class PartitionsAddedDrained(PartitionsAdded):
    """The same by the book: the lane has no ordered message meanwhile, so order must hold."""

    name = "partitions-added-drained"
    takes = 20

    async def begin(self):
        self.rig.traffic.unordered_lanes.add(self.lane)
        await catch_up(self.rig, time.time())
        await super().begin()

    async def clear(self):
        self.rig.traffic.unordered_lanes.clear()

    def reorders(self, message):
        return False


FAULTS = [
    LeaderKilled,
    CoordinatorKilled,
    KafkaAway,
    HangingTransaction,
    Junk,
    Rewound,
    PartitionsAdded,
    PartitionsAddedDrained,
]
