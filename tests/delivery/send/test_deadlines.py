"""The send stage gets a valid outcome in time, whatever an adapter does."""

import asyncio
from contextlib import suppress
from types import SimpleNamespace

import pytest

from pabal.delivery.retry.rules import RetryPolicy
from pabal.delivery.send import deadlines
from pabal.delivery.send.deadlines import DeadlineCaller
from pabal.domain import ids
from pabal.domain.final_outcomes import FinalOutcome
from pabal.domain.messages import Content, Message
from pabal.domain.outcomes import INVALID_RESULT, Outcome, Verdict
from pabal.providers.vendor import Vendor

MESSAGE = Message(
    1, ids.message_id(1, 1), "shop", "sms", "realtime", "phone", "+82", Content(), 9e9
)
DELIVERY = MESSAGE.delivery_to("sms", "+82")
TIMED_OUT = Outcome(Verdict.UNKNOWN, "adapter_timeout")


@pytest.fixture(autouse=True)
def short_grace(monkeypatch):
    monkeypatch.setattr(deadlines, "GRACE", 0)
    monkeypatch.setattr(deadlines, "_SWEEP_INTERVAL", 0.01)


def plug_in(behaviour):
    class PlugIn(Vendor):
        def check(self, channel, address, content): ...

        async def send(self, delivery, time_limit):
            return await behaviour()

    return SimpleNamespace(provider="acme", adapter=PlugIn("acme", None, None))


def returning(result):
    return plug_in(lambda: asyncio.sleep(0, result))


def hanging_built_in():
    adapter = SimpleNamespace(send=lambda *_: asyncio.Event().wait(), runs_inline=True)
    return SimpleNamespace(provider="android", adapter=adapter)


@pytest.mark.parametrize("slot", [plug_in(lambda: asyncio.Event().wait()), hanging_built_in()])
async def test_a_hung_call_ends_as_unanswered_and_leaves_its_worker_usable(slot):
    assert await DeadlineCaller(0.01).send(slot, DELIVERY) == TIMED_OUT
    assert asyncio.current_task().cancelling() == 0


async def test_a_plug_in_that_ignores_cancellation_is_left_behind():
    release = asyncio.Event()

    async def stubborn():
        while not release.is_set():
            with suppress(asyncio.CancelledError):
                await release.wait()

    assert await DeadlineCaller(0.01).send(plug_in(stubborn), DELIVERY) == TIMED_OUT
    release.set()


async def test_the_consumers_own_cancellation_is_not_mistaken_for_a_time_out():
    call = asyncio.create_task(DeadlineCaller(600).send(hanging_built_in(), DELIVERY))
    await asyncio.sleep(0)
    call.cancel()
    with pytest.raises(asyncio.CancelledError):
        await call


@pytest.mark.parametrize("result", [None, True, "sent", {"verdict": "sent"}, Outcome("fine")])
async def test_a_result_that_is_no_outcome_is_unknown_and_never_repeated(result):
    outcome = await DeadlineCaller(600).send(returning(result), DELIVERY)
    assert outcome == Outcome(Verdict.UNKNOWN, INVALID_RESULT)
    assert RetryPolicy(7, 1, 10, lambda: 0).after(outcome, MESSAGE, 1, 0) is FinalOutcome.UNANSWERED


@pytest.mark.parametrize(
    ("loose", "stored"),
    [
        (Outcome("sent", 200, 17), Outcome(Verdict.SENT, "200", "17")),
        (Outcome(Verdict.THROTTLE, retry_after="5"), Outcome(Verdict.THROTTLE, retry_after=5.0)),
        (Outcome(Verdict.THROTTLE, retry_after=float("nan")), Outcome(Verdict.THROTTLE)),
    ],
)
async def test_loosely_typed_fields_are_made_fit_to_store(loose, stored):
    assert await DeadlineCaller(600).send(returning(loose), DELIVERY) == stored
