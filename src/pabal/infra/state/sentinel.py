"""Connects to the primary that Redis Sentinel names, and follows it through failovers."""

import asyncio
import re
from contextlib import AsyncExitStack, suppress
from typing import Any

from redis.asyncio import Redis
from redis.asyncio.sentinel import MasterNotFoundError, Sentinel, SentinelConnectionPool
from redis.exceptions import RedisError

from pabal.infra.state.address import RedisAddress
from pabal.infra.tasks import cancel_and_wait

# Short enough to pass over two silent Sentinels within one call's time limit.
_SENTINEL_TIME_LIMIT = 0.5
_ASK_EVERY = 1.0
# redis-py describes a client by all its options, whose names would read as a wrong password.
_CLIENT_AND_ERROR_CLASS = re.compile(r"<redis\..*?\)> - \S+ ?")


class _Sentinels(Sentinel):
    async def discover_master(self, service_name: str) -> Any:
        try:
            return await super().discover_master(service_name)
        except MasterNotFoundError as error:
            causes = _CLIENT_AND_ERROR_CLASS.sub("", str(error).partition(" : ")[2])
            raise MasterNotFoundError(
                f"no Sentinel names a live primary {service_name!r}{causes and ': '}{causes}"
            ) from None


def open_primary(address: RedisAddress, options: dict[str, Any], stack: AsyncExitStack) -> Redis:
    """Return a client of the primary, which connects on first use. `stack` closes it."""
    limits = dict.fromkeys(("socket_timeout", "socket_connect_timeout"), _SENTINEL_TIME_LIMIT)
    own = {"protocol": 2, **limits, **address.sentinel_options}
    sentinels = _Sentinels(address.sentinels, sentinel_kwargs=own)
    stack.push_async_callback(sentinels.aclose)
    pool = SentinelConnectionPool(  # type: ignore[no-untyped-call]
        address.primary_name, sentinels, **options | address.options
    )
    primary = Redis.from_pool(pool)
    stack.push_async_callback(primary.aclose)
    stack.push_async_callback(cancel_and_wait, [asyncio.create_task(_follow(pool))])
    return primary


async def _follow(pool: SentinelConnectionPool) -> None:
    """Keep asking for the primary, which makes the pool drop its connections to any other.

    After a planned failover the old primary takes writes for some seconds, and then discards them.
    """
    while True:
        await asyncio.sleep(_ASK_EVERY)
        with suppress(RedisError, OSError):
            await pool.get_master_address()  # type: ignore[no-untyped-call]
