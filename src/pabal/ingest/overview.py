"""Lists the request topics with their keys and backlogs, for `pabal ingest` and `pabal doctor`."""

import asyncio
import time

from msgspec import Struct

from pabal.consumer.inspection import GroupLag, inspect_group
from pabal.framework.backends import inspector_of, open_backends
from pabal.framework.topics import Topics
from pabal.keys.store import ApiKey, KeyStore, sending_keys
from pabal.settings import Settings


class RequestTopic(Struct):
    """One caller's request topic."""

    caller: str
    topic: str
    key: str | None
    """The id of the API key whose limits apply. With none, every record is refused."""
    keys_differ: bool
    """Whether the caller has another live key that may send, with other limits."""
    backlog: int
    oldest_age: float | None
    """Seconds since the timestamp of the oldest record that waits."""


async def request_topics(settings: Settings) -> list[RequestTopic]:
    """Return the topics by name. Raises `LogUnavailable` or `StoreUnavailable`."""
    topics = Topics(settings.topics.prefix)
    async with open_backends(settings) as backends:
        names = sorted(await backends.log.topic_names())
        callers = {name: caller for name in names if (caller := topics.caller_of(name))}
        if not callers:
            return []
        keys = await KeyStore(backends.database).list()
    lag = await asyncio.to_thread(
        inspect_group, inspector_of(settings), topics.requests_group, list(callers)
    )
    return [_describe(caller, topic, keys, lag) for topic, caller in callers.items()]


def _describe(caller: str, topic: str, keys: list[ApiKey], lag: GroupLag) -> RequestTopic:
    now = time.time()
    able = [key for key in keys if key.name == caller and sending_keys([key], now)]
    chosen = sending_keys(able, now).get(caller)
    own = GroupLag(topic, tuple(each for each in lag.partitions if each.topic == topic))
    differ = len({key.limits for key in able}) > 1
    key_id = chosen.id if chosen else None
    return RequestTopic(caller, topic, key_id, differ, own.true_lag, own.oldest_age)
