"""Puts on record that a receipt is awaited. A replay, stopped by the mark, could not."""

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
    """The mark waits for this, so not for long: a lost receipt is better than a second text."""

    def __init__(self, outbox: Batcher[Any, None], receipts: ReceiptStore, window: float) -> None:
        self._outbox = outbox
        self._receipts = receipts
        self._poll_after = window * receipt_breaker.FIRST_POLL
        self._stored: Batcher[Awaited, None] = Batcher(self._store)

    async def record(self, awaited: Awaited) -> bool:
        """Whether the receipts stage is sure to close the delivery, even if this process dies."""
        if await _is_done_in(_WAIT_FOR_LOG, self._outbox.submit(awaited)):
            return True
        return await _is_done_in(_WAIT_FOR_STORE, self._stored.submit(awaited))

    async def close(self) -> None:
        await self._stored.close()

    async def _store(self, awaited: list[Awaited]) -> None:
        """Where the receipts stage would have put them. Its polling finds them there."""
        await self._receipts.pair(awaited, [], self._poll_after, time.time() + KEEP_FOR)


async def _is_done_in(seconds: float, write: Awaitable[None]) -> bool:
    """A batcher goes on with an item whose submitter has stopped waiting."""
    try:
        async with asyncio.timeout(seconds):
            await write
    except (TimeoutError, LogBroken, StoreUnavailable):
        return False
    return True
