"""Receipts from the simulators, polled and pushed."""

import asyncio
import time

import pytest

from pabal.domain.messages import Content
from pabal.domain.receipts import Result, Ticket
from pabal.providers.korean import polling
from pabal.providers.vendor import Webhook
from pabal.simulator import faults
from pabal.simulator.numbers import carrier_of
from tests.providers.korean.samples import LONG, awaited, delivery, only, send_all
from tests.support.waiting import until


@pytest.fixture(autouse=True)
def one_slot(monkeypatch):
    """So that the number of calls does not depend on when a test starts, or how slowly it runs."""
    monkeypatch.setattr(polling, "SLOT", 10**9)


async def settle(adapter, vendor, deliveries, apart=False):
    """Sends, and waits for results. Unlike time limits keep each in a request of its own."""
    outcomes = await asyncio.gather(
        *(adapter.send(one, LONG + number * apart) for number, one in enumerate(deliveries))
    )
    await until(lambda: all(one.content.result for one in vendor.received if one.content.taken))
    times = {one.token: one.at for one in vendor.received}
    return [
        awaited(one, outcome.vendor_id, times[one.address])
        for one, outcome in zip(deliveries, outcomes, strict=True)
    ]


async def test_a_poll_finds_each_result_and_carrier(adapter, vendor, content):
    deliveries = [delivery(content) for _ in range(12)]
    dead, failed, silent = (one.address for one in deliveries[:3])
    vendor.inject(faults.DeadTokens({dead}))
    vendor.inject(faults.FailDelivery(tokens={failed}))
    vendor.inject(faults.NeverReport(tokens={silent}))
    outcomes = await send_all(adapter, deliveries)
    await until(lambda: vendor.counts.delivered == 9)
    waiting = [awaited(one, sent.vendor_id) for one, sent in zip(deliveries, outcomes, strict=True)]
    addresses = {one.ticket: one.address for one in waiting[:-1]}
    found = {addresses[one.ticket]: one for one in await adapter.poll(waiting[:-1], LONG)}
    assert found.pop(dead).result is Result.UNREACHABLE
    assert found.pop(failed).result is Result.FAILED
    assert [one.result for one in found.values()] == [Result.DELIVERED] * 8
    for address, receipt in found.items():
        assert receipt.carrier == (None if content.alimtalk else carrier_of(address))
    assert vendor.counts.lookups == 1


async def test_many_requests_are_polled_by_the_page(adapter, vendor, content, monkeypatch):
    monkeypatch.setattr(polling, "PAGE_SIZE", 20)
    waiting = await settle(adapter, vendor, [delivery(content) for _ in range(50)], apart=True)
    found = await adapter.poll(waiting, LONG)
    assert {one.ticket for one in found} == {one.ticket for one in waiting}
    assert (vendor.counts.requests, vendor.counts.lookups) == (50, 3)


@only("solapi-sms", "nhn-sms")
async def test_stragglers_do_not_cost_a_scan_of_all_traffic(adapter, vendor, monkeypatch):
    monkeypatch.setattr(polling, "PAGE_SIZE", 2)
    waiting = await settle(adapter, vendor, [delivery() for _ in range(30)], apart=True)
    assert len(await adapter.poll(waiting[14:17], LONG)) == 3
    assert vendor.counts.lookups <= 5


@only("solapi-sms", "nhn-sms")
async def test_receipts_are_found_though_the_clocks_differ(adapter, vendor):
    deliveries = [delivery(Content(body=body)) for body in ["short", "long" * 30] * 2]
    waiting = await settle(adapter, vendor, deliveries, apart=True)
    skewed = [
        awaited(one, known.vendor_id, time.time() + 3600)
        for one, known in zip(deliveries, waiting, strict=True)
    ]
    assert len(await adapter.poll(skewed, LONG)) == 4


@pytest.mark.parametrize("count", [1, 40])
async def test_a_send_with_no_answer_is_found_by_its_ticket(adapter, vendor, content, count):
    vendor.inject(faults.DropAfterReading(taken=True, count=1))
    waiting = await settle(adapter, vendor, [delivery(content) for _ in range(count)])
    never_arrived = [awaited(delivery(content), None) for _ in range(count - 1)]
    found = await adapter.poll(waiting + never_arrived, LONG)
    assert {one.ticket for one in found} == {one.ticket for one in waiting}
    assert vendor.counts.lookups <= 3  # NHN Cloud lists SMS, LMS and login codes apart.


@only("solapi-sms", "nhn-sms")
async def test_an_earlier_attempts_failure_is_not_the_receipt(adapter, vendor):
    deliveries = [delivery(Content(body=body)) for body in "abc"]
    vendor.inject(faults.FailDelivery(count=3))
    await settle(adapter, vendor, deliveries)
    vendor.inject(faults.NeverReport())
    outcomes = [await adapter.send(one, LONG) for one in deliveries]
    waiting = [awaited(one, sent.vendor_id) for one, sent in zip(deliveries, outcomes, strict=True)]
    assert await adapter.poll(waiting, LONG) == []


@only("solapi-sms", "nhn-sms")
@pytest.mark.parametrize(
    "fault", [faults.Throttle(lookups=True), faults.Answer(200, html="<p>", lookups=True)]
)
async def test_a_failed_poll_stops_and_says_so(adapter, vendor, fault, caplog):
    waiting = await settle(adapter, vendor, [delivery() for _ in range(5)], apart=True)
    vendor.inject(fault)
    assert await adapter.poll(waiting, LONG) == []
    assert vendor.counts.lookups == 1
    assert caplog.messages == ["could not poll receipts"]


async def test_the_simulators_webhook_is_understood(adapter, vendor, content):
    posts = asyncio.Queue()

    async def receive(reader, writer):
        _, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
        headers = {name.lower(): value for name, value in (one.split(": ", 1) for one in lines)}
        body = await reader.readexactly(int(headers["content-length"]))
        writer.write(b"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 0\r\n\r\n")
        writer.close()
        await writer.wait_closed()
        posts.put_nowait(Webhook("", headers, body))

    async with await asyncio.start_server(receive, "127.0.0.1", 0) as server:
        vendor.inject(faults.Webhook(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/"))
        sent = delivery(content)
        vendor.inject(faults.DeadTokens({sent.address}))
        await adapter.send(sent, LONG)
        (receipt,) = adapter.read_webhook(await asyncio.wait_for(posts.get(), LONG))
    assert (receipt.ticket, receipt.result) == (Ticket.of(sent), Result.UNREACHABLE)
