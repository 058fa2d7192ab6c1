"""An adapter's invalid answer to a poll must not stop the process."""

from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest

from pabal.delivery.receipts.stage import ReceiptStage
from pabal.delivery.receipts.store import ReceiptStore
from pabal.domain.receipts import Awaited, Receipt, Result, Ticket
from pabal.framework.topics import Topics


@pytest.mark.parametrize("invalid", [None, Receipt(None, Result.DELIVERED)])
async def test_an_invalid_polled_receipt_is_reported_as_an_adapter_error(invalid, store, caplog):
    awaited = Awaited(Ticket("0" * 32, 7, 2**33), "acme", None, "sms", "realtime", "+8210", 1.0)
    await ReceiptStore(store.database).pair([awaited], [], 0, 2**33)
    backends = SimpleNamespace(log=AsyncMock(), state=None, database=store.database)
    poll = AsyncMock(return_value=[invalid])
    vendor = SimpleNamespace(name="acme", receipt_deadline=2**33, poll=poll)

    await ReceiptStage(60, ["default"], Topics("pabal"), backends, None).poll(vendor)

    assert "an adapter raised" in caplog.messages
    backends.log.append.assert_awaited_once_with([])
