"""What counts as usage, and what a budget allows. No I/O. Money is in millionths.

A call counts if the vendor accepted it, or gave no answer and so may have billed it.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import datetime
from enum import Enum, auto
from typing import Literal, NamedTuple
from zoneinfo import ZoneInfo

from pabal.domain.event_columns import StepColumns
from pabal.domain.events import BilledCall, DeliveryEvent, Status
from pabal.domain.final_outcomes import FinalOutcome
from pabal.domain.messages import TEST_ROUTE
from pabal.domain.outcomes import Verdict
from pabal.domain.policy import Decision, DeliveryFacts, short_wait

BILLED_VERDICTS = (Verdict.SENT, Verdict.UNKNOWN)
ALERT_PERCENT = 80
_QUARTER_HOUR = 900

Measure = Literal["count", "unanswered", "lms", "segments", "cost"]


class BillingCalendar:
    """Tells the calendar month of a time, in the installation's time zone."""

    def __init__(self, time_zone: str) -> None:
        self.time_zone = time_zone
        self._zone = ZoneInfo(time_zone)

    def month_of(self, at: float) -> str:
        """Return the month, as in 2027-01."""
        return datetime.fromtimestamp(at, self._zone).strftime("%Y-%m")


class UsageChanges:
    """What one transaction adds to usage."""

    def __init__(self) -> None:
        # By the quarter of an hour, in which no month begins, to spare a date for every push.
        self._totals: Counter[tuple[float, str, str, str, Measure]] = Counter()

    def add_call(self, call: BilledCall) -> None:
        key = call.at // _QUARTER_HOUR, call.caller, call.channel, call.provider
        totals = self._totals
        totals[*key, "count"] += 1
        totals[*key, "unanswered"] += call.unanswered
        totals[*key, "lms"] += call.is_lms
        totals[*key, "segments"] += call.quantity if call.channel == "sms" else 0
        totals[*key, "cost"] += call.cost

    def add_pushes(self, old: list[DeliveryEvent], new: list[DeliveryEvent]) -> None:
        """Count the pushes among one message's new events, given those already counted.

        Pushes are free and many, so they are counted from history and have no `BilledCall`.
        """
        if old:
            self._count_pushes(old, -1)
        self._count_pushes(old + new, 1)

    def add_sent_pushes(self, sends: StepColumns) -> None:
        """Count the pushes among successful calls that are each their delivery's only event."""
        pushes = sends.matching("channel", "push".__eq__).with_period("quarter", _QUARTER_HOUR)
        for (quarter, caller, provider), count in pushes.counts(
            "quarter", "caller", "provider"
        ).items():
            if caller and provider and provider != TEST_ROUTE:
                self._totals[quarter, caller, "push", provider, "count"] += count

    def rows(self, calendar: BillingCalendar) -> list[tuple[str, str, str, str, Measure, int]]:
        """Return the changes by month, sorted so that all writers lock rows in one order."""
        by_month: Counter[tuple[str, str, str, str, Measure]] = Counter()
        for (quarter, caller, channel, provider, measure), total in self._totals.items():
            month = calendar.month_of(quarter * _QUARTER_HOUR)
            by_month[month, caller, channel, provider, measure] += total
        return sorted((*key, total) for key, total in by_month.items() if total)

    def _count_pushes(self, events: list[DeliveryEvent], sign: int) -> None:
        for event in events:
            provider = event.provider
            if event.channel != "push" or not (event.caller and provider) or provider == TEST_ROUTE:
                continue
            if event.verdict in BILLED_VERDICTS or _stands_for_lost_call(event, events):
                key = event.at // _QUARTER_HOUR, event.caller, "push", provider
                self._totals[*key, "count"] += sign
                if event.verdict is Verdict.UNKNOWN:
                    self._totals[*key, "unanswered"] += sign


def _stands_for_lost_call(event: DeliveryEvent, events: Iterable[DeliveryEvent]) -> bool:
    """Return whether a replay's `sent` event is the first sign of a call that a crash hid."""
    return event.status is Status.SENT and not any(
        other.delivery_id == event.delivery_id
        and other.status is Status.SENT
        and (other.verdict is Verdict.SENT or other.at < event.at)
        for other in events
    )


def reservation_id(delivery_id: int, earlier_attempts: int) -> int:
    """Return the id of one attempt's reservation. Each has its own, since each may be billed.

    Delivery ids are random, so the numbers that follow one are no other delivery's.
    """
    return delivery_id + earlier_attempts


def ends_reservation(event: DeliveryEvent) -> bool:
    """Return whether an event shows that a try at sending cost nothing."""
    return event.channel != "push" and not event.receipt and event.verdict not in BILLED_VERDICTS


class BudgetBalance(NamedTuple):
    """A caller's budget, and what usage shows it to have spent this month."""

    budget: int
    spent: int

    def covers(self, cost: int) -> bool:
        return not cost or self.spent + cost <= self.budget

    def is_nearly_spent(self) -> bool:
        return self.spent * 100 >= self.budget * ALERT_PERCENT


class BudgetAnswer(Enum):
    """Whether a delivery fits its caller's budget."""

    GRANTED = auto()
    EXCEEDED = auto()
    UNDECIDED = auto()
    """It depends on what the sends in flight will cost, or the database is unavailable."""


def grant(balance: BudgetBalance, reserved: int, costs: Sequence[int]) -> list[BudgetAnswer]:
    """Answer for each cost in turn, when `reserved` is already set aside for other deliveries."""
    answers = []
    for cost in costs:
        if balance.covers(reserved + cost):
            reserved += cost
            answers.append(BudgetAnswer.GRANTED)
        else:
            fits_alone = balance.covers(cost)
            answers.append(BudgetAnswer.UNDECIDED if fits_alone else BudgetAnswer.EXCEEDED)
    return answers


def check_budget(facts: DeliveryFacts, now: float) -> Decision | None:
    """Drop a delivery that its caller's budget cannot pay for. It waits while that is in doubt."""
    answer = facts.get(BudgetAnswer)
    if answer is None or answer is BudgetAnswer.GRANTED:
        return None
    if answer is BudgetAnswer.EXCEEDED:
        return FinalOutcome.BUDGET_EXCEEDED
    return short_wait(facts.message, now)
