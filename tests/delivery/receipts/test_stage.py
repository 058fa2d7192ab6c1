import time
from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock

import pytest

from pabal.delivery.receipts.stage import ReceiptStage
from pabal.delivery.routing.receipt_breaker import ReceiptCount
from pabal.domain.receipts import Awaited, Receipt, Result, Ticket, past_deadline
from pabal.framework.topics import Topics
from pabal.log import LogUnavailable
from tests.support.store import Store

WINDOW = 60


async def test_a_vendor_is_not_blamed_for_receipts_that_could_not_be_taken(tmp_path, monkeypatch):
    clock = SimpleNamespace(now=time.time())
    monkeypatch.setattr(
        "pabal.delivery.receipts.stage.time", SimpleNamespace(time=lambda: clock.now)
    )
    store, log = Store.embedded(tmp_path / "store.db"), SimpleNamespace(ping=AsyncMock())
    backends = SimpleNamespace(log=log, state=None, database=store.database)
    lag = SimpleNamespace(oldest_age=WINDOW / 2)
    backlogs = SimpleNamespace(read=AsyncMock(return_value={"receipts.bulk": lag}))

    async def send_and_hear_nothing(vendor):
        sends = [
            Awaited(
                Ticket(f"{int(clock.now):032x}", n, 0),
                vendor,
                None,
                "sms",
                "bulk",
                f"+{n}",
                clock.now,
            )
            for n in range(1, 100)
        ]
        await store.receipts.pair(sends, [], WINDOW, clock.now + 3600)
        clock.now += WINDOW

    try:
        await store.migrate()
        await send_and_hear_nothing("before-the-start")
        stage = ReceiptStage(WINDOW, ["default"], Topics("pabal"), backends, backlogs)
        await stage.update_breakers()
        await send_and_hear_nothing("still-in-the-log")
        await stage.update_breakers()
        lag.oldest_age = None
        await send_and_hear_nothing("before-the-outage")
        log.ping.side_effect = [LogUnavailable("the disk is full"), None]
        with pytest.raises(LogUnavailable):
            await stage.update_breakers()
        clock.now += 1
        await send_and_hear_nothing("silent")
        await stage.update_breakers()
        assert {path.provider for path in (await store.routes.read_current()).trust} == {"silent"}
    finally:
        await store.close()


async def test_reported_failures_count_even_while_the_stage_is_behind(monkeypatch):
    backlogs, store = AsyncMock(), AsyncMock()
    backlogs.read.return_value = {"receipts.ad": SimpleNamespace(oldest_age=3600)}
    store.routes.read_current.return_value.trust = {}
    store.resends.held.return_value = []
    store.receipts.counts.return_value = [
        ReceiptCount("sms", vendor, "kt", None, time.time() - WINDOW, result, 100)
        for vendor, result in [("failing", Result.FAILED), ("silent", None)]
    ]
    for name, fake in [
        ("ReceiptStore", store.receipts),
        ("RoutingStore", store.routes),
        ("ResendCopies", store.resends),
    ]:
        monkeypatch.setattr(f"pabal.delivery.receipts.stage.{name}", Mock(return_value=fake))
    backends = SimpleNamespace(log=AsyncMock(), state=None, database=Mock())
    await ReceiptStage(WINDOW, ["default"], Topics("pabal"), backends, backlogs).update_breakers()
    assert [call.args[0].provider for call in store.routes.set_trust.await_args_list] == ["failing"]


def test_another_attempts_failure_does_not_keep_a_send_awaited_past_the_deadline():
    sends = [
        Awaited(Ticket("0" * 32, n, 0), "vendor", "second", "sms", "bulk", "+82", sent_at)
        for n, sent_at in enumerate([1, 1, 1, 9])
    ]
    receipts = [
        Receipt(sends[0].ticket, Result.FAILED, vendor_id="first"),
        Receipt(sends[1].ticket, Result.FAILED, vendor_id="second"),
    ]
    assert past_deadline(5, sends, receipts) == [sends[0], sends[2]]
