"""Finds the servers behind a Redis proxy, and questions each through a script."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from redis.exceptions import ResponseError

from pabal.infra.state.connection import ScriptRunner
from pabal.infra.state.scripts import Script
from pabal.infra.state.shards import spread_keys

Call = Callable[..., Awaitable[Any]]
"""Runs a command on one server, and answers as redis-py does."""

_KEYS_SAMPLED = 256
_RUN_ID = Script("return {string.match(redis.call('INFO', 'server'), 'run_id:(%x+)') or ''}")
_INFO = Script("return {redis.call('INFO')}")
_TIME = Script("return redis.call('TIME')")


async def find_shards(scripts: ScriptRunner) -> dict[str, Call]:
    """Return each server by the start of its run id. Raises `StateUnavailable`."""
    keys = spread_keys("pabal-doctor", _KEYS_SAMPLED)
    run_ids = await scripts.run(_RUN_ID, keys, [b""] * len(keys), apart=True)
    return {
        f"run_id {run_id[:8].decode()}": partial(_call, scripts, key)
        for run_id, key in sorted(zip(run_ids, keys, strict=True))
    }


async def _call(scripts: ScriptRunner, key: str, command: str, *_: str) -> Any:
    if command == "TIME":
        return list(map(int, await scripts.run(_TIME, [key], [b""])))
    if command == "INFO":
        [text] = await scripts.run(_INFO, [key], [b""])
        fields = (line.partition(":") for line in text.decode(errors="replace").splitlines())
        return {name: int(value) if value.isdecimal() else value for name, _, value in fields}
    raise ResponseError(f"a script may not call {command}")
