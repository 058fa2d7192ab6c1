import asyncio
import random
import time
from collections import Counter
from types import SimpleNamespace

import pytest

from pabal.delivery.retry.rules import after_attempt
from pabal.delivery.routing.channel_route import ChannelRoute
from pabal.delivery.routing.slots import ProviderLimits, ProviderSlot, ProviderSlots
from pabal.domain import ids
from pabal.domain.final_outcomes import FinalOutcome
from pabal.domain.messages import Content, Message
from pabal.domain.outcomes import Outcome, Verdict
from pabal.domain.policy import Wait
from pabal.domain.weights import Weights

RECORD = SimpleNamespace(draining=False)


def keep_waiting(now):
    return None


def route_of(lane="bulk", **weights):
    adapter = SimpleNamespace(check=lambda *_: None)
    steering = SimpleNamespace(
        weights={"sms": Weights(weights)}, depends_on_carrier=lambda _: False, trust=lambda *_: 1.0
    )
    outlets = [ProviderSlots(name, adapter, ProviderLimits(None), 10) for name in weights]
    return ChannelRoute(lane, "sms", outlets, steering, None), outlets


def text_kept_from(now, **waits):
    message_id = ids.message_id(int(now * 1000), 1)
    message = Message(1, message_id, "shop", "sms", "bulk", "phone", "+82", Content(), now + 600)
    delivery = message.delivery_to("sms", message.to)
    for vendor, wait in waits.items():
        delivery = after_attempt(delivery, vendor, Outcome(Verdict.RETRY, retry_after=wait), now)
    return delivery


async def test_of_vendors_that_all_ask_for_a_wait_the_soonest_is_waited_for():
    (route, _), now = route_of(a=1, b=1), time.time()
    assert await route.admit(RECORD, text_kept_from(now, a=300, b=100), keep_waiting) == Wait(
        now + 100
    )
    assert (
        await route.admit(RECORD, text_kept_from(now, a=900, b=900), keep_waiting)
        is FinalOutcome.TTL_ELAPSED
    )


@pytest.mark.parametrize("other", ["switched off", "paused"])
async def test_a_text_in_line_for_another_vendor_returns_to_the_one_whose_wait_is_over(other):
    route, (a, b) = route_of(a=1, b=int(other == "paused"))
    throttled, now = Outcome(Verdict.THROTTLE, retry_after=900), time.time()
    for address in "12345":
        b.limits.throttling.record(throttled, address, now)
    for _ in range(3):  # Opens its breaker, so only a probe can bring it back.
        with ProviderSlot(a, lambda: None) as slot:
            route.review(slot, text_kept_from(now), Outcome(Verdict.RETRY), now, time.time())
    delivery = text_kept_from(time.time(), a=0.3)

    async with asyncio.timeout(30):
        while isinstance(admission := await route.admit(RECORD, delivery, keep_waiting), Wait):
            await asyncio.sleep(admission.until - time.time())

    assert admission.provider == "a"
    assert not delivery.waits_at(time.time())


async def shares_of_a_backlog(lane, throttle=False):
    """Two vendors of equal speed and capacity, and as many workers as the send stage has."""
    random.seed(1)
    route, (a, _) = route_of(lane, a=80, b=20)
    delivery, backlog, sent = text_kept_from(time.time()), iter(range(2000)), Counter()

    async def work():
        for n in backlog:
            with await route.admit(RECORD, delivery, keep_waiting) as slot:
                await asyncio.sleep(0)
                route.review(slot, delivery, Outcome(Verdict.SENT), time.time(), time.time())
                sent[slot.provider] += 1
            for address in range(500 if throttle and n == 100 else 0):
                throttled = Outcome(Verdict.THROTTLE, retry_after=0.3)
                a.limits.throttling.record(throttled, str(address), time.time())

    await asyncio.gather(*(work() for _ in range(20)))
    return sent["a"] / 2000


@pytest.mark.parametrize("throttle", [False, True])
async def test_a_bulk_backlog_keeps_to_the_weights(throttle):
    assert await shares_of_a_backlog("bulk", throttle) == pytest.approx(0.8, abs=0.04)


async def test_a_realtime_backlog_overflows_to_the_vendor_with_room():
    assert await shares_of_a_backlog("realtime") < 0.6
