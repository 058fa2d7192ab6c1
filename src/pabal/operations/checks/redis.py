"""Checks the Redis connection, and reads each primary's settings for `redis_rules` to evaluate."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import aclosing, suppress
from typing import Any

from redis.asyncio import Redis, RedisCluster
from redis.asyncio.connection import parse_url
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import RedisClusterException, RedisError, ResponseError

from pabal.infra.state.interface import StateUnavailable
from pabal.infra.state.redis import RedisState
from pabal.operations.checks.redis_rules import MINIMUM_SETTINGS, evaluate_primary
from pabal.operations.findings import Finding, evaluate_clock, fault, ok, some_of

TIME_LIMIT = 2.0
"""Seconds for each answer."""

Call = Callable[..., Awaitable[Any]]

_CHECK = "redis.connection"
_FIX = "Check that it runs, the address and password in redis.url, and that INFO is allowed."
_FAILURES = (RedisError, RedisClusterException, OSError)
_OPTIONS: dict[str, Any] = {
    "protocol": 2,
    "decode_responses": True,
    "socket_timeout": TIME_LIMIT,
    "socket_connect_timeout": TIME_LIMIT,
    "retry": Retry(NoBackoff(), retries=0),
}


async def check_redis(url: str) -> list[Finding]:
    try:
        state = RedisState(url, "pabal-doctor")
    except ValueError as error:
        return [fault(_CHECK, str(error), "Correct redis.url.")]
    try:
        return [*await _examine(url), await _scripts(state)]
    except _FAILURES as error:
        return [_unreachable(url, error)]
    finally:
        await state.close()


async def _examine(url: str) -> list[Finding]:
    async with aclosing(Redis.from_url(url, **_OPTIONS)) as server:
        if not (await server.info()).get("cluster_enabled"):
            return await _examine_primary(url, server.execute_command)
    async with aclosing(RedisCluster.from_url(url, **_OPTIONS)) as cluster:
        await cluster.initialize()
        nodes = sorted(cluster.get_primaries(), key=lambda node: node.name)
        found = await asyncio.gather(
            *(_examine_primary(url, node.execute_command) for node in nodes)
        )
    return _merged({node.name: findings for node, findings in zip(nodes, found, strict=True)})


async def _examine_primary(url: str, call: Call) -> list[Finding]:
    config: dict[str, str] = {}
    clock = []
    try:
        info = await call("INFO")
        with suppress(ResponseError):  # Managed services rename or forbid it.
            config = await call("CONFIG GET", *MINIMUM_SETTINGS)
        with suppress(ResponseError):  # The scripts need it too, and are checked by themselves.
            asked, (seconds, micro) = time.time(), await call("TIME")
            clock = [evaluate_clock("redis.clock", asked, seconds + micro / 1e6, time.time())]
    except _FAILURES as error:
        return [_unreachable(url, error)]
    return [ok(_CHECK, "answers"), *evaluate_primary(info, config), *clock]


def _merged(by_node: dict[str, list[Finding]]) -> list[Finding]:
    """Combine the primaries' identical findings into one, naming the primaries it applies to."""
    nodes = defaultdict(list)
    for node, findings in by_node.items():
        for finding in findings:
            nodes[finding].append(node)
    merged = []
    for finding, names in nodes.items():
        where = "every primary" if len(names) == len(by_node) else some_of(names)
        merged.append(finding._replace(detail=f"{finding.detail} ({where})"))
    return sorted(merged, key=lambda finding: finding.check)


async def _scripts(state: RedisState) -> Finding:
    try:
        await state.ping()
    except StateUnavailable as error:
        fix = "Use a primary of Redis 7 or later, and let Pabal's user run scripts on its keys."
        return fault("redis.scripts", str(error), fix)
    return ok("redis.scripts", "they run")


def _unreachable(url: str, error: Exception) -> Finding:
    # A server that does not know AUTH quotes its arguments.
    password = parse_url(url).get("password")
    return fault(_CHECK, str(error).replace(password, "***") if password else str(error), _FIX)
