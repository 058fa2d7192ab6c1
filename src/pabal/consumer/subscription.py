"""Which topics a consumer reads, by name or by pattern, and options that differ by topic."""

import asyncio
import logging
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from time import monotonic
from typing import Generic, TypeVar

from pabal.consumer.throttled_log import ThrottledLogger
from pabal.log import Log, LogUnavailable

T = TypeVar("T")

DISCOVERY_INTERVAL = 5.0
_MAX_DISCOVERY_INTERVAL = 60.0
_WAITING_PER_LISTING = 100  # a large cluster, whose list of topics is costly, is asked less often
_INTERNAL_PREFIX = "__"


def is_pattern(selector: str) -> bool:
    """Whether an entry of `topics` is a regular expression. No topic's name can have a `^`."""
    return selector.startswith("^")


def _selects(selector: str, topic: str) -> bool:
    if is_pattern(selector) and not is_pattern(topic):
        return re.match(selector, topic) is not None
    return selector == topic


def _check_selectors(option: str, selectors: Iterable[object]) -> None:
    for selector in selectors:
        if not isinstance(selector, str) or not selector:
            raise ValueError(f'{option} takes topic names and "^patterns", not {selector!r}')
        try:
            re.compile(selector if is_pattern(selector) else "")
        except re.error as error:
            raise ValueError(f"{option} has an invalid pattern, {selector!r}: {error}") from None


class ByTopic(Generic[T]):
    """An option's value for each topic. Its own name wins, and then the first matching pattern."""

    def __init__(self, entries: Mapping[str, T], default: T | None = None) -> None:
        self.entries = dict(entries)
        self.values = [*entries.values()] if default is None else [*entries.values(), default]
        self._default = default
        self._found = dict[str, T | None](entries)

    def get(self, topic: str) -> T | None:
        if topic not in self._found:
            matches = (value for each, value in self.entries.items() if _selects(each, topic))
            self._found[topic] = next(matches, self._default)
        return self._found[topic]

    def __contains__(self, topic: str) -> bool:
        return self.get(topic) is not None


class Subscription:
    """The `topics` argument. A pattern never matches the dead-letter topic or Kafka's own."""

    def __init__(self, topics: Sequence[str], dead_letters: str | None) -> None:
        if isinstance(topics, str) or not topics:
            raise ValueError("topics must be a list of one or more names")
        _check_selectors("topics", topics)
        if dead_letters in topics:
            raise ValueError("dead_letters must not be one of the topics that are read")
        self._selectors = list(dict.fromkeys(topics))
        self._dead_letters = dead_letters
        self.names = [each for each in self._selectors if not is_pattern(each)]
        self.patterns = [each for each in self._selectors if is_pattern(each)]

    def resolve(self, existing: Collection[str]) -> list[str]:
        """Return the named topics, and then those of `existing` that a pattern matches."""
        return list(dict.fromkeys([*self.names, *filter(self._matches, sorted(existing))]))

    def by_topic(
        self, option: str, value: Mapping[str, T] | T | None, *, required: bool = False
    ) -> ByTopic[T]:
        """Read an option that is one value for all topics, or a mapping by name or pattern."""
        if not isinstance(value, Mapping):
            return ByTopic({}, value)
        _check_selectors(option, value)
        if unread := [selector for selector in value if not self._may_read(selector)]:
            raise ValueError(f"{option} names topics that are not read: {unread}")
        values = ByTopic[T](value)
        if required and (missing := [each for each in self._selectors if each not in values]):
            raise ValueError(f"{option} has no entry for {missing}")
        return values

    def _matches(self, topic: str) -> bool:
        if topic == self._dead_letters or topic.startswith(_INTERNAL_PREFIX):
            return False
        return any(_selects(pattern, topic) for pattern in self.patterns)

    def _may_read(self, selector: str) -> bool:
        if is_pattern(selector):
            return bool(self.patterns) or any(_selects(selector, name) for name in self.names)
        return selector in self.names or self._matches(selector)


async def discover_topics(
    subscription: Subscription,
    log: Log,
    subscribe: Callable[[list[str]], None],
    logger: ThrottledLogger,
) -> None:
    """Until cancelled, call `subscribe` whenever the topics that the patterns match change."""
    current = None
    while True:
        began, interval = monotonic(), DISCOVERY_INTERVAL
        try:
            topics = subscription.resolve(await log.topic_names())
        except LogUnavailable as error:
            logger.log(logging.WARNING, "Could not list the topics; trying again", {}, error)
        else:
            if current is not None:  # the first listing also had to connect
                interval = max(interval, (monotonic() - began) * _WAITING_PER_LISTING)
            if topics != current:
                subscribe(current := topics)
                if topics:
                    logger.log(logging.INFO, "Subscribed", {"topics": topics})
                else:
                    fields = {"patterns": subscription.patterns}
                    logger.log(logging.WARNING, "No topic matches the patterns yet", fields)
        await asyncio.sleep(min(interval, _MAX_DISCOVERY_INTERVAL))
