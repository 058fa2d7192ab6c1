import asyncio

from pabal.delivery.routing.receipt_breaker import ReceiptCount
from pabal.domain import ids
from pabal.domain.receipts import Awaited, Receipt, ReceivedReceipt, Result, Ticket


def awaited(n, address=None):
    ticket = Ticket(ids.message_id(1000, n), n + 1, 2000)
    return Awaited(ticket, "a", f"v{n}", "sms", "realtime", address or f"+8210{n:08}", 1000.0 + n)


def report(sent, result=Result.DELIVERED):
    return ReceivedReceipt("a", 1001.0, Receipt(sent.ticket, result, carrier="kt"))


async def test_halves_meet_whichever_process_has_which(store, open_store):
    other, sends = open_store(), [awaited(n) for n in range(20)]
    found = await asyncio.gather(
        *(store.receipts.pair([sent], [], 5, 9000) for sent in sends),
        *(other.receipts.pair([], [report(sent)], 5, 9000) for sent in sends),
    )
    assert {pair for pairs in found for pair in pairs} == {(s, report(s)) for s in sends}


async def test_a_second_attempts_failure_is_paired_although_the_first_ones_is_stored(store):
    sent = awaited(1)
    earlier, own = (
        ReceivedReceipt("a", 1001.0, Receipt(sent.ticket, Result.FAILED, vendor_id=attempt))
        for attempt in ("v0", "v1")
    )
    await store.receipts.pair([], [earlier], 5, 9000)
    await store.receipts.pair([], [own, own], 5, 9000)
    pairs = await store.receipts.pair([sent], [], 5, 9000)
    assert [report for each, report in pairs if each.is_closed_by(report.receipt)] == [own]


async def test_only_what_is_overdue_and_unsettled_is_polled_for_and_then_put_off(store):
    settled, overdue, fresh = awaited(0), awaited(1), awaited(100)
    await store.receipts.pair([settled, overdue, fresh], [], 5, 9000)
    await store.receipts.settle([(settled, report(settled))], 9000)
    claims = [await store.receipts.claim_due("a", now, 5, 10) for now in (1021, 1030, 1031)]
    assert claims == [[overdue], [], [overdue]]


async def test_one_phone_that_is_off_counts_once(store):
    delivered = awaited(9)
    await store.receipts.pair([*(awaited(n, "+821000") for n in range(5)), delivered], [], 5, 9000)
    await store.receipts.settle([(delivered, report(delivered))], 9000)
    assert set(await store.receipts.counts(since=0, slot=3)) == {
        ReceiptCount("sms", "a", None, None, 1002, None, 1),
        ReceiptCount("sms", "a", None, "kt", 1008, Result.DELIVERED, 1),
    }
    await store.delete_expired(9001)
    assert len(await store.receipts.counts(since=0, slot=3)) == 1
