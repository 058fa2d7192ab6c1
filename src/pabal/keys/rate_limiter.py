"""Holds callers to their keys' rates."""

import logging
import time

from pabal.infra.rate_limits import Charge
from pabal.infra.state.interface import SharedState, StateUnavailable
from pabal.infra.state.rates import RateAccounts

logger = logging.getLogger(__name__)

_SECONDS_ALONE = 5.0


class CallerRateLimiter:
    """All processes share each rate. While the state is away, each keeps to it by itself."""

    def __init__(self, state: SharedState) -> None:
        self._state = state
        self._own = RateAccounts()
        self._alone_until = 0.0

    async def charge(self, caller: str, rate: float, messages: int) -> float:
        """0 if they may be sent, or else the seconds to wait."""
        # Not by the key's id, or a rotation would double the rate.
        account, charge = f"{rate:g}:{caller}", Charge.of(messages, rate)
        now = time.monotonic()
        if now >= self._alone_until:
            if self._alone_until:  # Only this request waits to learn whether it is back.
                self._alone_until = now + _SECONDS_ALONE
            try:
                wait = await self._state.charge(account, charge)
            except StateUnavailable as error:
                if not self._alone_until:
                    fields = {"cause": str(error)}
                    logger.warning("this process keeps the keys' rates by itself", extra=fields)
                self._alone_until = time.monotonic() + _SECONDS_ALONE
            else:
                self._alone_until = 0.0
                if not wait:
                    self._own.add(account, charge, now)  # So that an outage forgives no debt.
                return wait
        return self._own.charge(account, charge, time.monotonic())
