"""The `Log` and the `Group` on Kafka, which own the producer and open the readers."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pabal.log.interface import Listener, LogUnavailable, Produce, Topic
from pabal.log.kafka import admin
from pabal.log.kafka.appender import Appender
from pabal.log.kafka.oauth import OAuthTokens
from pabal.log.kafka.properties import Properties, check, for_admin, for_consumer, for_producer
from pabal.log.kafka.range_reader import KafkaRangeReader
from pabal.log.kafka.reader import KafkaReader


class KafkaLog:
    """A `Log` on Kafka, written by an idempotent producer with acks=all. Connects on first use.

    `properties` are librdkafka's; each goes to the clients that it is meant for. New topics get
    `partitions`, and `replication` copies (None: three, or as many as there are brokers). With
    `manage_topics=False` it creates and alters none, and only checks that they are there.

    With `append_timeout=None` an append waits for Kafka for ever, so a key's order has no gaps.
    Otherwise it raises `LogUnavailable` after that many seconds. `producer_defaults` are
    properties for the producer alone, where `properties` does not set them.
    """

    def __init__(
        self,
        properties: Mapping[str, Any],
        *,
        partitions: int = 3,
        replication: int | None = None,
        append_timeout: float | None = None,
        producer_defaults: Mapping[str, Any] | None = None,
        manage_topics: bool = True,
    ) -> None:
        check(properties)
        self._properties = dict(properties)
        self._tokens = None
        fetch_token = properties.get("oauth_cb")
        if fetch_token and not isinstance(fetch_token, OAuthTokens):
            self._tokens = OAuthTokens(fetch_token, properties.get("sasl.oauthbearer.config"))
            self._properties["oauth_cb"] = self._tokens
        self._partitions = partitions
        self._replication = replication
        self._manage_topics = manage_topics
        producer = {**(producer_defaults or {}), **for_producer(self._properties, append_timeout)}
        self._appender = Appender(producer, append_timeout)
        self._metadata = admin.MetadataClient(for_admin(self._properties))
        self._ping: asyncio.Task[str | None] | None = None

    async def create_topics(self, topics: Sequence[Topic]) -> None:
        self._appender.connect()
        await asyncio.to_thread(
            admin.create_topics,
            for_admin(self._properties),
            topics,
            self._partitions,
            self._replication,
            self._manage_topics,
        )

    async def append(self, records: Sequence[Produce]) -> None:
        if records:
            await self._appender.submit(records)

    async def topic_names(self) -> list[str]:
        return await asyncio.to_thread(self._metadata.names)

    async def ping(self) -> None:
        self._appender.connect()
        if self._ping is None or self._ping.done():
            probe = asyncio.to_thread(admin.probe, for_admin(self._properties))
            self._ping = asyncio.create_task(probe)
        if cause := await asyncio.shield(self._ping):
            raise LogUnavailable(cause)

    async def close(self) -> None:
        self._metadata.close()
        await self._appender.close()
        if self._tokens is not None:
            self._tokens.close()

    def group(self, name: str) -> "KafkaGroup":
        return KafkaGroup(name, self, for_consumer(self._properties, name), self._metadata)


@dataclass(frozen=True, repr=False)
class KafkaGroup:
    """A consumer group on Kafka, with the properties of its members."""

    name: str
    log: KafkaLog
    properties: Properties
    metadata: admin.MetadataClient

    @property
    def rebalance_timeout(self) -> float:
        """Seconds that the group waits for a member to give up its partitions."""
        return int(self.properties.get("max.poll.interval.ms", 300_000)) / 1000

    def open(self, topics: Sequence[str], listener: Listener) -> KafkaReader:
        return KafkaReader(self.properties, topics, listener, self.metadata)

    def open_range_reader(self) -> KafkaRangeReader:
        return KafkaRangeReader(self.properties)
