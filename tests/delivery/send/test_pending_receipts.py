import asyncio

import pytest

from pabal.delivery.send import pending_receipts
from pabal.domain import ids
from pabal.domain.receipts import Awaited, Ticket
from pabal.infra.batching import Batcher
from tests.support.store import Store

TICKET = Ticket(ids.message_id(1000, 1), 1, 2000)
AWAITED = Awaited(TICKET, "solapi", "v1", "sms", "realtime", "+821020000000", 1000.0)


@pytest.fixture
async def store(tmp_path):
    store = Store.embedded(tmp_path / "store.db")
    await store.migrate()
    yield store
    await store.close()


async def hand_over(append, store):
    """Ends as a process does, with whatever the log has not taken lost."""
    outbox = Batcher(append)
    subject = pending_receipts.PendingReceiptWriter(outbox, store.receipts, window=60)
    try:
        return await subject.record(AWAITED)
    finally:
        await subject.close()
        await outbox.close()


async def test_the_store_is_left_alone_while_the_log_works(store, monkeypatch):
    monkeypatch.setattr(pending_receipts, "_WAIT_FOR_LOG", 30)
    assert await hand_over(lambda _: asyncio.sleep(0), store)
    assert await store.receipts.claim_due("solapi", 2000, 5, 10) == []


async def test_without_the_log_a_text_is_still_polled_for_or_else_not_awaited(store, monkeypatch):
    monkeypatch.setattr(pending_receipts, "_WAIT_FOR_LOG", 0.01)
    monkeypatch.setattr(pending_receipts, "_WAIT_FOR_STORE", 30)

    async def away(_):
        await asyncio.Event().wait()

    assert await hand_over(away, store)
    assert await store.receipts.claim_due("solapi", 2000, 5, 10) == [AWAITED]
    await store.close()
    assert not await hand_over(away, store)
