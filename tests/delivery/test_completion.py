"""Whichever stage ends a delivery, its message becomes final, falls back and keeps no content."""

import time
from types import SimpleNamespace

import pytest
from msgspec.json import decode
from sqlalchemy import select

from pabal.consumer.testing import record
from pabal.delivery.attempts import ProviderCall
from pabal.delivery.completion import complete_delivery
from pabal.delivery.fallback.stage import FallbackStage
from pabal.delivery.fallback.tables import fallback_plans
from pabal.domain import ids
from pabal.domain.events import EventBatch
from pabal.domain.final_outcomes import FinalOutcome
from pabal.domain.messages import Content, FallbackChannel, Message
from pabal.domain.outcomes import Outcome, Verdict
from pabal.framework.backends import open_backends
from pabal.framework.topics import Topics
from pabal.infra.sql.database import Workload
from pabal.settings import Settings
from pabal.simulator import faults
from tests.delivery.send.test_right_recipient import change, has_attempts
from tests.holds.test_api import hold_caller, is_held, post
from tests.support.site import BACK_ENDS, fcm_token, open_site_on, phone, push
from tests.support.store import Store, open_store
from tests.support.waiting import until

PROVIDERS = {"android": {}, "solapi": {}}


async def user_with_device(site, name, **profile):
    token = fcm_token()
    await site.register(name, fcm=token)
    await change(site, "PUT", f"/v1/users/{name}", profile)
    return token


@pytest.mark.parametrize("back_end", BACK_ENDS)
async def test_waiting_pushes_outlive_their_providers_name(back_end, request, tmp_path):
    async with open_site_on(back_end, request, tmp_path, providers=PROVIDERS | {"ios": {}}) as site:
        key, number = await site.create_key("shop", "send"), phone()
        parked, retrying = [await user_with_device(site, name) for name in ("parked", "retrying")]
        await site.register("iphone", apns="ab" * 32)
        await change(site, "PUT", "/v1/users/iphone", {"phone": number})
        site.vendors.fcm.inject(faults.Throttle(retry_after=8, count=1, tokens={retrying}))
        hold = await hold_caller(site, "shop", key)
        held = await site.send(
            push({"user": "parked"}), push({"user": "iphone"}, fallback=["sms"]), **key
        )
        for message_id in held:
            await site.timeline(message_id, when=is_held)
        [throttled] = await site.send(push({"user": "retrying"}))
        await site.timeline(throttled, when=has_attempts)

        await site.stop()
        tables = site.config.read_text().replace("[providers.android]", "[providers.fcm]")
        kept = [table for table in tables.split("\n[") if not table.startswith("providers.ios]")]
        site.config.write_text("\n[".join(kept))
        await site.start()
        await post(site, f"{hold}/release")

        ended = [await site.timeline(message_id) for message_id in (*held, throttled)]
        assert [message["status"] for message in ended] == ["sent", "delivered", "sent"]
        assert [each["reason"] for each in ended[1]["deliveries"]] == ["no_vendor", None]
        assert len(site.received(parked)) == len(site.received(number)) == 1

        async def dead_letters():
            return (await site.http.get("/v1/dead-letters")).json()["items"]

        assert [each["cause"] for each in await until(dead_letters)] == ["no_vendor"]


@pytest.mark.parametrize("back_end", BACK_ENDS)
async def test_a_fallbacks_text_is_deleted_once_the_message_has_gone(back_end, request, tmp_path):
    async with open_site_on(back_end, request, tmp_path, providers=PROVIDERS) as site:
        await user_with_device(site, "u", phone=phone())
        message = await site.fate(push({"user": "u"}, fallback=["sms"], ttl=86_400))
        assert message["status"] == "sent"
        async with open_store(site.settings) as store:

            async def plans():
                query = select(fallback_plans.c.record)
                return await store.database.run(
                    Workload.SLOW_READS, lambda connection: list(connection.scalars(query))
                )

            async def is_deleted():
                return await plans() == [None]

            await until(is_deleted)


async def test_a_fallback_that_comes_too_late_tells_its_caller(tmp_path):
    now, settings, appended = time.time(), Settings(data_dir=tmp_path), []
    message_id, legs = (
        ids.message_id(int(now * 1000), 1),
        (FallbackChannel("sms", Content(body="b")),),
    )
    message = Message(
        1, message_id, "shop", "push", "bulk", "user", "u", Content(), now - 1, fallback=legs
    )
    failed = complete_delivery(message.delivery_to("android", "t"), FinalOutcome.REJECTED, now - 2)

    async def append(records):
        appended.extend(records)

    async with open_backends(settings) as backends:
        await Store(backends.database).migrate()
        recording = SimpleNamespace(log=SimpleNamespace(append=append), database=backends.database)
        wiring = SimpleNamespace(settings=settings, topics=Topics("pabal"), backends=recording)
        await FallbackStage("bulk", wiring).handle([record(failed.fallback_notice)])
    [[event]] = [decode(each.value, type=EventBatch).steps for each in appended]
    assert (event.status, event.final, event.caller, event.lane) == (
        "expired",
        True,
        "shop",
        "bulk",
    )


def test_a_text_is_not_final_while_its_pending_receipt_is_still_being_written():
    legs = (FallbackChannel("sms", Content(body="b")),)
    message = Message(
        1,
        ids.message_id(1, 1),
        "shop",
        "alimtalk",
        "bulk",
        "user",
        "u",
        Content(),
        9,
        fallback=legs,
    )
    delivery = message.delivery_to("alimtalk", "+821020000000")
    call = ProviderCall("solapi", True, Outcome(Verdict.SENT), 1, 2, delivery)
    completion = complete_delivery(delivery, FinalOutcome.SENT, 2, call)
    assert (completion.event.final, completion.fallback_notice) == (False, None)
