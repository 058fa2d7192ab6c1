"""Blocking administration of a cluster. Each function has a client of its own."""

import threading
import time
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from typing import Any

from confluent_kafka import KafkaError, KafkaException, TopicPartition
from confluent_kafka.admin import (  # type: ignore[attr-defined]
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    OffsetSpec,
    ResourceType,
)
from confluent_kafka.cimpl import NewTopic

from pabal.log.interface import LogUnavailable, Topic
from pabal.log.kafka.properties import Properties, connect
from pabal.log.kafka.topic_ids import TopicLookup, look_up_topics

_PROBE_TIMEOUT = 3.0
_LIST_TIMEOUT = 5.0
_REQUEST_TIMEOUT = 10.0
_SETTLE_TIMEOUT = 30.0

_MISCONFIGURED = {
    KafkaError.CLUSTER_AUTHORIZATION_FAILED,
    KafkaError.INVALID_CONFIG,
    KafkaError.INVALID_PARTITIONS,
    KafkaError.INVALID_REPLICATION_FACTOR,
    KafkaError.POLICY_VIOLATION,
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.TOPIC_EXCEPTION,
}


class MetadataClient:
    """Answers questions about topics, on one lasting connection. Safe from any thread.

    Calls block, and raise `LogUnavailable`.
    """

    def __init__(self, properties: Properties) -> None:
        # Silent, because nothing polls it between calls and its log lines would pile up.
        noisy = ("debug", "error_cb", "logger", "stats_cb", "statistics.interval.ms")
        self._properties = {name: v for name, v in properties.items() if name not in noisy}
        self._client: AdminClient | None = None
        self._lock = threading.Lock()

    def names(self) -> list[str]:
        """Return the names of all topics."""
        try:
            return list(self._connected().list_topics(timeout=_LIST_TIMEOUT).topics)
        except KafkaException as failure:
            raise LogUnavailable(f"Kafka is not available: {failure.args[0].str()}") from failure

    def look_up(self, topics: Collection[str], timeout: float) -> TopicLookup:
        """Return these topics' ids, or why they cannot be used. Safe in a client's callback."""
        # On this thread, an admin call would clear the state that the callback's client relies on.
        with ThreadPoolExecutor(1, "pabal-metadata") as thread:
            return thread.submit(
                lambda: look_up_topics(self._connected(), topics, timeout)
            ).result()

    def close(self) -> None:
        self._client = None

    def _connected(self) -> AdminClient:
        with self._lock:
            if (client := self._client) is None:
                client = self._client = connect(AdminClient, self._properties | {"log_level": 0})
        client.poll(0)  # renews OAuth tokens
        return client


def probe(properties: Properties) -> str | None:
    """Return why the cluster does not answer, or None if it does."""
    try:
        with _client(properties) as client:
            _count_brokers(client, _PROBE_TIMEOUT)
    except LogUnavailable as error:
        return str(error)
    return None


def create_topics(
    properties: Properties, topics: Sequence[Topic], partitions: int, replication: int | None
) -> None:
    """Create the missing topics, raise short retentions, and wait until all can be written to."""
    if not topics:
        return None
    with _client(properties) as client:
        brokers = _count_brokers(client, _REQUEST_TIMEOUT)
        deadline = time.monotonic() + _SETTLE_TIMEOUT
        while True:
            try:
                return _ensure_topics(client, topics, partitions, replication or min(3, brokers))
            except KafkaException as failure:
                # Until its leaders have settled, a new topic answers with all manner of errors.
                if failure.args[0].code() in _MISCONFIGURED or time.monotonic() > deadline:
                    raise
            time.sleep(0.05)


@contextmanager
def _client(properties: Properties) -> Iterator[AdminClient]:
    client = connect(AdminClient, properties)
    try:
        yield client
    except KafkaException as failure:
        error = failure.args[0]
        if error.code() in _MISCONFIGURED:
            raise ValueError(f"Kafka refused the topics: {error.str()}") from failure
        raise LogUnavailable(f"Kafka is not available: {error.str()}") from failure
    finally:
        client.poll(0)


def _wait_for(client: AdminClient, request: Future[Any]) -> Any:
    # Polling passes on the client's logs and renews OAuth tokens.
    while not wait([request], timeout=0.1).done:
        client.poll(0)
    return request.result()


def _count_brokers(client: AdminClient, timeout: float) -> int:
    return len(_wait_for(client, client.describe_cluster(request_timeout=timeout)).nodes)


def _milliseconds(topic: Topic) -> int:
    return round(topic.retention * 1000)


def _create(client: AdminClient, topics: list[Topic], partitions: int, replication: int) -> None:
    durability = {"min.insync.replicas": "2"} if replication >= 3 else {}
    wanted = [
        NewTopic(
            topic.name,
            partitions,
            replication,
            config={"retention.ms": str(_milliseconds(topic)), **durability},
        )
        for topic in topics
    ]
    for request in client.create_topics(wanted, request_timeout=_SETTLE_TIMEOUT).values():
        try:
            _wait_for(client, request)
        except KafkaException as failure:
            if failure.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
                raise


def _ensure_topics(
    client: AdminClient, topics: Sequence[Topic], partitions: int, replication: int
) -> None:
    """Create what is missing, and raise KafkaException unless every partition's leader answers."""
    known = client.list_topics(timeout=_REQUEST_TIMEOUT).topics
    # Asking only for what is missing needs no right to create when an operator made them all.
    if missing := [topic for topic in topics if topic.name not in known]:
        _create(client, missing, partitions, replication)
    if missing or not all(known[topic.name].partitions for topic in topics):
        raise KafkaException(KafkaError(KafkaError.LEADER_NOT_AVAILABLE))
    ends = {
        TopicPartition(topic.name, number): OffsetSpec.latest()  # type: ignore[no-untyped-call]
        for topic in topics
        for number in known[topic.name].partitions
    }
    for request in client.list_offsets(ends, request_timeout=_REQUEST_TIMEOUT).values():
        _wait_for(client, request)
    _raise_retentions(client, topics)


def _raise_retentions(client: AdminClient, topics: Sequence[Topic]) -> None:
    wanted = {topic.name: _milliseconds(topic) for topic in topics}
    resources = [ConfigResource(ResourceType.TOPIC, name) for name in wanted]
    described = client.describe_configs(resources, request_timeout=_REQUEST_TIMEOUT)
    for resource, request in described.items():
        retention = int(_wait_for(client, request)["retention.ms"].value)
        if 0 <= retention < wanted[resource.name]:  # -1 keeps for ever
            entry = ConfigEntry(
                "retention.ms",
                str(wanted[resource.name]),
                incremental_operation=AlterConfigOpType.SET,
            )
            change = ConfigResource(ResourceType.TOPIC, resource.name, incremental_configs=[entry])
            altered = client.incremental_alter_configs([change], request_timeout=_REQUEST_TIMEOUT)
            _wait_for(client, altered[change])
