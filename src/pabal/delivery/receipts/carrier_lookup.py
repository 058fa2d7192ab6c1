"""Learns carriers from a vendor that names them when polled but not in its webhooks."""

from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Sequence

from pabal.channels.registry import CHANNELS
from pabal.delivery.receipts.store import Pair
from pabal.domain.receipts import Awaited, Receipt
from pabal.users.store import UserStore

_MOST_QUEUED = 10_000
_BATCH_SIZE = 1000


class CarrierLookup:
    """Polls one vendor for the finished texts to numbers whose carrier is still unknown.

    The queue is in memory and bounded, since a number that is dropped returns with its next text.
    """

    def __init__(
        self,
        provider: str,
        poll: Callable[[Sequence[Awaited]], Awaitable[list[Receipt]]],
        users: UserStore,
    ) -> None:
        self._provider = provider
        self._poll = poll
        self._users = users
        self._queue: deque[Awaited] = deque(maxlen=_MOST_QUEUED)

    def add(self, pairs: Iterable[Pair]) -> None:
        """Queue this vendor's texts for which neither the send nor the receipt has a carrier."""
        self._queue.extend(
            sent
            for sent, report in pairs
            if sent.provider == self._provider
            and CHANNELS[sent.channel].has_carriers
            and not (sent.carrier or report.receipt.carrier)
        )

    async def run(self) -> None:
        """Look up one batch of the queued texts, and store the carriers that the vendor names."""
        batch = [self._queue.popleft() for _ in range(min(_BATCH_SIZE, len(self._queue)))]
        if not batch:
            return
        addresses = {sent.ticket: sent.address for sent in batch}
        await self._users.learn_carriers(
            {
                addresses[receipt.ticket]: receipt.carrier
                for receipt in await self._poll(batch)
                if receipt.carrier and receipt.ticket in addresses
            }
        )
