"""Notices that a subscribed topic is missing, or has been deleted and created again.

librdkafka goes on reading a recreated topic at its old offset, and reports nothing but a debug
line. Asking for topic ids all the time would leak memory (see `look_up_topics`). So they are looked
up at each assignment and when that line appears, and every few minutes in case it does not.
"""

import logging
import math
from collections.abc import Callable, Collection, Mapping
from time import monotonic, sleep
from typing import Any

from pabal.log.interface import LogUnavailable
from pabal.log.kafka.client_log import logger
from pabal.log.kafka.properties import Properties
from pabal.log.kafka.topic_ids import TopicLookup

_ROUTINE_INTERVAL = 300.0
_RETRY_INTERVAL = 2.0
_AFTER_FAILURE = 10.0
_TIMEOUT = 3.0
_LEVELS = {3: logging.ERROR, 4: logging.WARNING, 5: logging.INFO, 6: logging.INFO}


class TopicWatch:
    """The ids of a reader's topics, and why any of them cannot be read. Used by one thread."""

    def __init__(self, look_up: Callable[[Collection[str], float], TopicLookup]) -> None:
        self.ids: dict[str, str] = {}  # those that the reader's offsets belong to
        self.recreated: dict[str, str] = {}  # the new id of each topic that has another now
        self.errors: dict[str, str] = {}
        self._look_up = look_up
        self._all_due = self._require_due = 0.0
        self._errors_due = math.inf

    def watching(self, properties: Properties) -> Properties:
        """Return a consumer's properties, changed so that its debug lines are watched."""
        theirs = properties.get("debug")
        level = int(properties.get("log_level", 7 if theirs else 6))
        least = logging.DEBUG if level > 6 else _LEVELS.get(level, logging.CRITICAL)
        own = {"debug": f"{theirs},metadata" if theirs else "metadata", "log_level": 7}
        return properties | own | {"logger": _WatchingLogger(self, properties["logger"], least)}

    def check_soon(self) -> None:
        self._all_due = 0.0

    def due(self, topics: Collection[str]) -> Collection[str]:
        """Return those of the subscribed `topics` that it is time to look up."""
        now = monotonic()
        if now >= self._all_due:
            self._all_due = now + _ROUTINE_INTERVAL
            self.errors = {topic: why for topic, why in self.errors.items() if topic in topics}
            return topics
        return list(self.errors) if now >= self._errors_due else ()

    def current_ids(self, topics: Collection[str]) -> Mapping[str, str]:
        """Look topics up, and return the ids of those found. Blocks, for seconds in an outage."""
        if not topics:
            return {}
        try:
            ids, errors = self._look_up(topics, _TIMEOUT)
        except LogUnavailable:
            self._all_due = self._errors_due = monotonic() + _AFTER_FAILURE
            return {}
        for topic in errors.keys() - self.errors.keys():
            fields = {"topic": topic, "error": errors[topic]}
            logger.warning("Topic %s cannot be read: %s", topic, errors[topic], extra=fields)
        self.errors = {
            topic: why for topic, why in self.errors.items() if topic not in ids
        } | errors
        self._errors_due = monotonic() + _RETRY_INTERVAL
        self.ids = ids | self.ids
        self.recreated |= {topic: new for topic, new in ids.items() if new != self.ids[topic]}
        return ids

    def accept_recreated(self) -> None:
        """Note that the reader has dropped what it knew of the topics that were replaced."""
        self.ids |= self.recreated
        self.recreated = {}

    def require(self, topic: str) -> bool:
        """Raise ValueError if a topic cannot be used. Returns False if Kafka does not answer."""
        if monotonic() < self._require_due:
            return False
        deadline = monotonic() + _RETRY_INTERVAL  # for news of a new topic to reach every broker
        try:
            while error := self._look_up([topic], _TIMEOUT).errors.get(topic):
                if monotonic() >= deadline:
                    raise ValueError(error)
                sleep(_RETRY_INTERVAL / 10)
        except LogUnavailable:
            self._require_due = monotonic() + _AFTER_FAILURE
            return False
        return True


class _WatchingLogger:
    """Stands in for a client's logger, and passes on the lines of at least level `least`."""

    def __init__(self, watch: TopicWatch, target: logging.Logger, least: int) -> None:
        self._watch = watch
        self._target = target
        self._least = least

    def log(self, level: int, template: str, *arguments: Any) -> None:
        if " changed id from " in str(arguments[-1]):
            self._watch.check_soon()
        if level >= self._least:
            self._target.log(level, template, *arguments)
