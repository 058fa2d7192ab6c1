"""Sending to the simulators, over TLS."""

import asyncio

import pytest
from msgspec.structs import replace

from pabal.domain.messages import AlimTalk, Content
from pabal.domain.outcomes import Verdict
from pabal.providers.http import Transport, exchange
from pabal.providers.nhn.alimtalk import ATTEMPTS_PER_KEY
from pabal.simulator import faults
from tests.providers.korean.samples import LONG, TALK, delivery, only, send_all
from tests.support.waiting import until

KEY = "x-nc-api-idempotency-key"


def verdicts(outcomes):
    return [outcome.verdict for outcome in outcomes]


def taken(vendor):
    return [one.token for one in vendor.received if one.content.taken]


@only("solapi-sms", "nhn-sms")
async def test_texts_arrive_whole_and_as_the_cheaper_kind(adapter, vendor, name):
    contents = [
        Content(body="가" * 45),
        Content(body='"♥"\n' + "가" * 997),
        Content("제목", "짧다"),
    ]
    deliveries = [delivery(content) for content in contents]
    assert verdicts(await send_all(adapter, deliveries)) == [Verdict.SENT] * 3
    shown = {one.token: one.content for one in vendor.received}
    seen = [shown[one.address] for one in deliveries]
    assert [(one.type, one.subject) for one in seen] == [
        ("SMS", None),
        ("LMS", "메시지" if name == "nhn" else None),
        ("LMS", "제목"),
    ]
    assert [one.text for one in seen] == [content.body for content in contents]
    assert {(one.sender, one.cut) for one in seen} == {("0215881234", False)}


@only("solapi-alimtalk", "nhn-alimtalk")
async def test_an_alimtalk_is_filled_in_and_never_falls_back_at_the_vendor(adapter, vendor):
    unapproved = replace(TALK, alimtalk=AlimTalk({"solapi": "KA01TP2", "nhn": "other"}))
    outcomes = await send_all(adapter, [delivery(TALK), delivery(unapproved), delivery(unapproved)])
    assert verdicts(outcomes) == [Verdict.SENT, Verdict.ELSEWHERE, Verdict.ELSEWHERE]
    (shown,) = (one.content for one in vendor.received if one.accepted)
    assert (shown.type, shown.text, shown.vendor_fallback) == ("ATA", TALK.body, False)
    assert len(vendor.received) == 3


async def test_a_burst_shares_requests_and_each_gets_its_own_result(
    adapter, vendor, content, route
):
    deliveries = [delivery(content) for _ in range(1100)]
    deliveries.append(delivery(content, address=deliveries[-1].address))
    code = {"nhn-sms": "-2019", "nhn-alimtalk": "-4019"}.get(route, "1060")
    vendor.inject(faults.Refuse(code, tokens={deliveries[7].address}))
    outcomes = await send_all(adapter, deliveries)
    refused = outcomes.pop(7)
    assert (refused.verdict, refused.code) == (Verdict.PERMANENT, code)
    assert set(verdicts(outcomes)) == {Verdict.SENT}
    assert (vendor.counts.requests, len(taken(vendor))) == (2, 1100)


async def test_one_message_that_fails_the_request_fails_alone(adapter, vendor, content, name):
    deliveries = [delivery(content) for _ in range(8)]
    status, code = (400, "ValidationError") if name == "solapi" else (200, "4")
    vendor.inject(faults.Answer(status, code, tokens={deliveries[0].address}))
    outcomes = await send_all(adapter, deliveries)
    assert verdicts(outcomes) == [Verdict.PERMANENT] + [Verdict.SENT] * 7
    assert sorted(taken(vendor)) == [one.address for one in deliveries[1:]]


@only("solapi-sms", "nhn-sms")
@pytest.mark.parametrize(
    ("fault", "verdict"),
    [
        (faults.Throttle(3), Verdict.THROTTLE),
        (faults.Answer(502, html="<h1>Bad gateway</h1>"), Verdict.UNKNOWN),
        (faults.DropAfterReading(taken=True), Verdict.UNKNOWN),
        (faults.ExpireCredentials(), Verdict.ACCOUNT),
    ],
)
async def test_a_vendors_fault_is_classed_and_not_resent(adapter, vendor, fault, verdict):
    vendor.inject(fault)
    outcomes = await send_all(adapter, [delivery(), delivery()])
    assert verdicts(outcomes) == [verdict] * 2
    assert outcomes[0].retry_after == getattr(fault, "retry_after", None)
    assert vendor.counts.requests == 1


@only("solapi-sms", "nhn-sms")
async def test_a_hung_request_holds_up_nobody_and_ends_with_the_adapter(adapter, vendor):
    await adapter.send(delivery(), LONG)  # A new connection carries one request until it answers.
    vendor.inject(faults.Hang(count=1))
    hung = send_all(adapter, [delivery()])
    await until(lambda: vendor.counts.requests == 2)
    assert (await adapter.send(delivery(), LONG)).verdict is Verdict.SENT
    assert not hung.done()
    await adapter.close()
    assert await hung == [exchange.ABANDONED]
    assert await adapter.send(delivery(), LONG) == exchange.CLOSED


@only("solapi-sms", "nhn-alimtalk")
async def test_a_send_ends_at_its_time_limit(adapter, vendor, content):
    vendor.inject(faults.Hang())
    outcome = await adapter.send(delivery(content), 0.15)
    assert outcome in (exchange.TIMEOUT, exchange.CONNECT_TIMEOUT, exchange.QUEUE_TIMEOUT)


@only("solapi-sms", "nhn-sms")
async def test_a_send_cancelled_while_connecting_is_left_out(adapter, vendor, monkeypatch):
    stays = delivery()
    cancelled = asyncio.create_task(adapter.send(delivery(), LONG))
    post = Transport.post

    def cancel_once_queued(*arguments):
        cancelled.cancel()
        return post(*arguments)

    monkeypatch.setattr(Transport, "post", cancel_once_queued)
    assert verdicts(await send_all(adapter, [stays])) == [Verdict.SENT]
    assert [one.token for one in vendor.received] == [stays.address]


@only("nhn-alimtalk")
@pytest.mark.parametrize("elsewhere", [False, True], ids=["same process", "another process"])
async def test_a_batch_whose_answer_was_lost_is_not_sent_again(make_adapter, vendor, elsewhere):
    adapter, deliveries = make_adapter(), [delivery(TALK) for _ in range(3)]
    vendor.inject(faults.DropAfterReading(taken=True, count=1))
    assert verdicts(await send_all(adapter, deliveries)) == [Verdict.UNKNOWN] * 3
    if elsewhere:
        adapter, deliveries = make_adapter(), [replace(one, attempts=1) for one in deliveries]
    outcomes = await send_all(adapter, deliveries)
    assert verdicts(outcomes) == [Verdict.SENT] * 3
    assert all(outcome.vendor_id for outcome in outcomes)
    assert vendor.counts.requests == 1


@only("nhn-alimtalk")
async def test_a_batch_that_never_arrived_is_sent_again(adapter, vendor):
    deliveries = [delivery(TALK) for _ in range(3)]
    vendor.inject(faults.DropAfterReading(count=1))
    await send_all(adapter, deliveries)
    assert verdicts(await send_all(adapter, deliveries)) == [Verdict.SENT] * 3
    assert sorted(taken(vendor)) == [one.address for one in deliveries]


@only("nhn-alimtalk")
async def test_a_key_that_nhn_has_seen_is_no_failure(make_adapter, vendor):
    replayed = delivery(TALK)
    first = await make_adapter().send(replayed, LONG)
    assert await make_adapter().send(replayed, LONG) == first
    vendor.inject(faults.Answer(503, lookups=True))
    unproven = await make_adapter().send(replayed, LONG)
    assert (unproven.verdict, unproven.recipient_only) == (Verdict.UNKNOWN, True)
    assert [one.reason for one in vendor.received] == [None, "-1005", "-1005"]


@only("nhn-alimtalk")
async def test_a_key_used_up_by_a_refusal_does_not_block_for_good(adapter, vendor):
    vendor.inject(faults.Refuse("-9999", count=1))
    unlucky = delivery(TALK)
    outcomes = [await adapter.send(unlucky, LONG) for _ in range(ATTEMPTS_PER_KEY + 1)]
    assert verdicts(outcomes) == [Verdict.UNKNOWN] * ATTEMPTS_PER_KEY + [Verdict.SENT]
    assert len({one.headers[KEY] for one in vendor.received}) == 2
