"""Reads and changes callers' budgets, and sets money aside for deliveries about to be sent.

A budget is kept in the limits of the caller's keys. The newest key that has one decides, even after
it is revoked, since the caller's queued messages are still sent. A person in the console has no
key, so their budget has a row of its own.
"""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Row, func, select

from pabal.domain.money import to_micros
from pabal.infra.sql.database import Database, Workload
from pabal.keys.rules import is_person
from pabal.keys.store import set_budget
from pabal.keys.tables import api_keys
from pabal.usage.rules import BudgetAnswer, BudgetBalance, grant
from pabal.usage.tables import budget_reservations, person_budgets, usage

_KEYS = select(api_keys.c.name, api_keys.c.limits).order_by(api_keys.c.created_at, api_keys.c.id)


class BudgetReservation(NamedTuple):
    """The most that one attempt at a delivery can cost, in millionths."""

    delivery_id: int
    """The attempt's `reservation_id`, which for the first is the delivery's own id."""
    caller: str
    amount: int
    reserved_at: float
    keep_until: float


class BudgetStore:
    """Callers' budgets in the database, which all processes share."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def balances(self, month: str) -> dict[str, BudgetBalance | None]:
        """Return every caller that has a budget with its balance, and other keys' with None."""

        def read(connection: Connection) -> dict[str, BudgetBalance | None]:
            keys = connection.execute(_KEYS).all()
            balances: dict[str, BudgetBalance | None] = {key.name: None for key in keys}
            people = connection.execute(person_budgets.select())
            budgets = _budgets_of(keys) | {caller: to_micros(amount) for caller, amount in people}
            if budgets:
                costs = select(usage.c.caller, func.sum(usage.c.total)).where(_is_cost_in(month))
                spent = dict(connection.execute(costs.group_by(usage.c.caller)).all())
                for caller, budget in budgets.items():
                    balances[caller] = BudgetBalance(budget, int(spent.get(caller, 0)))
            return balances

        return await self._database.run(Workload.SETTINGS_READS, read)

    async def set(self, caller: str, amount: float | None) -> bool:
        """Set or remove a caller's budget. Return False if it is no key's or person's name."""
        if is_person(caller):
            await self._set_for_person(caller, amount)
            return True
        change = partial(set_budget, caller=caller, amount=amount)
        return await self._database.run(Workload.CHANGES, change)

    async def reserve(
        self, wanted: Sequence[BudgetReservation], month: str, *, is_urgent: bool
    ) -> list[BudgetAnswer]:
        """Store each reservation that its caller's budget covers, and answer for each.

        Reserving for the same attempt again replaces its earlier reservation.
        """
        workload = Workload.FALLBACKS if is_urgent else Workload.FOLLOW_UP_WRITES
        return await self._database.run(workload, partial(self._reserve, wanted, month))

    async def _set_for_person(self, caller: str, amount: float | None) -> None:
        if amount is None:
            theirs = person_budgets.c.caller == caller
            await self._database.change(person_budgets.delete().where(theirs))
            return
        insert = self._database.backend.upsert(person_budgets).values(caller=caller, amount=amount)
        await self._database.change(
            insert.on_conflict_do_update(index_elements=["caller"], set_={"amount": amount})
        )

    def _reserve(
        self, wanted: Sequence[BudgetReservation], month: str, connection: Connection
    ) -> list[BudgetAnswer]:
        answers: dict[BudgetReservation, BudgetAnswer] = {}
        for caller in sorted({each.caller for each in wanted}):  # One order, against deadlocks.
            theirs = [each for each in wanted if each.caller == caller]
            answers |= zip(theirs, self._decide(caller, theirs, month, connection), strict=True)
        granted = {
            each.delivery_id: each._asdict()
            for each in sorted(wanted)
            if answers[each] is BudgetAnswer.GRANTED
        }
        if granted:
            insert = self._database.backend.upsert(budget_reservations)
            renewed = {name: insert.excluded[name] for name in ("amount", "reserved_at")}
            upsert = insert.on_conflict_do_update(index_elements=["delivery_id"], set_=renewed)
            connection.execute(upsert, list(granted.values()))
        return [answers[each] for each in wanted]

    def _decide(
        self, caller: str, wanted: list[BudgetReservation], month: str, connection: Connection
    ) -> list[BudgetAnswer]:
        if (budget := _lock_budget(connection, caller)) is None:
            return [BudgetAnswer.GRANTED] * len(wanted)
        c = budget_reservations.c
        own = self._database.backend.one_of(c.delivery_id, [each.delivery_id for each in wanted])
        # One statement, so that a cost which moves from reserved to spent is seen exactly once.
        sums = select(
            select(func.sum(usage.c.total))
            .where(_is_cost_in(month), usage.c.caller == caller)
            .scalar_subquery(),
            select(func.sum(c.amount)).where(c.caller == caller, ~own).scalar_subquery(),
        )
        spent, reserved = (int(total or 0) for total in connection.execute(sums).one())
        return grant(BudgetBalance(budget, spent), reserved, [each.amount for each in wanted])


def _lock_budget(connection: Connection, caller: str) -> int | None:
    """Return the caller's budget, and keep other processes from it until the commit."""
    if is_person(caller):
        theirs = select(person_budgets.c.amount).where(person_budgets.c.caller == caller)
        amount = connection.scalar(theirs.with_for_update())
        return None if amount is None else to_micros(amount)
    keys = connection.execute(_KEYS.where(api_keys.c.name == caller).with_for_update())
    return _budgets_of(keys).get(caller)


def _budgets_of(keys: Iterable[Row[str, Any]]) -> dict[str, int]:
    """Return each caller's budget in millionths, given keys from the oldest to the newest."""
    amounts = ((key.name, (key.limits or {}).get("budget")) for key in keys)
    return {caller: to_micros(amount) for caller, amount in amounts if amount is not None}


def _is_cost_in(month: str) -> ColumnElement[bool]:
    return (usage.c.month == month) & (usage.c.measure == "cost")
