"""Checks the Kafka connection, and reads the topics' settings for `checks.topics` to evaluate."""

from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import (  # type: ignore[attr-defined]
    AdminClient,
    ConfigResource,
    ResourceType,
)

from pabal.framework.backends import inspector_of, kafka_properties
from pabal.framework.topics import Topics, topics_of
from pabal.log import LogUnavailable
from pabal.log.kafka import properties
from pabal.operations.checks.backlog import check_backlog
from pabal.operations.checks.topics import TopicFacts, evaluate_topics
from pabal.operations.findings import Finding, fault, ok
from pabal.settings import Settings

TIME_LIMIT = 4.0

_CHECK = "kafka.connection"
_FIX = (
    "Check that the brokers run, that this machine reaches the addresses they advertise, the TLS"
    " and SASL properties in [kafka], and that the user may describe topics."
)


def check_kafka(settings: Settings) -> list[Finding]:
    """Return findings on the connection, the topics and their backlogs. It blocks."""
    client_errors: list[str] = []

    def note(error: KafkaError) -> None:
        if error.code() != KafkaError._ALL_BROKERS_DOWN:
            client_errors.append(error.str())

    try:
        return _examine(settings, _client(kafka_properties(settings), note))
    except ValueError as error:
        return [fault(_CHECK, str(error), "Correct it in [kafka].")]
    except LogUnavailable as error:
        return [fault(_CHECK, str(error), "Check [kafka.oauth], and the credentials that it uses.")]
    except KafkaException as error:
        # The request only times out. The client knows why.
        return [fault(_CHECK, client_errors[-1] if client_errors else error.args[0].str(), _FIX)]


def _client(given: dict[str, Any], on_error: Callable[[KafkaError], None]) -> AdminClient:
    properties.check(given)
    quiet = {"log_level": 0, "error_cb": on_error}
    return properties.connect(AdminClient, properties.for_admin(given) | quiet, TIME_LIMIT)


def _examine(settings: Settings, client: AdminClient) -> list[Finding]:
    _answer(client, client.describe_cluster(request_timeout=TIME_LIMIT))
    cluster = client.list_topics(timeout=TIME_LIMIT)
    retention, brokers = settings.topics.retention, len(cluster.brokers)
    wanted = [topic.name for topic in topics_of(settings)]
    wanted += sorted(filter(Topics(settings.topics.prefix).caller_of, cluster.topics))
    configs = _configs(client, [name for name in wanted if name in cluster.topics])
    found = {name: _facts(cluster.topics[name], config) for name, config in configs.items()}
    return [
        ok(_CHECK, f"{brokers} broker{'s' * (brokers != 1)}"),
        *evaluate_topics(wanted, found, brokers, retention),
        *check_backlog(settings, inspector_of(settings), cluster.topics),
    ]


def _configs(client: AdminClient, names: list[str]) -> dict[str, dict[str, str] | None]:
    if not names:
        return {}
    resources = [ConfigResource(ResourceType.TOPIC, name) for name in names]
    requests = client.describe_configs(resources, request_timeout=TIME_LIMIT)
    return {resource.name: _config(client, request) for resource, request in requests.items()}


def _config(client: AdminClient, request: Future[Any]) -> dict[str, str] | None:
    """Return a topic's settings, or None if this user may not read them."""
    try:
        return {name: each.value for name, each in _answer(client, request).items() if each.value}
    except KafkaException as failure:
        if failure.args[0].code() != KafkaError.TOPIC_AUTHORIZATION_FAILED:
            raise
        return None


def _answer(client: AdminClient, request: Future[Any]) -> Any:
    # Polling passes on the client's errors and renews OAuth tokens.
    while wait([request], timeout=0.1).not_done:
        client.poll(0)
    return request.result()


def _facts(topic: Any, config: dict[str, str] | None) -> TopicFacts:
    partitions = topic.partitions.values()
    return TopicFacts(
        replicas=min((len(each.replicas) for each in partitions), default=0),
        in_sync=min((len(each.isrs) if each.leader >= 0 else 0 for each in partitions), default=0),
        lagging=any(len(each.isrs) < len(each.replicas) for each in partitions),
        config=config or {},
        is_config_known=config is not None,
    )
