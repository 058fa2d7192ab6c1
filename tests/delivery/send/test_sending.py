"""What the platform makes of each kind of answer from a vendor, on both back ends."""

import asyncio
import time
from itertools import pairwise

import pytest

from pabal.simulator import faults
from tests.support.site import PUSH, apns_token, fcm_token, push

pytestmark = pytest.mark.asyncio(loop_scope="module")
PROVIDERS = PUSH
BULK = "time_limit = 3"
"""For calls that hang. Elsewhere, a stall would pass so short a limit and add an attempt."""


def fate(message):
    [delivery] = message["deliveries"]
    outcomes = [attempt["outcome"] for attempt in delivery["attempts"]]
    return message["status"], message["reason"], outcomes


@pytest.mark.parametrize("order", [{}, {"ordering_key": "k"}], ids=["by topic", "in place"])
async def test_a_passing_fault_is_retried_with_growing_waits(site, order):
    token = fcm_token()
    site.vendors.fcm.inject(faults.Answer(503, "UNAVAILABLE", count=3))
    message = await site.fate(push({"fcm": token}, **order))
    assert fate(message) == ("sent", None, ["retry", "retry", "retry", "sent"])
    waits = [later.at - earlier.at for earlier, later in pairwise(site.received(token))]
    assert all(wait >= least for wait, least in zip(waits, (0.05, 0.1, 0.2), strict=True))


async def test_retry_after_is_obeyed_and_the_ttl_does_not_start_again(site):
    token = fcm_token()
    site.vendors.fcm.inject(faults.Throttle(retry_after=2, count=1))
    assert fate(await site.fate(push({"fcm": token}, ttl=100)))[2] == ["throttle", "sent"]
    first, second = site.received(token)
    assert second.at - first.at >= 2
    assert int(second.payload["message"]["android"]["ttl"][:-1]) <= 98


async def test_a_message_waiting_for_its_retry_is_not_final(site):
    site.vendors.fcm.inject(faults.Throttle(retry_after=500, count=1))
    [message_id] = await site.send(push({"fcm": fcm_token()}))
    message = await site.timeline(message_id, when=lambda message: message["deliveries"])
    assert (message["status"], message["final"]) == ("retrying", False)
    assert message["reason"] == "QUOTA_EXCEEDED"


async def test_retries_end_at_the_expiry(site):
    await site.fate(push({"apns": apns_token()}))  # So that connecting uses none of the TTL.
    token = apns_token()
    site.vendors.apns.inject(faults.Answer(503, "ServiceUnavailable"))
    message = await site.fate(push({"apns": token}, ttl=2))
    assert fate(message)[:2] == ("expired", "ttl_elapsed")
    assert len(site.received(token)) == len(fate(message)[2]) > 0


async def test_an_ordered_message_waits_for_its_forerunners_retry_and_may_expire_waiting(site):
    token = fcm_token()
    site.vendors.fcm.inject(faults.Throttle(retry_after=2, count=1))
    ttls = {"first": 100, "stale": 1, "last": 100}
    requests = [push({"fcm": token}, n, ordering_key="k", ttl=ttl) for n, ttl in ttls.items()]
    messages = [await site.timeline(message_id) for message_id in await site.send(*requests)]
    assert [message["status"] for message in messages] == ["sent", "expired", "sent"]
    arrived = [push.payload["message"]["data"]["n"] for push in site.received(token)]
    assert arrived == ["first", "first", "last"]


async def test_a_hung_call_is_cut_off_and_sent_again_under_one_collapse_id(site):
    token = apns_token()
    site.vendors.apns.inject(faults.Hang(count=1))
    message = await site.fate(push({"apns": token}, lane="bulk"))
    assert fate(message) == ("sent", None, ["unknown", "sent"])
    assert [push.headers["apns-collapse-id"] for push in site.received(token)] == [
        message["id"]
    ] * 2


async def test_a_message_that_was_never_answered_ends_as_unknown(site):
    await site.fate(push({"fcm": fcm_token()}, lane="bulk"))  # Signing in must not use the TTL.
    site.vendors.fcm.inject(faults.Hang())
    message = await site.fate(push({"fcm": fcm_token()}, lane="bulk", ttl=3))
    assert fate(message)[::2] == ("unknown", ["unknown"])


async def test_a_wrong_message_fails_once_and_keeps_its_device(site):
    await site.register("keeps", fcm=fcm_token())
    site.vendors.fcm.inject(faults.Answer(400, "INVALID_ARGUMENT", count=1))
    assert fate(await site.fate(push({"user": "keeps"}))) == ("failed", "rejected", ["permanent"])
    assert (await site.fate(push({"user": "keeps"})))["status"] == "sent"


async def test_a_dead_device_is_retired_until_it_registers_again_and_the_other_is_reached(site):
    dead, live = fcm_token(), apns_token()
    await site.register("two", fcm=dead)
    await site.register("two", apns=live)
    site.vendors.fcm.inject(faults.DeadTokens({dead}))
    message = await site.fate(push({"user": "two"}))
    assert message["status"] == "sent"
    reasons = {delivery["provider"]: delivery["reason"] for delivery in message["deliveries"]}
    assert reasons == {"android": "dead_address", "ios": None}

    await site.fate(push({"user": "two"}))
    assert (len(site.received(dead)), len(site.received(live))) == (1, 2)
    await site.register("two", fcm=dead)
    await site.fate(push({"user": "two"}))
    assert len(site.received(dead)) == 2


@pytest.mark.parametrize(("died", "then"), [(-3600, "failed"), (0, "suppressed")])
async def test_apples_410_retires_only_a_device_not_registered_since(site, died, then):
    token = apns_token()
    await site.register(token, apns=token)
    await asyncio.sleep(0.002)  # Apple's time has whole milliseconds.
    site.vendors.apns.inject(faults.DeadTokens({token}, at=time.time() + died))
    assert (await site.fate(push({"user": token})))["reason"] == "dead_address"
    assert (await site.fate(push({"user": token})))["status"] == then


async def test_expired_credentials_are_renewed_unaided(site):
    await site.fate(push({"fcm": fcm_token()}))
    site.vendors.fcm.inject(faults.ExpireCredentials())
    assert fate(await site.fate(push({"fcm": fcm_token()}))) == ("sent", None, ["retry", "sent"])
