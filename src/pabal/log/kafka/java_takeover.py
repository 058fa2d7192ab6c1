"""Reads commit metadata that another client may have written, to take a group over from Java.

confluent-kafka expects metadata to end in a NUL byte, as its own does. It returns a Java client's
text with whatever follows it in memory, which can spoil an offset map or, worse, lengthen it. Only
librdkafka knows the size, so this module asks librdkafka through ctypes. That depends on the memory
layout of the binding's objects, and is therefore done only on versions that have been tested.
"""

import ctypes
from collections.abc import Collection

import confluent_kafka
from confluent_kafka import Consumer, KafkaError, KafkaException, cimpl

from pabal.log.interface import Checkpoint, Partition
from pabal.log.kafka.client_log import logger

TESTED_VERSIONS = tuple(f"2.{minor}" for minor in range(6, 17))
"""Of confluent-kafka. `make test` covers the first and the last, `make test-versions` all."""


class _Entry(ctypes.Structure):
    """The start of librdkafka's `rd_kafka_topic_partition_t`."""

    _fields_ = (
        ("topic", ctypes.c_char_p),
        ("partition", ctypes.c_int32),
        ("offset", ctypes.c_int64),
        ("metadata", ctypes.c_void_p),
        ("metadata_size", ctypes.c_size_t),
    )


def read_foreign_checkpoints(
    consumer: Consumer, partitions: Collection[Partition], timeout: float
) -> dict[Partition, Checkpoint]:
    """Return an open consumer's commits with their exact metadata, or none on an untested version.

    Blocks, and raises `KafkaException`.
    """
    if ".".join(str(confluent_kafka.__version__).split(".")[:2]) not in TESTED_VERSIONS:
        logger.warning(
            "Ignoring another client's commit metadata, which this confluent-kafka cannot be"
            " trusted to read; finished work may repeat",
            extra={"tested_versions": f"{TESTED_VERSIONS[0]} to {TESTED_VERSIONS[-1]}"},
        )
        return {}
    librdkafka = _load_librdkafka()
    # The librdkafka handle is the first field of the binding's object.
    handle = ctypes.c_void_p.from_address(id(consumer) + object.__basicsize__)
    entries = ctypes.c_void_p(librdkafka.rd_kafka_topic_partition_list_new(len(partitions)))
    try:
        for topic, number in partitions:
            librdkafka.rd_kafka_topic_partition_list_add(entries, topic.encode(), number)
        if code := librdkafka.rd_kafka_committed(handle, entries, round(timeout * 1000)):
            raise KafkaException(KafkaError(code))
        find = librdkafka.rd_kafka_topic_partition_list_find
        return {
            partition: Checkpoint(entry.offset, _metadata(entry))
            for partition in partitions
            if (entry := find(entries, partition.topic.encode(), partition.number)[0]).offset >= 0
        }
    finally:
        librdkafka.rd_kafka_topic_partition_list_destroy(entries)


def _load_librdkafka() -> ctypes.CDLL:
    library = ctypes.CDLL(cimpl.__file__)
    library.rd_kafka_topic_partition_list_new.restype = ctypes.c_void_p
    library.rd_kafka_topic_partition_list_add.restype = ctypes.POINTER(_Entry)
    library.rd_kafka_topic_partition_list_find.restype = ctypes.POINTER(_Entry)
    return library


def _metadata(entry: _Entry) -> str:
    stored = ctypes.string_at(entry.metadata, entry.metadata_size) if entry.metadata else b""
    return stored.partition(b"\0")[0].decode(errors="replace")  # librdkafka keeps nothing past one
