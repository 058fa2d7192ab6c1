"""Enforces budgets: a quick refusal at intake, and the exact one just before sending."""

import logging
import time
from collections import Counter
from contextlib import suppress
from datetime import datetime

from pabal.domain.messages import Channel, Delivery, Lane
from pabal.domain.money import to_decimal
from pabal.domain.policy import DeliveryFacts, PolicyRule
from pabal.framework.http.problems import Problem
from pabal.framework.wiring import REFRESH_INTERVAL, Wiring
from pabal.infra.batching import Batcher
from pabal.infra.sql.backend import StoreUnavailable
from pabal.settings.table import DAY
from pabal.usage.budget_store import BudgetReservation, BudgetStore
from pabal.usage.pricing import PriceList
from pabal.usage.rules import BudgetAnswer, BudgetBalance, check_budget, reservation_id
from pabal.usage.store import billing_calendar

logger = logging.getLogger(__name__)

OUTAGE_PERCENT = 1
"""How much of a budget each process may spend on `realtime` while the database is unavailable."""
_SPACING = 0.02


class BudgetFollower:
    """A process's copy of all budgets. Get it with `wiring.shared(BudgetFollower)`.

    It keeps its last contents while the database is unavailable, and reads nothing if no provider
    has a price.
    """

    def __init__(self, wiring: Wiring) -> None:
        self.prices = PriceList(wiring.settings)
        self.calendar = billing_calendar(wiring.settings)
        self.balances: dict[str, BudgetBalance | None] = {}
        """By caller. A caller that is missing has a key too new to have been read."""
        self._store = BudgetStore(wiring.backends.database)
        self._is_store_unavailable = False
        self._reads: Batcher[None, None] = Batcher(self._read, _SPACING)
        wiring.stack.push_async_callback(self._reads.close)
        if self.prices.lowest_price:
            wiring.repeat("budgets", REFRESH_INTERVAL, lambda: self._read([]))

    async def read_now(self) -> None:
        """Bring the copy up to date, unless the database is known to be unavailable."""
        if not self._is_store_unavailable:
            with suppress(StoreUnavailable):
                await self._reads.submit(None)

    async def require(self, caller: str, channel: Channel, send_at: datetime | None) -> None:
        """Raise a 403 `Problem` if the caller cannot pay for any more messages on this channel.

        A message that is scheduled for a later month is left to that month's budget.
        """
        price = self.prices.lowest_price.get(channel)
        if not price:
            return
        if caller in self.balances and not self._exhausted(caller, price):
            return
        month = self.calendar.month_of(time.time())
        if send_at and self.calendar.month_of(send_at.timestamp()) > month:
            return
        await self.read_now()  # The budget may have been raised a moment ago.
        if balance := self._exhausted(caller, price):
            detail = (
                f"The caller `{caller}` has spent {to_decimal(balance.spent):,} of its budget of"
                f" {to_decimal(balance.budget):,} for {month}, so it cannot send {channel}."
            )
            raise Problem(403, "budget_exceeded", detail)

    def _exhausted(self, caller: str, price: int) -> BudgetBalance | None:
        balance = self.balances.get(caller)
        return balance if balance and not balance.covers(price) else None

    async def _read(self, _: list[None]) -> None:
        try:
            self.balances = await self._store.balances(self.calendar.month_of(time.time()))
        except StoreUnavailable:
            self._is_store_unavailable = True
            raise
        self._is_store_unavailable = False


class BudgetSource:
    """The `FactSource` of `check_budget`. It reserves a paid delivery's cost in the database.

    Deliveries in flight together share one transaction. Callers with no budget never come to it.
    """

    def __init__(self, lane: Lane, follower: BudgetFollower, store: BudgetStore) -> None:
        self._is_urgent = lane == "realtime"
        self._follower = follower
        self._paid_channels = follower.prices.lowest_price
        self._store = store
        self._spent_in_outage: Counter[str] = Counter()
        self._reservations: Batcher[BudgetReservation, BudgetAnswer] = Batcher(
            self._reserve, _SPACING
        )

    def is_stale(self, facts: DeliveryFacts, now: float) -> bool:
        message = facts.message
        if message.channel not in self._paid_channels or message.test:
            return False
        if facts.get(BudgetAnswer) is not None:
            return False
        balances = self._follower.balances
        return message.caller not in balances or balances[message.caller] is not None

    async def refresh(self, facts: DeliveryFacts) -> None:
        message, now = facts.message, time.time()
        cost = self._follower.prices.highest_cost(message.channel, message.lane, message.content)
        if not cost:
            facts.put(BudgetAnswer.GRANTED)
            return
        key = reservation_id(facts.delivery.id, facts.delivery.attempts)
        wanted = BudgetReservation(key, message.caller, cost, now, message.expires_at + DAY)
        facts.put(await self._reservations.submit(wanted))

    def as_sent(
        self, facts: DeliveryFacts, delivery: Delivery, provider: str, now: float
    ) -> Delivery:
        return delivery

    async def close(self) -> None:
        await self._reservations.close()

    async def _reserve(self, wanted: list[BudgetReservation]) -> list[BudgetAnswer]:
        month = self._follower.calendar.month_of(time.time())
        try:
            answers = await self._store.reserve(wanted, month, is_urgent=self._is_urgent)
        except StoreUnavailable as error:
            fields = {"cause": str(error), "count": len(wanted)}
            logger.warning("budgets cannot be checked, so paid messages may wait", extra=fields)
            return list(map(self._answer_in_outage, wanted))
        self._spent_in_outage.clear()
        return answers

    def _answer_in_outage(self, wanted: BudgetReservation) -> BudgetAnswer:
        """Let a little `realtime` traffic through, so that an outage stops no login code."""
        if not self._is_urgent:
            return BudgetAnswer.UNDECIDED
        if (balance := self._follower.balances.get(wanted.caller)) is None:
            return BudgetAnswer.GRANTED
        spent = self._spent_in_outage[wanted.caller] + wanted.amount
        if spent * 100 > balance.budget * OUTAGE_PERCENT or not balance.covers(spent):
            return BudgetAnswer.UNDECIDED
        self._spent_in_outage[wanted.caller] = spent
        return BudgetAnswer.GRANTED


async def budget_rule(lane: Lane, wiring: Wiring) -> PolicyRule | None:
    """Return the send policy's rule for budgets, or None if no provider has a price."""
    follower = wiring.shared(BudgetFollower)
    if not follower.prices.lowest_price:
        return None
    await follower.read_now()
    source = BudgetSource(lane, follower, BudgetStore(wiring.backends.database))
    return PolicyRule([check_budget], source)
