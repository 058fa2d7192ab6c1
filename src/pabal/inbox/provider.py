"""The provider of the `inbox` channel, which writes to Pabal's own database."""

import asyncio
import logging
import time

from pabal.domain.messages import Channel, Content, Delivery, Lane, Message
from pabal.domain.outcomes import Outcome, Verdict
from pabal.framework.wiring import Wiring
from pabal.inbox.store import InboxStore
from pabal.infra.batching import Batcher
from pabal.infra.sql.backend import StoreUnavailable
from pabal.providers.vendor import ProviderSettings, Vendor
from pabal.settings.table import DAY

logger = logging.getLogger(__name__)

_PAUSE_IN_AN_OUTAGE = 1.0
_STORED = Outcome(Verdict.SENT)
_USER_ERASED = Outcome(Verdict.DEAD, "user_erased")
_UNAVAILABLE = Outcome(Verdict.RETRY, "store_unavailable")


class InboxProvider(Vendor[ProviderSettings]):
    """Stores one lane's deliveries as inbox entries. Those in flight together share one insert."""

    runs_inline = True

    def __init__(self, lane: Lane, wiring: Wiring) -> None:
        super().__init__("inbox", ProviderSettings(), None)
        self._store = InboxStore(wiring.backends.database)
        self._keep_for = wiring.settings.inbox.days * DAY
        self._is_urgent = lane == "realtime"
        spacing = 0.005 if self._is_urgent else 0.02
        self._writes: Batcher[Message, Outcome] = Batcher(self._write, spacing)

    def check(self, channel: Channel, address: str, content: Content) -> None:
        """Accept anything: intake has already checked the content against the channel's limits."""

    async def send(self, delivery: Delivery, time_limit: float) -> Outcome:
        return await self._writes.submit(delivery.message)

    async def close(self) -> None:
        await self._writes.close()

    async def _write(self, messages: list[Message]) -> list[Outcome]:
        try:
            erased = await self._store.add(
                messages, time.time(), self._keep_for, is_urgent=self._is_urgent
            )
        except StoreUnavailable as error:
            fields = {"cause": str(error), "count": len(messages)}
            logger.warning("inbox entries cannot be stored, so they are retried", extra=fields)
            await asyncio.sleep(_PAUSE_IN_AN_OUTAGE)  # Leaves most of a backlog in the log.
            return [_UNAVAILABLE] * len(messages)
        return [_USER_ERASED if message.id in erased else _STORED for message in messages]
