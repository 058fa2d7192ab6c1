"""Adds to a message's timeline why it stands as it does: holds, a cancellation, codes. No I/O."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from typing import Annotated, Literal

from msgspec import UNSET, Meta, Struct, UnsetType
from msgspec.structs import asdict

from pabal.domain.events import AcceptedMessage, DeliveryEvent, Status
from pabal.domain.final_outcomes import FinalOutcome
from pabal.domain.messages import Channel
from pabal.history.timeline import UNDER_WAY, Timeline
from pabal.holds.rules import Cancellation, Hold
from pabal.holds.views import HoldView, hold_view
from pabal.infra.times import utc_datetime_ms
from pabal.settings import Settings

CancellationState = Literal["pending", "stopped", "too_late"]

_TIME_TO_LEARN = 2.0
"""Senders may still apply a hold for this many seconds after it has ended."""


class CancellationView(Struct, frozen=True):
    """A request to cancel the message. While it is `pending`, the message may still be sent."""

    state: CancellationState
    at: datetime
    by: str | None


class CodeMeaning(Struct, frozen=True):
    """What a vendor's code in an attempt or a receipt means."""

    provider: str
    channel: Channel
    code: str
    meaning: str


class OverdueReceipt(Struct, frozen=True):
    """A vendor accepted the message, and has not reported on it within `receipts.window`."""

    provider: str | None
    channel: Channel
    since: datetime


class ExplainedTimeline(Timeline, frozen=True):
    """A message's status, and what happened to each of its deliveries.

    It has the best status of its deliveries, and is final when no more can happen.
    """

    cancellation: CancellationView | UnsetType = UNSET
    holds: Annotated[list[HoldView], Meta(description="Those that stopped it.")] | UnsetType = UNSET
    overdue_receipts: list[OverdueReceipt] | UnsetType = UNSET
    code_meanings: list[CodeMeaning] | UnsetType = UNSET


def explained(
    message: Timeline,
    cancellation: Cancellation | None,
    holds: Iterable[Hold],
    settings: Settings,
    now: float,
) -> ExplainedTimeline:
    """Return the timeline with each explanation that applies. The others are left out."""
    return ExplainedTimeline(
        **asdict(message),
        cancellation=CancellationView(
            cancellation_state(message), utc_datetime_ms(cancellation.at), cancellation.by
        )
        if cancellation
        else UNSET,
        holds=list(map(hold_view, holds)) or UNSET,
        overdue_receipts=list(_overdue(message, settings.receipts.window, now)) or UNSET,
        code_meanings=list(dict.fromkeys(_meanings(message, settings))) or UNSET,
    )


def cancellation_state(message: Timeline) -> CancellationState:
    """Return what history shows of a request to cancel this message."""
    if message.digest or message.status in (Status.SENT, Status.DELIVERED, Status.UNKNOWN):
        return "too_late"
    return "stopped" if message.final else "pending"


def holds_that_stopped(
    message: AcceptedMessage, events: Sequence[DeliveryEvent], status: Status, holds: Iterable[Hold]
) -> list[Hold]:
    """Return the holds that made a message wait or discarded it, and those that cover it now."""
    was_discarded = any(event.reason == FinalOutcome.DISCARDED.reason for event in events)
    held_at = [event.at for event in events if event.reason == "held"]

    def stopped(hold: Hold) -> bool:
        if hold.state == "discarded" and was_discarded:
            return True
        if hold.state != "released" and status in UNDER_WAY:
            return True
        end = hold.ended_at + _TIME_TO_LEARN if hold.ended_at else float("inf")
        return any(hold.placed_at <= at <= end for at in held_at)

    return [hold for hold in holds if hold.selector.matches(message) and stopped(hold)]


def _overdue(message: Timeline, window: float, now: float) -> Iterator[OverdueReceipt]:
    for delivery in message.deliveries:
        if delivery.status is Status.SENT and not delivery.final and delivery.attempts:
            due = delivery.attempts[-1].at + timedelta(seconds=window)
            if due.timestamp() < now:
                yield OverdueReceipt(delivery.provider, delivery.channel, due)


def _meanings(message: Timeline, settings: Settings) -> Iterator[CodeMeaning]:
    for delivery in message.deliveries:
        codes = [(attempt.provider, attempt.code) for attempt in delivery.attempts]
        codes += [(delivery.provider, delivery.receipt.code)] if delivery.receipt else []
        for provider, code in codes:
            entry = settings.providers.get(provider or "")
            if entry and code and (meaning := entry.adapter.meaning_of(delivery.channel, code)):
                yield CodeMeaning(entry.name, delivery.channel, code, meaning)
