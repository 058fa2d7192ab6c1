"""Enforces the rate limits of API keys."""

import logging
import time

from pabal.infra.rate_limits import Charge
from pabal.infra.state.interface import SharedState, StateUnavailable
from pabal.infra.state.rates import RateAccounts

logger = logging.getLogger(__name__)

_RETRY_SHARED_STATE_AFTER = 5.0


class CallerRateLimiter:
    """Limits each caller's messages a second across all processes, through the shared state.

    While the shared state is unavailable, each process applies the whole limit on its own.
    """

    def __init__(self, state: SharedState) -> None:
        self._state = state
        self._local = RateAccounts()
        self._local_until = 0.0

    async def charge(self, caller: str, rate: float, messages: int) -> float:
        """Charge messages to a caller.

        Return 0 if they may be sent, or else the seconds to wait.
        """
        # Not by the key's id, or a rotation would double the rate.
        account, charge = f"{rate:g}:{caller}", Charge.of(messages, rate)
        now = time.monotonic()
        if now >= self._local_until:
            if self._local_until:  # Only this request waits to learn if the shared state is back.
                self._local_until = now + _RETRY_SHARED_STATE_AFTER
            try:
                wait = await self._state.charge(account, charge)
            except StateUnavailable as error:
                if not self._local_until:
                    fields = {"cause": str(error)}
                    logger.warning(
                        "the shared state is unavailable, so rate limits apply per process",
                        extra=fields,
                    )
                self._local_until = time.monotonic() + _RETRY_SHARED_STATE_AFTER
            else:
                self._local_until = 0.0
                if not wait:
                    # Counted locally too, so that an outage does not reset the caller's usage.
                    self._local.add(account, charge, now)
                return wait
        return self._local.charge(account, charge, time.monotonic())
