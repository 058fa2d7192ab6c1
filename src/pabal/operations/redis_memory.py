"""Measures the Redis memory that dedup markers and idempotency keys take, on a live server.

It writes a few sample buckets and shards with the platform's own scripts, as full as the load would
make them, and measures the change in `used_memory` inside a script. Nothing else runs during a
script, so other writers do not affect the result. In a cluster the samples fall on all primaries,
and their sizes are summed.
"""

import random
import secrets
import time
from collections import Counter
from collections.abc import Sequence

from msgspec import msgpack
from msgspec.json import encode

from pabal.delivery.intake.idempotency import Reservation
from pabal.domain.ids import DELIVERY_ID_BITS
from pabal.infra.state import scripts
from pabal.infra.state.connection import ScriptRunner
from pabal.operations.sizing import BUCKET, SHARDS, Costs, Load
from pabal.settings.model import LANE_DEFAULTS

PREFIX = "pabal-plan"
LIFETIME = 60
"""Seconds after which a sample expires, in case this process dies before deleting it."""

_BUCKETS = 12
_MOST_SHARDS, _FEWEST_SHARDS = 300, 8
_MOST_KEYS, _MOST_IN_A_SHARD = 8000, 2000
_KEYS_A_CALL = 200
_SHARDS_A_CALL = 10
# A Redis key also takes a slot in two tables, which grow in steps and are about 2/3 full.
_SLOT_BYTES = 24
# A sample's name is one size of allocation longer than a shard's.
_LONGER_NAME_BYTES = 16
_FIELD_BYTES = 14

_MEASURE_AND_DELETE = scripts.Script(
    """#!lua
local function used_memory()
    return tonumber(string.match(redis.call('INFO', 'memory'), 'used_memory:(%d+)'))
end

-- The middle one of three, since a copy may make Redis resize a table of its own.
local function weight_of_a_copy(key)
    local weights = {}
    -- What waits to be replicated would be weighed too, and the copy does not outlive this call.
    redis.set_repl(redis.REPL_NONE)
    for i = 1, 3 do
        local before = used_memory()
        redis.call('COPY', key, key .. 'c')
        weights[i] = used_memory() - before
        redis.call('DEL', key .. 'c')
    end
    redis.set_repl(redis.REPL_ALL)
    table.sort(weights)
    return weights[2]
end

local function take(key, extra)
    if redis.call('EXISTS', key) == 0 then return 0 end
    local weight = weight_of_a_copy(key) + extra
    redis.call('DEL', key)
    return weight + take(key .. '1', extra) + take(key .. '2', extra)
end

local answers = {}
for i, key in ipairs(KEYS) do answers[i] = tostring(take(key, tonumber(ARGV[i]))) end
return answers
"""
)
"""Deletes each key and its overflow pages, and returns their bytes, plus ARGV for each key."""


async def measure_costs(url: str, load: Load) -> Costs:
    """Return the measured bytes for each dedup marker and idempotency key under this load.

    It keeps under a megabyte in Redis at a time. Raises `StateUnavailable`, or `ValueError` for a
    bad URL.
    """
    redis, chance = ScriptRunner(url), random.Random(0)
    try:
        mark = await _measure_markers(redis, round(BUCKET * load.marks_a_message), chance)
        key = await _measure_keys(redis, load.stored_keys / SHARDS, chance)
    finally:
        await redis.close()
    return Costs(mark, key, measured=True)


async def _measure_markers(redis: ScriptRunner, in_a_bucket: int, chance: random.Random) -> float:
    weight = 0
    for _ in range(_BUCKETS):
        bucket = _sample_name()
        marks = [chance.getrandbits(DELIVERY_ID_BITS) * 10 + 1 for _ in range(in_a_bucket)]
        keep_until = int(time.time()) + LIFETIME
        await redis.run(scripts.WRITE_MARKERS, [bucket], [encode((keep_until, marks))])
        weight += await _measure_and_delete(redis, [bucket], _SLOT_BYTES)
    return weight / (_BUCKETS * in_a_bucket)


async def _measure_keys(redis: ScriptRunner, in_a_shard: float, chance: random.Random) -> float:
    fills = _fills(in_a_shard, chance)
    at_once = _SHARDS_A_CALL if max(fills) <= _KEYS_A_CALL else 1
    weight = 0
    for first in range(0, len(fills), at_once):
        shards = {_sample_name(): fill for fill in fills[first : first + at_once]}
        await _reserve(redis, list(Counter(shards).elements()), chance)
        weight += await _measure_and_delete(redis, list(shards), _SLOT_BYTES - _LONGER_NAME_BYTES)
    return weight / sum(fills)


def _fills(mean: float, chance: random.Random) -> list[int]:
    """Simulate keys falling on shards at random, and return each used shard's count."""
    mean = min(max(mean, 0.01), _MOST_IN_A_SHARD)
    shards = max(_FEWEST_SHARDS, round(min(_MOST_KEYS / mean, _MOST_SHARDS / min(mean, 1))))
    return list(Counter(chance.choices(range(shards), k=round(shards * mean))).values())


async def _reserve(redis: ScriptRunner, shards: list[str], chance: random.Random) -> None:
    ttls = tuple(lane.ttl for lane in LANE_DEFAULTS.values())
    value = msgpack.encode(Reservation(bytes(8), time.time_ns() // 1_000_000, 1 << 62, ttls))
    for first in range(0, len(shards), _KEYS_A_CALL):
        some = shards[first : first + _KEYS_A_CALL]
        entries = [LIFETIME.to_bytes(4) + chance.randbytes(_FIELD_BYTES) + value for _ in some]
        await redis.run(scripts.RESERVE, some, entries)


async def _measure_and_delete(redis: ScriptRunner, keys: Sequence[str], extra: int) -> int:
    # One key a call: if one shard lacks the script, a call runs again for all of its keys.
    answers = [await redis.run(_MEASURE_AND_DELETE, [key], [b"%d" % extra]) for key in keys]
    return sum(int(weight) for (weight,) in answers)


def _sample_name() -> str:
    return f"{PREFIX}:{{{secrets.token_hex(6)}}}"
