"""The two topics that every consumer reads: one partition, 100-byte values, 100,000 keys."""

import random
from itertools import accumulate

from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient, NewTopic

KEYS = [b"user-%d" % number for number in range(100_000)]
# Zipf's law gives the busiest key a twelfth of the records, and the ten busiest a quarter.
WEIGHTS = {"uniform": None, "skewed": list(accumulate(1 / n for n in range(1, len(KEYS) + 1)))}


def fill(broker, records, names=tuple(WEIGHTS)):
    admin = AdminClient({"bootstrap.servers": broker})
    for created in admin.create_topics([NewTopic(topic, 1) for topic in names]).values():
        created.result(60)
    producer = Producer(
        {"bootstrap.servers": broker, "enable.idempotence": True, "batch.size": 100_000}
    )
    chance = random.Random(1)
    for topic in sorted(names):
        for _ in range(records // 50_000):
            for key in chance.choices(KEYS, cum_weights=WEIGHTS[topic], k=50_000):
                producer.produce(topic, b"v" * 100, key)
            if producer.flush(60):
                raise TimeoutError("Kafka did not take the records")
