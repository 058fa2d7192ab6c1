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
from pabal.log.kafka.client_log import logger
from pabal.log.kafka.properties import LIBRDKAFKA, Properties, connect
from pabal.log.kafka.topic_ids import TopicLookup, look_up_topics

USUAL_REPLICATION = 3

_PROBE_TIMEOUT = 3.0
_LIST_TIMEOUT = 5.0
_REQUEST_TIMEOUT = 10.0
_SETTLE_TIMEOUT = 30.0

_FORBIDDEN = {KafkaError.CLUSTER_AUTHORIZATION_FAILED, KafkaError.TOPIC_AUTHORIZATION_FAILED}
_MISCONFIGURED = {
    *_FORBIDDEN,
    KafkaError.INVALID_CONFIG,
    KafkaError.INVALID_PARTITIONS,
    KafkaError.INVALID_REPLICATION_FACTOR,
    KafkaError.POLICY_VIOLATION,
    KafkaError.TOPIC_EXCEPTION,
}


class MetadataClient:
    """Answers questions about topics, and keeps its connection if it can. Safe from any thread.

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
                client = connect(AdminClient, self._properties | {"log_level": 0})
                # Before 2.10, a client that sees a topic's id change can crash the process
                # (confluentinc/librdkafka#4778).
                self._client = client if LIBRDKAFKA >= (2, 10) else None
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
    properties: Properties,
    topics: Sequence[Topic],
    partitions: int,
    replication: int | None,
    manage: bool,
) -> None:
    """Create the missing topics, raise short retentions, and wait until all can be written to.

    If all exist, it needs only the right to describe them. Unless `manage` is set, it changes
    nothing. Raises `ValueError` if a topic is missing and cannot be created.
    """
    if not topics:
        return None
    with _client(properties) as client:
        brokers = _count_brokers(client, _REQUEST_TIMEOUT)
        copies = replication or min(USUAL_REPLICATION, brokers)
        deadline = time.monotonic() + _SETTLE_TIMEOUT
        while True:
            try:
                return _ensure_topics(client, topics, partitions, copies, manage)
            except KafkaException as failure:
                # Until its leaders have settled, a new topic answers with all manner of errors.
                if failure.args[0].code() in _MISCONFIGURED or time.monotonic() > deadline:
                    raise
            time.sleep(0.05)


def topic_config(topic: Topic, replication: int) -> dict[str, str]:
    """Return the settings that a new topic gets."""
    durability = {"min.insync.replicas": "2"} if replication >= 3 else {}
    return {"retention.ms": str(_milliseconds(topic)), **durability}


@contextmanager
def _client(properties: Properties) -> Iterator[AdminClient]:
    refusals: list[str] = []

    def note(error: KafkaError) -> None:
        # A broker that is stopping hangs up during sign-in, which is reported under the same code.
        if (
            error.code() == KafkaError._AUTHENTICATION
            and "SASL authentication error" in error.str()
        ):
            refusals.append(error.str().partition(" (after ")[0])
        properties["error_cb"](error)

    client = connect(AdminClient, properties | {"error_cb": note})
    try:
        yield client
    except KafkaException as failure:
        error = failure.args[0]
        if error.code() in _MISCONFIGURED:
            raise ValueError(f"Kafka refused the topics: {error.str()}") from failure
        # After a refused sign-in the request only times out.
        cause = refusals[-1] if refusals else error.str()
        raise LogUnavailable(f"Kafka is not available: {cause}") from failure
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
    wanted = [
        NewTopic(topic.name, partitions, replication, config=topic_config(topic, replication))
        for topic in topics
    ]
    for request in client.create_topics(wanted, request_timeout=_SETTLE_TIMEOUT).values():
        try:
            _wait_for(client, request)
        except KafkaException as failure:
            if failure.args[0].code() in _FORBIDDEN:
                raise _missing(topics, "this Kafka user may not create topics") from failure
            if failure.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
                raise


def _missing(topics: Sequence[Topic], reason: str) -> ValueError:
    others = f" and {len(topics) - 1} more" if topics[1:] else ""
    return ValueError(f"{topics[0].name}{others}: missing or hidden by ACLs, and {reason}")


def _ensure_topics(
    client: AdminClient, topics: Sequence[Topic], partitions: int, replication: int, manage: bool
) -> None:
    """Create what is missing, and raise KafkaException unless every partition's leader answers."""
    known = client.list_topics(timeout=_REQUEST_TIMEOUT).topics
    # Asking only for what is missing needs no right to create when an operator made them all.
    if missing := [topic for topic in topics if topic.name not in known]:
        if not manage:
            raise _missing(missing, "creating topics is turned off")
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
    if manage:
        _raise_retentions(client, topics)


def _raise_retentions(client: AdminClient, topics: Sequence[Topic]) -> None:
    """Raise the retentions that are too short, where we may both read and change them."""
    wanted = {topic.name: _milliseconds(topic) for topic in topics}
    resources = [ConfigResource(ResourceType.TOPIC, name) for name in wanted]
    described = client.describe_configs(resources, request_timeout=_REQUEST_TIMEOUT)
    for resource, request in described.items():
        if not _is_allowed(client, request):
            continue
        retention, least = int(request.result()["retention.ms"].value), wanted[resource.name]
        if 0 <= retention < least:  # -1 keeps for ever
            entry = ConfigEntry(
                "retention.ms", str(least), incremental_operation=AlterConfigOpType.SET
            )
            change = ConfigResource(ResourceType.TOPIC, resource.name, incremental_configs=[entry])
            altered = client.incremental_alter_configs([change], request_timeout=_REQUEST_TIMEOUT)
            if not _is_allowed(client, altered[change]):
                message = "%s has retention.ms=%d and needs %d, but this user may not alter it"
                logger.warning(message, resource.name, retention, least)


def _is_allowed(client: AdminClient, request: Future[Any]) -> bool:
    """Wait for a request, and return False if it failed for want of a permission."""
    try:
        _wait_for(client, request)
    except KafkaException as failure:
        if failure.args[0].code() not in _FORBIDDEN:
            raise
        return False
    return True
