"""Records that a delivery awaits a receipt.

This comes before the dedup marker: a replay stops at the marker, and would never record it.
"""

import asyncio
import time
from collections.abc import Awaitable
from typing import Any

from pabal.delivery.receipts.store import KEEP_FOR, ReceiptStore
from pabal.delivery.routing import receipt_breaker
from pabal.domain.receipts import Awaited
from pabal.infra.batching import Batcher
from pabal.infra.sql.backend import StoreUnavailable
from pabal.log import LogBroken

_WAIT_FOR_LOG = 1.0
_WAIT_FOR_STORE = 2.0


class PendingReceiptWriter:
    """Writes a pending receipt to the log or, if that is slow, straight to the database.

    The dedup marker waits for this, so both writes have short time limits. Losing a receipt is
    better than sending a message twice.
    """

    def __init__(
        self, log_writer: Batcher[Any, None], receipts: ReceiptStore, window: float
    ) -> None:
        self._log_writer = log_writer
        self._receipts = receipts
        self._poll_after = window * receipt_breaker.FIRST_POLL
        self._stored: Batcher[Awaited, None] = Batcher(self._store)

    async def record(self, awaited: Awaited) -> bool:
        """Return whether it was stored, so that the receipts stage is sure to end the delivery."""
        if await _is_done_in(_WAIT_FOR_LOG, self._log_writer.submit(awaited)):
            return True
        return await _is_done_in(_WAIT_FOR_STORE, self._stored.submit(awaited))

    async def close(self) -> None:
        await self._stored.close()

    async def _store(self, awaited: list[Awaited]) -> None:
        """Store these as the receipts stage would have, so that its polling finds them."""
        await self._receipts.pair(awaited, [], self._poll_after, time.time() + KEEP_FOR)


async def _is_done_in(seconds: float, write: Awaitable[None]) -> bool:
    """Return whether the write succeeded in time. A batched write continues after a time-out."""
    try:
        async with asyncio.timeout(seconds):
            await write
    except (TimeoutError, LogBroken, StoreUnavailable):
        return False
    return True
