"""Looks up topic ids, which change when a topic is deleted and created again under one name."""

from collections.abc import Collection
from concurrent.futures import wait
from typing import NamedTuple

from confluent_kafka import KafkaError, KafkaException, TopicCollection
from confluent_kafka.admin import AdminClient

from pabal.log.interface import LogUnavailable

_UNUSABLE = {
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.TOPIC_EXCEPTION,
    KafkaError.UNKNOWN_TOPIC_OR_PART,
}


class TopicLookup(NamedTuple):
    ids: dict[str, str]
    """Spelled as Kafka's tools do. A broker before 2.8 gives every topic the same one."""
    errors: dict[str, str]
    """Why each of the other topics cannot be used: it is missing, or we may not see it."""


def look_up_topics(client: AdminClient, topics: Collection[str], timeout: float) -> TopicLookup:
    """Ask the cluster about these topics. Blocks, and raises `LogUnavailable`.

    confluent-kafka leaks about 100 bytes for each topic found, so do not call it every few seconds.
    """
    found = TopicLookup({}, {})
    if not topics:
        return found
    requests = client.describe_topics(TopicCollection(list(topics)), request_timeout=timeout)
    while wait(requests.values(), timeout=0.1).not_done:
        client.poll(0)  # passes on the client's logs and renews OAuth tokens
    for topic, request in requests.items():
        try:
            found.ids[topic] = str(request.result().topic_id).replace("+", "-").replace("/", "_")
        except KafkaException as failure:
            if (error := failure.args[0]).code() not in _UNUSABLE:
                raise LogUnavailable(f"Kafka is not available: {error.str()}") from failure
            found.errors[topic] = error.str()
    return found
