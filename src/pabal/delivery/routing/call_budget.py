"""Keeps all lanes and processes together within a vendor's limits on API calls."""

import asyncio
from collections.abc import Mapping
from time import monotonic
from typing import Any

from pabal.domain.outcomes import Outcome, Verdict
from pabal.framework.wiring import Wiring
from pabal.infra.rate_limits import CallLimit, Charge
from pabal.infra.state.fail_fast import FailFast
from pabal.infra.state.interface import SharedState
from pabal.infra.state.rates import RateAccounts
from pabal.providers.vendor import CALL_LIMIT_CODE, CallBudget, Vendor

_LONGEST_PAUSE = 60.0


class SharedCallBudget(CallBudget):
    """Books each call's time in the shared state, so that processes take turns in order.

    While the state is unavailable, each process keeps to the limits by itself.
    """

    def __init__(self, provider: str, limits: Mapping[str, CallLimit], state: SharedState) -> None:
        self._provider = provider
        self._limits = limits
        self._state = state
        self._fail_fast = FailFast()
        self._local_accounts = RateAccounts()
        self._paused_until = dict.fromkeys(limits, 0.0)

    async def acquire(self, kind: str, urgent: bool, max_wait: float) -> Outcome | None:
        if refusal := self._refusal_if_paused(kind):
            return refusal
        give_up_at = monotonic() + max_wait
        limit = self._limits[kind]
        urgent = urgent and limit.realtime_share > 0
        spacing = limit.spacing(urgent)
        account = f"{self._provider}:{kind}:{'realtime' if urgent else 'others'}"
        try:
            async with asyncio.timeout(max_wait):
                backlog = await self._book(account, Charge(spacing.cost, spacing.credit + max_wait))
        except TimeoutError:
            return _throttled(0)
        wait = backlog - spacing.credit
        if wait > 0:
            if monotonic() + wait > give_up_at:
                return _throttled(wait)
            await asyncio.sleep(wait)
        return self._refusal_if_paused(kind)

    def pause(self, kind: str, seconds: float) -> None:
        until = monotonic() + min(seconds, _LONGEST_PAUSE)
        self._paused_until[kind] = max(self._paused_until[kind], until)

    async def close(self) -> None:
        await self._fail_fast.close()

    async def _book(self, account: str, charge: Charge) -> float:
        backlog = await self._fail_fast.call(lambda: self._state.book(account, charge))
        if backlog is None:
            return self._local_accounts.book(account, charge, monotonic())
        return backlog

    def _refusal_if_paused(self, kind: str) -> Outcome | None:
        """Return a throttled outcome if calls of this kind are paused, or else None.

        A paused call is refused rather than kept waiting, since another vendor may be free.
        """
        left = self._paused_until[kind] - monotonic()
        return _throttled(left) if left > 0 else None


class CallBudgets:
    """One budget for each provider, however many adapters the lanes make of it."""

    def __init__(self, state: SharedState) -> None:
        self._state = state
        self._budgets: dict[str, SharedCallBudget] = {}

    def attach_to(self, vendors: Mapping[str, Vendor[Any]]) -> None:
        """Sets the `call_budget` of each vendor that has `call_limits`."""
        for name, vendor in vendors.items():
            if vendor.call_limits:
                new = SharedCallBudget(name, vendor.call_limits, self._state)
                vendor.call_budget = self._budgets.setdefault(name, new)

    async def close(self) -> None:
        for budget in self._budgets.values():
            await budget.close()


def _throttled(wait: float) -> Outcome:
    return Outcome(Verdict.THROTTLE, CALL_LIMIT_CODE, retry_after=wait)


def call_budgets(wiring: Wiring) -> CallBudgets:
    """Make the budgets for `wiring.shared`. They are closed when the process stops."""
    budgets = CallBudgets(wiring.backends.state)
    wiring.stack.push_async_callback(budgets.close)
    return budgets
