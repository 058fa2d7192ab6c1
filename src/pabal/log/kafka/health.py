"""Works out a Kafka consumer's `ConsumerHealth` from its client's statistics and errors. No I/O.

librdkafka reports failures but not recoveries, so the statistics, which come every second, say
whether something is wrong, and the last error says why.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from itertools import cycle
from typing import Any

from confluent_kafka import KafkaError

from pabal.log.interface import ConsumerHealth, Partition
from pabal.log.kafka.properties import Properties

_STATISTICS_INTERVAL_MS = 1000
_LEAST_SILENCE = 10.0

# How long a healthy consumer is given to get over a failure, and to get through a rebalance.
_GRACE = 3.0
_REBALANCE_GRACE = 30.0

Statistics = Mapping[str, Any]


class HealthTracker:
    """Keeps `health` up to date. Any thread may read that; the rest is for the reader's."""

    def __init__(self, properties: Properties, now: float) -> None:
        self.health = ConsumerHealth.failing("connecting to Kafka", now)
        self.connected = False
        # A broker is unreachable once it has missed several heartbeats or fetches.
        periods = properties.get("heartbeat.interval.ms", 5000), properties["fetch.wait.max.ms"]
        self._silence = max(_LEAST_SILENCE, 3 * max(map(int, periods)) / 1000)
        self._failing_since: float | None = now
        self._error: str | None = None
        self._forbidden: dict[Partition, str] = {}

    def observing(self, properties: Properties, on_statistics: Callable[[str], None]) -> Properties:
        """Return a consumer's properties with our callbacks added. The user's are still called."""
        their_interval = int(properties.get("statistics.interval.ms", 0))
        interval = min(their_interval or _STATISTICS_INTERVAL_MS, _STATISTICS_INTERVAL_MS)
        their_turns = cycle([False] * (round(their_interval / interval) - 1) + [their_interval > 0])

        def stats_cb(text: str) -> None:
            on_statistics(text)
            if next(their_turns) and "stats_cb" in properties:
                properties["stats_cb"](text)

        def error_cb(error: KafkaError) -> None:
            self.note_error(error)
            properties["error_cb"](error)

        own = {"statistics.interval.ms": interval, "stats_cb": stats_cb, "error_cb": error_cb}
        return properties | own

    def note_error(self, error: KafkaError, partition: Partition | None = None) -> None:
        if partition and error.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED:
            self._forbidden[partition] = error.str()  # which the statistics do not show
        elif error.code() != KafkaError._ALL_BROKERS_DOWN:  # which gives no cause
            self._error = error.str()

    def note_fetched(self, partition: Partition) -> None:
        self._forbidden.pop(partition, None)

    def note_no_client(self, reason: str) -> None:
        self.health = replace(self.health, reason=reason)

    def update(
        self,
        statistics: Statistics,
        fetched: Collection[Partition],
        topic_errors: Mapping[str, str],
        now: float,
    ) -> None:
        """Take in new statistics. `fetched` are the partitions that are owned and not paused."""
        group = statistics.get("cgrp", {})
        answering = [each for each in statistics["brokers"].values() if self._is_answering(each)]
        self.connected = connected = bool(answering)
        in_group = connected and (group.get("state"), group.get("join_state")) == ("up", "steady")
        forbidden = {each.topic: why for each, why in self._forbidden.items() if each in fetched}
        topic_errors = {**forbidden, **topic_errors}
        cause = f": {self._error}" if self._error else ""
        grace = _GRACE
        if not connected:
            reason = f"not connected to Kafka{cause or ': no broker answers'}"
        elif topic_errors:
            reason = "; ".join(f"topic {t} cannot be read: {e}" for t, e in topic_errors.items())
        elif not in_group:
            reason, grace = f"not in its group{cause or ': it is rebalancing'}", _REBALANCE_GRACE
        elif stalled := _stalled(statistics, fetched, {each["nodeid"] for each in answering}):
            reason = f"not fetching {', '.join(stalled)}{cause or ': no leader answers'}"
        else:
            self.health, self._failing_since, self._error = ConsumerHealth(), None, None
            return
        since = self._failing_since = self._failing_since or now
        if not self.health or now - since >= grace:
            self.health = ConsumerHealth(connected, in_group, False, since, reason)

    def _is_answering(self, broker: Statistics) -> bool:
        return bool(broker["state"] == "UP" and broker["rxidle"] < self._silence * 1e6)


def _stalled(
    statistics: Statistics, partitions: Collection[Partition], brokers: Collection[int]
) -> list[str]:
    """Name the partitions that have no records waiting in the client, and no broker to ask."""
    stalled = []
    for topic, number in sorted(partitions):
        state = statistics["topics"].get(topic, {}).get("partitions", {}).get(str(number))
        has_broker = state and state["broker"] >= 0 and state["broker"] in brokers
        if not state or not (state["fetchq_cnt"] or has_broker):
            stalled.append(f"{topic}[{number}]")
    return stalled
