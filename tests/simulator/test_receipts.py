"""Faults of the text vendors, their results and their webhooks."""

import asyncio
import json
from urllib.parse import parse_qsl

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pabal.simulator import Content, Fate, carrier_of, faults
from pabal.simulator.texts import korean
from pabal.simulator.texts.text_store import Text, TextStore
from tests.simulator.senders import KT, LGU, SKT
from tests.support.waiting import until


def reports(inbox):
    return [report for post in inbox.posts for report in json.loads(post.body)]


def statuses(inbox):
    return [dict(parse_qsl(post.body.decode()))["MessageStatus"] for post in inbox.posts]


@pytest.fixture
def solapi(simulators, inbox):
    simulators.solapi.inject(faults.Webhook(inbox.url))
    return simulators.solapi


def test_the_last_digit_gives_the_carrier():
    carriers = [carrier_of(f"+82101234000{digit}") for digit in range(10)]
    assert carriers == ["skt"] * 5 + ["kt"] * 3 + ["lgu"] * 2


async def test_a_sick_carrier_fails_or_is_never_heard_of(solapi, senders, inbox):
    solapi.inject(faults.FailDelivery(3056, carrier="kt"))
    solapi.inject(faults.NeverReport(carrier="lgu"))
    solapi.inject(faults.DeadTokens({"010-1234-0002"}))
    await senders.solapi(SKT, KT, LGU, "01012340002")
    await until(lambda: inbox.posts)
    assert [one["data"]["statusCode"] for one in reports(inbox)] == ["4000", "3056", "3032"]
    assert [one.payload["delivered"] for one in solapi.received] == [True, False, None, False]
    assert solapi.received[0].payload["delivered_at"] > solapi.received[0].at
    (silent,) = (await senders.solapi_list(to=LGU))["messageList"].values()
    assert (silent["statusCode"], silent["networkCode"]) == ("3000", None)
    solapi.heal()
    await senders.solapi(KT, LGU)
    await until(lambda: len(reports(inbox)) == 5)
    assert solapi.counts.delivered == 3


async def test_withheld_webhooks_never_come_and_polling_still_works(solapi, senders, inbox):
    solapi.inject(faults.WithholdWebhooks())
    await senders.solapi(SKT)
    await until(lambda: solapi.counts.delivered)
    assert (await senders.solapi_list(statusCode="4000"))["messageList"]
    solapi.heal()
    await senders.solapi(KT)
    await until(lambda: inbox.posts)
    assert [one["data"]["to"] for one in reports(inbox)] == [KT]


async def test_webhooks_come_twice_and_backwards(simulators, solapi, senders, inbox):
    for vendor in (solapi, simulators.twilio):
        vendor.inject(faults.RepeatWebhooks())
        vendor.inject(faults.ReorderWebhooks())
    await senders.solapi(SKT, KT)
    await until(lambda: len(inbox.posts) == 2)
    assert [one["data"]["to"] for one in reports(inbox)] == [KT, SKT] * 2
    inbox.posts.clear()
    await senders.twilio(StatusCallback=inbox.url)
    await until(lambda: len(inbox.posts) == 4)
    assert statuses(inbox) == ["delivered", "sent"] * 2


async def test_an_early_webhook_precedes_the_answer(simulators, senders, inbox):
    simulators.twilio.inject(faults.ReceiptDelay(3600))
    simulators.twilio.inject(faults.EarlyWebhooks())
    assert (await senders.twilio(StatusCallback=inbox.url)).json()["status"] == "queued"
    assert statuses(inbox) == ["sent", "delivered"]


async def test_solapi_posts_a_hundred_at_a_time_and_repeats_a_failed_call(solapi, senders, inbox):
    inbox.statuses.append(503)
    await senders.solapi(*[SKT] * 101, allowDuplicates=True)
    await until(lambda: solapi.counts.webhooks == 2)
    bodies = [json.loads(post.body) for post in inbox.posts]
    assert sorted((len(body), body[0]["retryCount"]) for body in bodies) == [
        (1, 0),
        (100, 0),
        (100, 1),
    ]


async def test_request_faults_deliver_nothing_and_spare_look_ups(solapi, senders):
    solapi.inject(faults.Throttle(3, count=1))
    solapi.inject(faults.Answer(402, count=1))
    solapi.inject(faults.Answer(200, html="<p>Sign in", count=1))
    solapi.inject(faults.Hang(tokens={KT}))
    assert (await senders.solapi_list())["messageList"] == {}
    assert (await senders.solapi(SKT)).headers["retry-after"] == "3"
    assert (await senders.solapi(SKT)).json()["errorCode"] == "NotEnoughBalance"
    assert (await senders.solapi(SKT)).text == "<p>Sign in"
    hanging = asyncio.create_task(senders.solapi(SKT, KT))
    await until(lambda: solapi.counts.requests == 4)
    hanging.cancel()
    await asyncio.wait([hanging])
    assert [one.fate for one in solapi.received[3:]] == [Fate.HUNG] * 2
    assert not any(one.accepted or one.content.taken for one in solapi.received)


async def test_look_ups_and_credentials_fail_until_healed(solapi, senders):
    solapi.inject(faults.Answer(503, lookups=True))
    assert (await senders.solapi(SKT)).status_code == 200
    assert (await senders.solapi_list())["errorCode"] == "InternalError"
    solapi.inject(faults.ExpireCredentials())
    assert (await senders.solapi(SKT)).status_code == 403
    solapi.heal()
    assert len((await senders.solapi_list())["messageList"]) == 1


async def test_twilio_refuses_with_its_codes(simulators, senders):
    simulators.twilio.inject(faults.Refuse(21610, count=1))
    for fields, status, code in [
        ({}, 400, 21610),
        ({"token": "other"}, 401, 20003),
        ({"To": SKT}, 400, 21211),
        ({"To": "+82215881234"}, 400, 21614),
        ({"From": "+15005550001"}, 400, 21606),
        ({"Body": ""}, 400, 21602),
        ({"Body": "a" * 1601}, 400, 21617),
        ({"ValidityPeriod": "36001"}, 400, 21626),
        ({"StatusCallback": "ftp://127.0.0.1/"}, 400, 21609),
    ]:
        response = await senders.twilio(**fields)
        assert (response.status_code, response.json()["code"]) == (status, code)
    assert simulators.twilio.counts.accepted == 0


async def test_a_fault_that_cannot_apply_is_refused(simulators):
    # These addresses are only parsed: nothing is sent, so nothing could be posted.
    for url in (
        "http://192.0.2.1/",
        "http://127.0.0.1.invalid/",
        "http://127.0.0.1@a.invalid/",
        "",
    ):
        with pytest.raises(ValueError, match="loopback"):
            simulators.solapi.inject(faults.Webhook(url))
    for vendor, fault in [
        (simulators.fcm, faults.NeverReport()),
        (simulators.twilio, faults.Webhook("http://127.0.0.1/")),
        (simulators.smtp, faults.AlimTalkTemplate("a", "b")),
        (simulators.nhn, faults.Refuse("sorry")),
    ]:
        with pytest.raises(ValueError, match=vendor.name):
            vendor.inject(fault)


def test_the_ledger_forgets_its_oldest_texts_in_every_index():
    store = TextStore(keep=10)
    for at in range(25):
        text = Text("+1", Content("SMS", "", result="0"), "", at, keys=(at, "all"), updated_at=at)
        store.add(text)
        store.note_update(text)
    assert len(store.texts) <= 10
    assert store.texts == store.find("all") == store.settled(0, 99)
    assert store.find(0) == []


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.tuples(st.text("ab가.*"), st.text("ab#{}\n\\")), max_size=4), st.text("ab"))
def test_a_filled_template_follows_it(parts, ending):
    template = "".join(f"{fixed}#{{v{n}}}" for n, (fixed, _) in enumerate(parts)) + ending + "!"
    values = {f"v{n}": value for n, (_, value) in enumerate(parts)}
    text = korean.fill(template, values, wrapped=False)
    assert text == "".join(fixed + value for fixed, value in parts) + ending + "!"
    assert korean.follows(template, text)
    assert not korean.follows(template, text[:-1])
