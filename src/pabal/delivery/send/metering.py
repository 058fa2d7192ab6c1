"""Records each call that a vendor may bill, for usage and budgets.

This comes before the dedup marker: a replay stops at the marker, and cannot tell which provider was
called or at what price.
"""

import asyncio
from typing import Any

from pabal.delivery.attempts import ProviderCall
from pabal.domain.outcomes import Verdict
from pabal.infra.batching import Batcher
from pabal.usage.pricing import PriceList
from pabal.usage.rules import BILLED_VERDICTS

_WAIT_FOR_LOG = 1.0


class UsageMeter:
    """Writes a `BilledCall` to the log, at the price in force when the call was made."""

    def __init__(self, log_writer: Batcher[Any, None], prices: PriceList) -> None:
        self._log_writer = log_writer
        self._prices = prices

    def start(self, call: ProviderCall) -> asyncio.Future[None] | None:
        """Begin the write, so that it shares an append with others. None if there is no bill."""
        verdict = call.outcome.verdict
        if call.provider not in self._prices.providers or verdict not in BILLED_VERDICTS:
            return None
        billed = self._prices.billed_call(
            call.sent, call.provider, call.began, unanswered=verdict is Verdict.UNKNOWN
        )
        return self._log_writer.submit(billed)

    async def finish(self, write: asyncio.Future[None]) -> None:
        """Wait briefly for the write, which goes on afterwards if the log is unavailable.

        The dedup marker must not wait out an outage, or a rebalance would send the message again.
        """
        if not write.done():
            await asyncio.wait([write], timeout=_WAIT_FOR_LOG)
