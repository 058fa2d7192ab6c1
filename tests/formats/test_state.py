"""Marks and idempotency keys, embedded and in Redis.

The samples are 0.1.0's, and are never regenerated.
"""

import json
from dataclasses import replace

import pytest

from pabal.consumer.testing import MemoryLog
from pabal.delivery.intake.accepting import Intake
from pabal.domain.final_outcomes import FinalOutcome
from pabal.domain.ids import marker_bucket
from pabal.infra.state.redis import RedisState
from pabal.keys.store import ApiKey
from tests.formats.values import BATCH, DELIVERY_ID, ID, SAMPLES
from tests.infra.state.support import closing

# The order in which they were marked, on consecutive delivery ids.
FINAL_STATUSES = """
    SENT HANDED_OVER UNANSWERED REJECTED DEAD_ADDRESS OPTED_OUT DEAD_LETTERED ACCOUNT_REFUSED
    OUT_OF_ATTEMPTS NO_VENDOR SUPPRESSED NO_CONSENT CONSENT_REFUSED QUIET_HOURS DAILY_CAP
    CANCELLED DISCARDED TTL_ELAPSED
"""


@pytest.fixture
async def redis(shared_redis, redis_url):
    for key, held in json.loads((SAMPLES / "redis.json").read_text()).items():
        if isinstance(held, list):
            shared_redis.call("SADD", key, *held)
        else:
            for field, value in held.items():
                shared_redis.call("HSET", key, bytes.fromhex(field), bytes.fromhex(value))
    async with closing(RedisState(redis_url, "pabal")) as state:
        yield state


@pytest.fixture
def embedded(backends):
    return backends.state


@pytest.fixture(params=["embedded", "redis"])
def state(request):
    return request.getfixturevalue(request.param)


async def test_each_mark_means_what_it_meant(state):
    marks = [FinalOutcome[name].marker for name in FINAL_STATUSES.split()]
    keys = [(marker_bucket(ID), DELIVERY_ID + n) for n in range(len(marks) + 1)]
    assert await state.read_markers(keys) == [*marks, 0]


async def test_marks_are_found_on_every_page_of_a_crowded_bucket(redis):
    assert await redis.read_markers([("crowded", n) for n in range(1, 512)]) == [1] * 510 + [0]


async def test_a_request_repeated_after_the_upgrade_gets_its_first_ids(state, settings, backends):
    intake = Intake(settings, replace(backends, intake_log=MemoryLog(), state=state))
    key = ApiKey("id", "orders", frozenset({"send"}), b"", 0)
    given = await intake.accept(key, BATCH, "주문-7", key_lifetime=600, trace=None)
    assert given == [ID, "03bb2cc3d800123456789abcde0120c4"]
