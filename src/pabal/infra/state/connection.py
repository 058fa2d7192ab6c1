"""Runs Lua scripts on Redis or Valkey, standalone or in cluster mode."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from redis.asyncio import Redis, RedisCluster
from redis.asyncio.connection import parse_url
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import NoScriptError, ReadOnlyError, RedisClusterException, RedisError

from pabal.infra.state.interface import StateUnavailable
from pabal.infra.state.scripts import Script

TIME_LIMIT = 2.0

# Shorter than the limit, so that a cluster's client notices a silent node and looks for another.
_NODE_TIME_LIMIT = 0.9


class ScriptRunner:
    """Runs scripts on one Redis, connecting on first use and again after any failure.

    A malformed URL is a `ValueError`.
    """

    def __init__(self, url: str) -> None:
        try:
            self._password = parse_url(url).get("password")
        except ValueError:
            # The parser's own words may quote the password.
            raise ValueError(
                "the Redis URL must read redis://[user:password@]host[:port][/db] or rediss://…,"
                " with special characters in the password percent-encoded"
            ) from None
        self._url = url
        self._client: Redis | RedisCluster | None = None
        self._connecting = asyncio.Lock()
        self._closed = False

    async def run(
        self, script: Script, keys: Sequence[str], arguments: Sequence[bytes]
    ) -> list[bytes]:
        """Return the script's answer for each key, in one round trip. Raises `StateUnavailable`."""
        if self._closed:
            raise StateUnavailable("the connection to Redis is closed")
        if not keys:
            return []
        try:
            async with asyncio.timeout(TIME_LIMIT):
                client = self._client or await self._connect()
                try:
                    return await _evaluate(client, "EVALSHA", script.sha, keys, arguments)
                except NoScriptError:
                    return await _evaluate(client, "EVAL", script.source, keys, arguments)
        except TimeoutError:
            await self._drop_idle()
            raise StateUnavailable(f"Redis did not answer in {TIME_LIMIT:g} s") from None
        except (RedisError, RedisClusterException, OSError) as error:
            raise StateUnavailable(f"Redis: {self._describe(error)}") from None

    async def close(self) -> None:
        self._closed = True
        async with self._connecting:
            if self._client:
                await self._client.aclose()

    async def _connect(self) -> Redis | RedisCluster:
        async with self._connecting:
            self._client = self._client or await _client_for(self._url)
            return self._client

    async def _drop_idle(self) -> None:
        """Close the pool's idle connections after a time-out, as each would likely time out too."""
        if isinstance(self._client, Redis):  # A cluster's client sees to this itself.
            with suppress(RedisError, OSError):
                await self._client.connection_pool.disconnect(inuse_connections=False)

    def _describe(self, error: Exception) -> str:
        # A pipeline quotes the failed command before the cause.
        cause = str(error).rpartition("caused error: ")[2]
        return cause.replace(self._password, "***") if self._password else cause


async def _client_for(url: str) -> Redis | RedisCluster:
    options: dict[str, Any] = {
        "protocol": 2,
        "socket_connect_timeout": _NODE_TIME_LIMIT,
        "retry": Retry(NoBackoff(), retries=1),
        "max_connections": 1000,
    }
    # A replica's connection is dropped, since after a failover the name leads to the new primary.
    single = Redis.from_url(url, socket_timeout=None, retry_on_error=[ReadOnlyError], **options)
    try:
        greeting = await single.execute_command("HELLO")  # type: ignore[no-untyped-call]
    finally:
        await single.aclose()
    if b"cluster" not in greeting:
        return single
    # The URL stays a starting point, in case every node that we know of is replaced.
    return RedisCluster.from_url(
        url, socket_timeout=_NODE_TIME_LIMIT, dynamic_startup_nodes=False, **options
    )


async def _evaluate(
    client: Any, command: str, script: bytes, keys: Sequence[str], arguments: Sequence[bytes]
) -> list[bytes]:
    if len(keys) == 1 or not isinstance(client, RedisCluster):
        answers: list[bytes] = await client.execute_command(
            command, script, len(keys), *keys, *arguments
        )
        return answers
    pipeline = client.pipeline()  # A script may touch only one hash slot.
    for key, argument in zip(keys, arguments, strict=True):
        pipeline.execute_command(command, script, 1, key, argument)
    return [answer for (answer,) in await pipeline.execute()]
