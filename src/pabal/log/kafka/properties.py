"""One set of librdkafka properties, split among the producer, the consumer and the admin client."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer, libversion

from pabal.log.kafka.client_log import logger
from pabal.log.kafka.oauth import OAuthTokens

Properties = dict[str, Any]
Client = TypeVar("Client")

# librdkafka warns about a property that is meant for the other kind of client.
_PRODUCER_ONLY = (
    "acks",
    "batch.",
    "compression.",
    "delivery.",
    "enable.gapless.guarantee",
    "enable.idempotence",
    "linger.ms",
    "message.send.max.retries",
    "message.timeout.ms",
    "on_delivery",
    "partitioner",
    "queue.buffering.",
    "queuing.strategy",
    "request.",
    "retries",
    "sticky.partitioning.",
    "transaction.",
)
_CONSUMER_ONLY = (
    "auto.commit.",
    "auto.offset.reset",
    "check.crcs",
    "consume.",
    "coordinator.query.",
    "enable.auto.",
    "enable.partition.eof",
    "fetch.",
    "group.",
    "heartbeat.",
    "isolation.level",
    "max.partition.fetch.bytes",
    "max.poll.",
    "offset.store.",
    "on_commit",
    "partition.assignment.",
    "queued.",
    "session.timeout.ms",
)

LIBRDKAFKA = tuple(libversion()[1].to_bytes(4)[:2])
"""Its major and minor version, which confluent-kafka's own follow."""

ANY_RECORD_SIZE = {"message.max.bytes": 1_000_000_000}
"""For a producer that leaves the limit to the broker. The client's own is below the broker's."""

_UNKNOWN_PROPERTY = "pabal.end.of.properties"

_ON, _OFF, _ALL = ("true", "t", "1"), ("false", "f", "0"), ("all", "-1")
_SAFE_VALUES = {
    "enable.auto.commit": (_OFF, "it commits records that have not been handled"),
    "auto.commit.enable": (_OFF, "it commits records that have not been handled"),
    "acks": (_ALL, "an acknowledged record could be lost"),
    "request.required.acks": (_ALL, "an acknowledged record could be lost"),
    "enable.idempotence": (_ON, "retries could reorder records"),
    "delivery.report.only.error": (_OFF, "an append would never be acknowledged"),
    "transactional.id": ((), "Pabal uses no transactions"),
    "default.topic.config": ((), "give its properties beside the others"),
}


def check(properties: Mapping[str, Any]) -> None:
    """Raise ValueError for properties that could lose records, or that librdkafka does not take."""
    if not (properties.get("bootstrap.servers") or properties.get("metadata.broker.list")):
        raise ValueError("the Kafka property bootstrap.servers is missing")
    for name, (allowed, reason) in _SAFE_VALUES.items():
        if name in properties and str(properties[name]).lower() not in allowed:
            raise ValueError(f"the Kafka property {name}={properties[name]} is refused: {reason}")
    if properties.get("group.protocol") == "consumer" and LIBRDKAFKA < (2, 12):
        raise ValueError(
            "the Kafka property group.protocol=consumer needs confluent-kafka 2.12 or later"
        )
    _validate(Producer, for_producer(properties, None))
    _validate(Consumer, for_consumer(properties, "group"))


def for_admin(given: Mapping[str, Any]) -> Properties:
    """Return the properties that every kind of client takes."""
    return _without(given, _PRODUCER_ONLY + _CONSUMER_ONLY)


def for_producer(given: Mapping[str, Any], append_timeout: float | None) -> Properties:
    """Return the properties of a producer that loses and reorders nothing."""
    return {
        "partitioner": "murmur2_random",
        "linger.ms": 2,
        "message.timeout.ms": 0 if append_timeout is None else max(10, int(append_timeout * 1000)),
        **_without(given, _CONSUMER_ONLY),
        "enable.idempotence": True,
        "acks": "all",
    }


def for_consumer(given: Mapping[str, Any], group: str) -> Properties:
    """Return the properties of a consumer that commits only when it is told to."""
    return {
        "auto.offset.reset": "earliest",
        # The engine has its own buffers, and a pause throws away whatever is prefetched.
        "queued.min.messages": 10_000,
        "queued.max.messages.kbytes": 16_384,
        "fetch.queue.backoff.ms": 10,
        # A resumed partition waits for the fetch that is under way.
        "fetch.wait.max.ms": 100,
        # How soon a new topic or partition is noticed.
        "topic.metadata.refresh.interval.ms": 10_000,
        **_without(given, _PRODUCER_ONLY),
        "group.id": group,
        "enable.auto.commit": False,
        "enable.auto.offset.store": False,
        # The end-of-partition event is what steps over trailing transaction markers.
        "enable.partition.eof": True,
    }


def connect(
    client: Callable[[Properties], Client], properties: Properties, token_timeout: float = 10.0
) -> Client:
    """Create a client. Blocks, and raises ValueError if librdkafka rejects a property.

    Raises `LogUnavailable` if `oauth_cb` has given no token within `token_timeout` seconds.
    """
    if isinstance(tokens := properties.get("oauth_cb"), OAuthTokens):
        tokens.wait_for_first(token_timeout)
    try:
        return client(properties)
    except KafkaException as error:
        raise ValueError(f"bad Kafka properties: {error.args[0].str()}") from error


def _validate(client: Callable[[Properties], object], properties: Properties) -> None:
    """Have librdkafka check properties, raising `ValueError` for a bad one.

    An unknown property is added last on purpose, so that the client never starts.
    """
    try:
        connect(client, {**properties, _UNKNOWN_PROPERTY: ""})
    except ValueError as error:
        if _UNKNOWN_PROPERTY not in str(error):
            raise


def _without(given: Mapping[str, Any], prefixes: tuple[str, ...]) -> Properties:
    kept = {name: value for name, value in given.items() if not name.startswith(prefixes)}
    return {"logger": logger, "error_cb": _note_error, **kept}


def _note_error(error: KafkaError) -> None:
    # librdkafka logs the cause itself and recovers; fatal errors are raised from `poll`.
    logger.debug("Kafka client error", extra={"error": error.str()})
