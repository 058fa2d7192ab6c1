import random
import time
from contextlib import asynccontextmanager

from pabal.domain.ids import DELIVERY_ID_BITS
from pabal.infra.state.interface import StateUnavailable


@asynccontextmanager
async def closing(resource):
    try:
        yield resource
    finally:
        await resource.close()


def make_marks(count, buckets=1, lifetime=600, seed=0):
    chance = random.Random(seed)
    keep_until = time.time() + lifetime
    return [
        (f"b{n % buckets}", chance.getrandbits(DELIVERY_ID_BITS), chance.randint(1, 9), keep_until)
        for n in range(count)
    ]


def keys_of(marks):
    return [mark[:2] for mark in marks]


async def holds(state, marks):
    return await state.read_markers(keys_of(marks)) == [mark[2] for mark in marks]


async def succeeds(call):
    try:
        await call
    except StateUnavailable:
        return False
    return True
