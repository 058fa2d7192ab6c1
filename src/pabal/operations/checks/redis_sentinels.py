"""Checks that Redis Sentinel could replace the primary."""

import asyncio
from contextlib import aclosing
from typing import Any

from redis.asyncio import Redis
from redis.exceptions import RedisError

from pabal.infra.state.address import RedisAddress
from pabal.operations.findings import Finding, ok, warning

_CHECK = "redis.sentinels"
_FIX = (
    "Run three Sentinels and a replica, and list every Sentinel in redis.url."
    " If they have a password, add ?sentinel_password=…."
)


async def check_sentinels(address: RedisAddress, options: dict[str, Any]) -> Finding:
    options = options | address.sentinel_options
    name, count = address.primary_name, len(address.sentinels)
    answers = await asyncio.gather(*(_trouble(*at, name, options) for at in address.sentinels))
    if troubles := [
        f"{host}:{port}: {trouble}"
        for (host, port), trouble in zip(address.sentinels, answers, strict=True)
        if trouble
    ]:
        return warning(_CHECK, address.without_passwords("; ".join(troubles)), _FIX)
    if count == 1:
        return warning(_CHECK, "only one is listed, and without it no primary is found", _FIX)
    return ok(_CHECK, f"all {count} answer, with a quorum and a replica to promote")


async def _trouble(host: str, port: int, name: str, options: dict[str, Any]) -> str | None:
    try:
        async with aclosing(Redis(host=host, port=port, **options)) as sentinel:
            await sentinel.sentinel_ckquorum(name)
            replicas = await sentinel.sentinel_slaves(name)
    except (RedisError, OSError) as error:
        return str(error)
    return None if any(not each["is_sdown"] for each in replicas) else "it knows of no live replica"
