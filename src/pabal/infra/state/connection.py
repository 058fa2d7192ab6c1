"""Runs Lua scripts on Redis or Valkey, standalone, in cluster mode, by Sentinel or by proxy."""

import asyncio
from collections.abc import Sequence
from contextlib import AsyncExitStack, suppress
from typing import Any

from redis.asyncio import Redis, RedisCluster
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import (
    ClusterCrossSlotError,
    NoScriptError,
    ReadOnlyError,
    RedisClusterException,
    RedisError,
)

from pabal.infra.state.address import RedisAddress, parse_address
from pabal.infra.state.interface import StateUnavailable
from pabal.infra.state.scripts import Script
from pabal.infra.state.sentinel import open_primary

TIME_LIMIT = 2.0

# Shorter than the limit, so that a cluster's client notices a silent node and looks for another.
_NODE_TIME_LIMIT = 0.9


class ScriptRunner:
    """Runs scripts on one Redis, connecting on first use and again after any failure.

    A malformed URL is a `ValueError`.
    """

    def __init__(self, url: str) -> None:
        self._address = parse_address(url)
        self._stack = AsyncExitStack()
        self._client: Redis | RedisCluster | None = None
        self._connecting = asyncio.Lock()
        self._closed = False

    async def run(
        self, script: Script, keys: Sequence[str], arguments: Sequence[bytes], apart: bool = False
    ) -> list[bytes]:
        """Return the script's answer for each key, in one round trip. Raises `StateUnavailable`.

        Where Redis is sharded, or if `apart` is set, the script runs once for each key.
        """
        if self._closed:
            raise StateUnavailable("the connection to Redis is closed")
        if not keys:
            return []
        try:
            async with asyncio.timeout(TIME_LIMIT):
                client = self._client or await self._connect()
                apart = apart or self._address.kind == "proxy" or isinstance(client, RedisCluster)
                evaluate = _evaluate_apart if apart and len(keys) > 1 else _evaluate
                try:
                    return await evaluate(client, "EVALSHA", script.sha, keys, arguments)
                except NoScriptError:
                    return await evaluate(client, "EVAL", script.source, keys, arguments)
        except TimeoutError:
            await self._drop_idle()
            raise StateUnavailable(f"Redis did not answer in {TIME_LIMIT:g} s") from None
        except (RedisError, RedisClusterException, OSError) as error:
            raise StateUnavailable(f"Redis: {self._describe(error)}") from None

    async def close(self) -> None:
        self._closed = True
        async with self._connecting:
            await self._stack.aclose()

    async def _connect(self) -> Redis | RedisCluster:
        async with self._connecting:
            self._client = self._client or await _open_client(self._address, self._stack)
            return self._client

    async def _drop_idle(self) -> None:
        """Close the pool's idle connections after a time-out, as each would likely time out too."""
        if isinstance(self._client, Redis):  # A cluster's client sees to this itself.
            with suppress(RedisError, OSError):
                await self._client.connection_pool.disconnect(inuse_connections=False)

    def _describe(self, error: Exception) -> str:
        if isinstance(error, ClusterCrossSlotError):
            return "it is sharded behind a proxy, so its URL must start with redis+proxy://"
        # A pipeline quotes the failed command before the cause.
        return self._address.without_passwords(str(error).rpartition("caused error: ")[2])


async def _open_client(address: RedisAddress, stack: AsyncExitStack) -> Redis | RedisCluster:
    """Return the kind of client that the address needs. `stack` closes it."""
    options: dict[str, Any] = {
        "protocol": 2,
        "socket_connect_timeout": _NODE_TIME_LIMIT,
        "retry": Retry(NoBackoff(), retries=1),
        "max_connections": 1000,
    }
    # A replica's connection is dropped, since after a failover the name leads to the new primary.
    of_one_server: dict[str, Any] = {
        **options,
        "socket_timeout": None,
        "retry_on_error": [ReadOnlyError],
    }
    client: Redis | RedisCluster
    if address.kind == "sentinel":
        return open_primary(address, of_one_server, stack)
    if address.kind == "proxy":
        # A proxy may hang up on a command that has no key, such as CLIENT SETINFO or HELLO.
        client = Redis.from_url(address.url, driver_info=None, **of_one_server)
    else:
        client = Redis.from_url(address.url, **of_one_server)
        if await _is_cluster(client):
            # The URL stays a starting point, in case every node that we know of is replaced.
            client = RedisCluster.from_url(
                address.url, socket_timeout=_NODE_TIME_LIMIT, dynamic_startup_nodes=False, **options
            )
    stack.push_async_callback(client.aclose)
    return client


async def _is_cluster(server: Redis) -> bool:
    try:
        greeting = await server.execute_command("HELLO")  # type: ignore[no-untyped-call]
    finally:
        await server.aclose()
    if b"sentinel" in greeting:
        raise StateUnavailable(
            "Redis: it is a Sentinel, so its URL must start with redis+sentinel://"
        )
    return b"cluster" in greeting


async def _evaluate(
    client: Any, command: str, script: bytes, keys: Sequence[str], arguments: Sequence[bytes]
) -> list[bytes]:
    answers: list[bytes] = await client.execute_command(
        command, script, len(keys), *keys, *arguments
    )
    return answers


async def _evaluate_apart(
    client: Any, command: str, script: bytes, keys: Sequence[str], arguments: Sequence[bytes]
) -> list[bytes]:
    """Run the script once for each key, since a run may touch only one hash slot."""
    pipeline = client.pipeline(transaction=False)
    for key, argument in zip(keys, arguments, strict=True):
        pipeline.execute_command(command, script, 1, key, argument)
    return [answer for (answer,) in await pipeline.execute()]
