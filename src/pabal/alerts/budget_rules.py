"""Evaluates callers' spending against their budgets. No I/O."""

from collections.abc import Collection, Iterator, Mapping

from pabal.alerts.readings import Condition, Healthy, Reading, Unhealthy
from pabal.domain.money import to_decimal
from pabal.usage.rules import ALERT_PERCENT, BudgetBalance

# Two subjects, so that reaching the ceiling notifies although the earlier warning is still open.
_SUBJECTS = {Condition.BUDGET_NEARLY_SPENT: "budget:", Condition.BUDGET_SPENT: "budget-spent:"}


def budget_readings(
    balances: Mapping[str, BudgetBalance | None], lowest_prices: Collection[int]
) -> Iterator[Reading]:
    """Yield readings for every caller. `lowest_prices` has one price for each paid channel.

    A budget is spent once it cannot pay for a message on one of those channels. A caller that has
    spent nothing, such as one with a budget of 0, raises no alert.
    """
    for caller, balance in balances.items():
        found = _unhealthy(caller, balance, lowest_prices) if balance and balance.spent else {}
        for condition, prefix in _SUBJECTS.items():
            yield found.get(condition) or Healthy(prefix + caller, condition)


def _unhealthy(
    caller: str, balance: BudgetBalance, lowest_prices: Collection[int]
) -> dict[Condition, Unhealthy]:
    detail = f"It has spent {to_decimal(balance.spent):,} of {to_decimal(balance.budget):,}."
    found = {}
    if balance.is_nearly_spent():
        condition = Condition.BUDGET_NEARLY_SPENT
        title = f"{caller} has spent {ALERT_PERCENT}% of this month's budget"
        found[condition] = Unhealthy(
            _SUBJECTS[condition] + caller, condition, title, detail, "warning"
        )
    if not all(map(balance.covers, lowest_prices)):
        condition = Condition.BUDGET_SPENT
        title = f"{caller} has spent this month's budget, so its paid messages are refused"
        found[condition] = Unhealthy(_SUBJECTS[condition] + caller, condition, title, detail)
    return found
