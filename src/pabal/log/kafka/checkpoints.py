"""Converts between checkpoints and Kafka's committed offsets.

A checkpoint's text is committed as `pabal:TOPIC_ID:TEXT`. The prefix tells Pabal's own metadata,
which confluent-kafka reads correctly, from a Java client's, which it does not. The id ties the
commit to its topic, since a topic that is deleted and created again reuses the offsets.
"""

from collections.abc import Collection, Mapping

from confluent_kafka import Consumer, TopicPartition

from pabal.log.interface import Checkpoint, Partition
from pabal.log.kafka.client_log import logger

_PREFIX = "pabal:"


def to_offsets(
    checkpoints: Mapping[Partition, Checkpoint],
    topic_ids: Mapping[str, str],
    bare: Collection[Partition] = (),
) -> list[TopicPartition]:
    """Return the argument for `Consumer.commit`. Partitions in `bare` get no metadata at all."""
    return [
        TopicPartition(*each, offset)
        if each in bare
        else TopicPartition(*each, offset, f"{_PREFIX}{topic_ids.get(each.topic, '')}:{text}")
        for each, (offset, text) in checkpoints.items()
    ]


def read_checkpoints(
    consumer: Consumer,
    partitions: Collection[Partition],
    timeout: float,
    topic_ids: Mapping[str, str] | None = None,
) -> dict[Partition, Checkpoint]:
    """Return what the consumer's group has committed. Blocks, and raises `KafkaException`.

    A commit that names another id than its topic has in `topic_ids` was made for a deleted topic.
    It is returned as offset 0.
    """
    checkpoints, foreign = {}, []
    for found in consumer.committed([TopicPartition(*each) for each in partitions], timeout):
        if found.offset < 0:
            continue
        partition, metadata = Partition(found.topic, found.partition), _metadata(found)
        checkpoints[partition] = Checkpoint(found.offset)
        if metadata.startswith(_PREFIX):
            stored_id, _, text = metadata.removeprefix(_PREFIX).partition(":")
            if stored_id in ("", (topic_ids or {}).get(found.topic, stored_id)):
                checkpoints[partition] = Checkpoint(found.offset, text)
            else:
                fields = {"topic": found.topic, "partition": found.partition}
                logger.warning("Ignoring a commit for a deleted topic of this name", extra=fields)
                checkpoints[partition] = Checkpoint(0)
        elif metadata:
            foreign.append(partition)
    if foreign:
        from pabal.log.kafka.java_takeover import read_foreign_checkpoints

        checkpoints |= read_foreign_checkpoints(consumer, foreign, timeout)
    return checkpoints


def _metadata(found: TopicPartition) -> str:
    try:
        return found.metadata or ""
    except UnicodeDecodeError:  # stray bytes after a Java client's text
        return "\N{REPLACEMENT CHARACTER}"
