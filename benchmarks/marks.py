"""What a mark and an idempotency key cost in Redis: growth of `used_memory`, not `MEMORY USAGE`.

python -m benchmarks.marks [--quick]
"""

import asyncio
import random
import secrets
import time
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from itertools import count, islice

from redis.asyncio import Redis

from benchmarks import results
from benchmarks.rig import arguments
from pabal.domain.ids import Serials, delivery_id, marker_bucket, message_id
from pabal.infra.state.interface import DedupMarker, SharedState
from pabal.infra.state.redis import RedisState
from tests.support.services import redis_server

ITEMS, QUICK_ITEMS = 1_000_000, 4000
TTL = 3600

_BATCH = 2000
_WRITTEN_AS_THEY_COME = 20_000
_SLOW_GAP_MS = 180_000

# Out of 100 deliveries. Each class that a set holds takes one more member.
_OUTCOMES = [1] * 96 + [2, 2, 3, 4]


async def measure(redis_url: str, items: int) -> list[dict[str, object]]:
    cases = {
        f"A mark, {users}, ids made {pace}": partial(write, devices=devices, items=items)
        for users, devices in [("one device a user", 1), ("five devices a user", 5)]
        for pace, write in [("quickly", _write_quickly), ("slowly", _write_slowly)]
    }
    cases["An idempotency key, with a value of 30 bytes"] = partial(_reserve, items=items)
    return [
        {"Item": name, "Written": items, "Bytes each": await _growth(redis_url, write) / items}
        for name, write in cases.items()
    ]


async def _growth(redis_url: str, write: Callable[[SharedState], Awaitable[None]]) -> int:
    prefix = secrets.token_hex(3)[:5]  # As long as the default, since it is part of every key.
    state = RedisState(redis_url, prefix)
    async with Redis.from_url(redis_url) as redis:
        before = await _used_memory(redis)
        try:
            await write(state)
            await state.close()  # Its buffers in the server would count too.
            return await _used_memory(redis) - before
        finally:
            await state.close()
            keys = [key async for key in redis.scan_iter(f"{prefix}:[mk]:*", count=_BATCH)]
            for start in range(0, len(keys), _BATCH):
                await redis.delete(*keys[start : start + _BATCH])


async def _used_memory(redis: Redis) -> int:
    await asyncio.sleep(0.5)  # Redis resizes its tables in the background.
    return int((await redis.info("memory"))["used_memory"])


async def _write_quickly(state: SharedState, devices: int, items: int) -> None:
    await _write(state, _marks(items, devices, gap_ms=0), _BATCH)


async def _write_slowly(state: SharedState, devices: int, items: int) -> None:
    marks = _marks(items, devices, _SLOW_GAP_MS)
    await _write(state, islice(marks, _WRITTEN_AS_THEY_COME), devices)
    await _write(state, marks, _BATCH)


async def _write(state: SharedState, marks: Iterator[DedupMarker], batch_size: int) -> None:
    while batch := list(islice(marks, batch_size)):
        await state.write_markers(batch)


def _marks(items: int, devices: int, gap_ms: int) -> Iterator[DedupMarker]:
    chance = random.Random(1)
    serials = Serials(chance.getrandbits)
    for accepted_ms in islice(count(int(time.time() * 1000), gap_ms), items // devices):
        message = message_id(accepted_ms, serials.take(1, TTL))
        for device in range(devices):
            delivery = delivery_id(message, "push", f"token-{device}", 0)
            outcome = chance.choice(_OUTCOMES)
            yield marker_bucket(message), delivery, outcome, accepted_ms / 1000 + TTL


async def _reserve(state: SharedState, items: int) -> None:
    for start in range(0, items, _BATCH):
        keys = (f"order-{number}-picked-up" for number in range(start, start + _BATCH))
        await asyncio.gather(*(state.reserve("shop", key, bytes(30), TTL) for key in keys))


def main() -> None:
    items = QUICK_ITEMS if arguments(__doc__).quick else ITEMS
    with redis_server(settings={"appendonly": "no"}) as redis:
        results.publish("marks", asyncio.run(measure(redis.url, items)))


if __name__ == "__main__":
    main()
