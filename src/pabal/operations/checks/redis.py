"""Checks the Redis connection, and reads each primary's settings for `redis_rules` to evaluate."""

import asyncio
import time
from collections import defaultdict
from contextlib import AsyncExitStack, aclosing, suppress
from typing import Any

from redis.asyncio import Redis, RedisCluster
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import RedisClusterException, RedisError, ResponseError

from pabal.infra.state.address import RedisAddress, parse_address
from pabal.infra.state.connection import ScriptRunner
from pabal.infra.state.interface import StateUnavailable
from pabal.infra.state.redis import RedisState
from pabal.infra.state.sentinel import open_primary
from pabal.operations.checks.redis_rules import MINIMUM_SETTINGS, evaluate_primary
from pabal.operations.checks.redis_sentinels import check_sentinels
from pabal.operations.checks.redis_shards import Call, find_shards
from pabal.operations.findings import Finding, evaluate_clock, fault, ok, some_of

TIME_LIMIT = 2.0
"""Seconds for each answer."""

_CHECK = "redis.connection"
_FIX = (
    "Check that it runs, the address and password in redis.url, and that INFO is allowed."
    " A proxy's URL starts with redis+proxy://."
)
_FAILURES = (RedisError, RedisClusterException, OSError, StateUnavailable)
_OPTIONS: dict[str, Any] = {
    "protocol": 2,
    "decode_responses": True,
    "socket_timeout": TIME_LIMIT,
    "socket_connect_timeout": TIME_LIMIT,
    "retry": Retry(NoBackoff(), retries=0),
}


async def check_redis(url: str) -> list[Finding]:
    try:
        address = parse_address(url)
    except ValueError as error:
        return [fault(_CHECK, str(error), "Correct redis.url.")]
    async with AsyncExitStack() as stack:
        state, scripts = RedisState(url, "pabal-doctor"), ScriptRunner(url)
        stack.push_async_callback(state.close)
        stack.push_async_callback(scripts.close)
        try:
            if address.kind == "proxy":
                findings = await _examine_shards(address, scripts)
            elif address.kind == "sentinel":
                findings = await _examine_by_sentinel(address, stack)
            else:
                findings = await _examine(address, scripts)
        except _FAILURES as error:
            return [_unreachable(address, error)]
        return [*findings, await _scripts(state)]


async def _examine(address: RedisAddress, scripts: ScriptRunner) -> list[Finding]:
    async with aclosing(Redis.from_url(address.url, **_OPTIONS)) as server:
        info = await server.info()
        if info.get("redis_mode", info.get("server_mode")) == "sentinel":
            return [fault(_CHECK, "it is a Sentinel", "Start redis.url with redis+sentinel://.")]
        if not info.get("cluster_enabled"):
            findings = await _examine_primary(address, server.execute_command)
            return findings + await _check_for_proxy(scripts)
    async with aclosing(RedisCluster.from_url(address.url, **_OPTIONS)) as cluster:
        await cluster.initialize()
        nodes = sorted(cluster.get_primaries(), key=lambda node: node.name)
        return await _examine_primaries(address, {n.name: n.execute_command for n in nodes})


async def _examine_by_sentinel(address: RedisAddress, stack: AsyncExitStack) -> list[Finding]:
    primary = open_primary(address, _OPTIONS, stack)
    findings = await _examine_primary(address, primary.execute_command)
    return [*findings, await check_sentinels(address, _OPTIONS)]


async def _examine_shards(address: RedisAddress, scripts: ScriptRunner) -> list[Finding]:
    shards = await find_shards(scripts)
    count = ok("redis.shards", f"{len(shards)} behind the proxy")
    return [count, *await _examine_primaries(address, shards)]


async def _check_for_proxy(scripts: ScriptRunner) -> list[Finding]:
    """Find a proxy that passes for one server. It would run a script where its first key is."""
    with suppress(StateUnavailable):  # The scripts are checked by themselves.
        if (count := len(await find_shards(scripts))) > 1:
            detail = f"{count} servers answer at this address, so dedup markers may be missed"
            return [fault("redis.shards", detail, "Start redis.url with redis+proxy://.")]
    return []


async def _examine_primaries(address: RedisAddress, calls: dict[str, Call]) -> list[Finding]:
    found = await asyncio.gather(*(_examine_primary(address, call) for call in calls.values()))
    return _merged(dict(zip(calls, found, strict=True)))


async def _examine_primary(address: RedisAddress, call: Call) -> list[Finding]:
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
        return [_unreachable(address, error)]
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


def _unreachable(address: RedisAddress, error: Exception) -> Finding:
    return fault(_CHECK, address.without_passwords(str(error)), _FIX)
