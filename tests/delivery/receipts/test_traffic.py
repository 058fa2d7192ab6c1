import time

from msgspec.structs import replace

from pabal.delivery.receipts.traffic import CarrierVolume, ReceiptTraffic
from pabal.settings import Settings
from tests.delivery.receipts.test_store import awaited, report


async def test_a_receipt_is_overdue_until_it_comes_and_texts_count_by_carrier(store):
    traffic = ReceiptTraffic(replace(Settings(), providers={"a": None}), store.database)
    known = replace(awaited(1), carrier="kt", lane="bulk")
    known = replace(known, ticket=known.ticket._replace(lane="bulk"))
    late, fresh = awaited(19), replace(awaited(3), sent_at=time.time())
    unanswered = replace(awaited(4), unanswered=True)
    await store.receipts.pair([known, late, fresh, unanswered], [], 5, 9000)
    span = range(1000, int(time.time()) + 60, 10)

    assert set(map(tuple, await traffic.overdue(span, ["lane", "carrier"], {}))) == {
        (1000, "bulk", "kt", 1),
        (1010, "realtime", "", 1),
    }
    assert await traffic.overdue(span, [], {"lane": "realtime"}) == [(1010, 1)]
    await store.receipts.settle([(late, report(late))], 9000)
    assert await traffic.overdue(span, ["provider"], {}) == [(1000, "a", 1)]
    assert await traffic.by_carrier(since=0) == [
        CarrierVolume("a", None, texts=1, unknown_when_sent=1),
        CarrierVolume("a", "kt", texts=2, unknown_when_sent=1),
    ]
