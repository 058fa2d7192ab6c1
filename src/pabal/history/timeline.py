"""Works out a message's status and timeline from its delivery events.

The result depends only on the set of events, never on their order, and a further event can only
move a delivery forward. So no replay can turn `sent` into `expired`.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime
from operator import attrgetter
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from pabal.domain import ids
from pabal.domain.events import (
    AcceptedMessage,
    DeliveryEvent,
    SkippedFallback,
    Status,
    allows_fallback,
)
from pabal.domain.final_outcomes import FinalOutcome
from pabal.domain.messages import Carrier, Channel, Content, Lane, RecipientKind
from pabal.domain.outcomes import Verdict
from pabal.infra.times import utc_datetime_ms

_CANCELLATION_DELAY = 2.0
_IN_ORDER = attrgetter("at", "delivery_id", "status")
UNDER_WAY = (Status.ACCEPTED, Status.SCHEDULED, Status.RETRYING)
_BAD = (Status.EXPIRED, Status.SUPPRESSED, Status.CANCELLED, Status.FAILED, Status.UNKNOWN)
_GOOD = (Status.SENT, Status.DELIVERED)
_WORST_TO_BEST = (*_BAD, *UNDER_WAY, *_GOOD)
_BY_RECEIPT = (Status.SENT, *_BAD[::-1], Status.DELIVERED)
_PROGRESS = {
    **{(False, status): rank for rank, status in enumerate((*_BAD, *_GOOD), start=1)},
    **{(True, status): rank for rank, status in enumerate(_BY_RECEIPT, start=100)},
}
"""How far a delivery has got, by (is from a receipt, status). Unfinished ones rank lowest."""


class Attempt(Struct, frozen=True):
    """One call to a vendor."""

    at: datetime
    provider: str | None
    outcome: Verdict
    code: str | None
    vendor_id: str | None
    duration_ms: int | None


class ReceiptView(Struct, frozen=True):
    """What the vendor reported afterwards."""

    at: datetime
    code: str | None
    carrier: Carrier | None


class DeliveryTimeline(Struct, frozen=True):
    """One delivery of a message: its attempts and result for one address."""

    channel: Channel
    provider: str | None
    address: str | None
    status: Status
    final: bool
    reason: str | None
    attempts: list[Attempt]
    receipt: ReceiptView | None


class Timeline(Struct, frozen=True):
    """A message's status, and what happened to each of its deliveries.

    It has the best status of its deliveries, and is final when no more can happen.
    """

    id: str
    status: Status
    final: bool
    reason: str | None
    caller: str
    app: str
    channel: Channel
    lane: Lane
    to: dict[RecipientKind, str]
    reference: str | None
    template: str | None
    category: str | None
    campaign: str | None
    accepted_at: datetime
    send_at: datetime | None
    expires_at: datetime
    content: Content | None
    deliveries: list[DeliveryTimeline]
    skipped_fallbacks: tuple[SkippedFallback, ...]
    opened_at: datetime | None = None
    digest: str | None = None
    """The id of the digest that was sent in its place."""


class _Result(NamedTuple):
    status: Status
    final: bool
    reason: str | None


def timeline(
    message: AcceptedMessage, events: Iterable[DeliveryEvent], opened_at: float | None = None
) -> Timeline:
    """Build a message's timeline from its events, which may come in any order."""
    best, deliveries = _fold(message, events)
    return Timeline(
        id=message.id,
        status=best.status,
        final=best.final,
        reason=best.reason,
        caller=message.caller,
        app=message.app,
        channel=message.channel,
        lane=message.lane,
        to={message.kind: message.to},
        reference=message.reference,
        template=message.template,
        category=message.category,
        campaign=message.campaign,
        send_at=utc_datetime_ms(message.send_at) if message.send_at else None,
        accepted_at=utc_datetime_ms(ids.accepted_at(message.id)),
        expires_at=utc_datetime_ms(message.expires_at),
        content=message.content,
        deliveries=[
            _delivery(delivery_events)
            for delivery_events in deliveries
            if delivery_events[0].delivery_id
        ],
        skipped_fallbacks=message.skipped_fallbacks,
        opened_at=utc_datetime_ms(opened_at) if opened_at else None,
        digest=_furthest(deliveries[0]).vendor_id
        if best.reason == FinalOutcome.DIGESTED.reason
        else None,
    )


def outcome_of(
    message: AcceptedMessage, events: Sequence[DeliveryEvent]
) -> tuple[Status, str | None]:
    """Return the status and reason that `timeline` would give, faster for the common cases."""
    if not events:
        return Status.SCHEDULED if message.send_at else Status.ACCEPTED, None
    sent = Status.SENT
    for event in events:
        if event.status is not sent or event.channel != message.channel:
            status, _, reason = _fold(message, events)[0]
            return status, reason
    return sent, None


def conclusions(events: Sequence[DeliveryEvent]) -> Sequence[DeliveryEvent]:
    """Return, for each delivery of one message, the event that ended it and its receipt."""
    if len(events) == 1:
        return () if events[0].status in UNDER_WAY else events
    if len({event.delivery_id for event in events} - {0}) == len(events):  # One step a delivery.
        return [event for event in events if event.status not in UNDER_WAY]
    ends: defaultdict[tuple[str, int, bool], list[DeliveryEvent]] = defaultdict(list)
    delivered_on = {event.channel for event in events if event.delivery_id}
    for event in sorted(events, key=_IN_ORDER):
        if event.status not in UNDER_WAY and (
            event.delivery_id or event.channel not in delivered_on
        ):
            ends[event.channel, event.delivery_id, event.receipt].append(event)
    return list(map(_furthest, ends.values()))


def cancellations(
    message: AcceptedMessage, events: Iterable[DeliveryEvent], now: float
) -> list[DeliveryEvent]:
    """Return `cancelled` events for the parts of a message that are scheduled for later.

    No sender would look at those, and record their end, until they were due.
    """
    waiting = list(map(_furthest, _by_delivery(events)))
    if not waiting and message.send_at and message.send_at > now + _CANCELLATION_DELAY:
        waiting = [
            DeliveryEvent(
                message_id=message.id,
                delivery_id=0,
                at=now,
                status=Status.SCHEDULED,
                final=False,
                channel=message.channel,
                lane=message.lane,
                caller=message.caller,
            )
        ]
    outcome = FinalOutcome.CANCELLED
    return [
        replace(
            event,
            at=now,
            status=outcome.status,
            final=True,
            reason=outcome.reason,
            lane=message.lane,
            caller=message.caller,
            campaign=message.campaign,
        )
        for event in waiting
        if event.status is Status.SCHEDULED
    ]


def _fold(
    message: AcceptedMessage, events: Iterable[DeliveryEvent]
) -> tuple[_Result, list[list[DeliveryEvent]]]:
    """Return the message's overall result, and the events of each of its deliveries."""
    in_order = sorted(events, key=_IN_ORDER)
    all_deliveries: list[list[DeliveryEvent]] = []
    results: list[_Result] = []
    is_due = True
    for channel in (message.channel, *message.fallback):
        on_channel = [event for event in in_order if event.channel == channel]
        deliveries = _by_delivery(on_channel)
        if not (is_due or deliveries):
            continue
        all_deliveries += deliveries
        lasts = list(map(_furthest, deliveries))
        results += map(_result, deliveries, lasts)
        if any(_ends_message(event, message) for event in on_channel):
            is_due = False
            continue
        # A replayed look-up may find other devices; the smallest count is sure to be reached.
        expected = min(
            [event.siblings for delivery_events in deliveries for event in delivery_events],
            default=1,
        )
        if len(deliveries) < expected:
            is_scheduled = message.send_at and not results
            results.append(
                _Result(Status.SCHEDULED if is_scheduled else Status.ACCEPTED, False, None)
            )
        is_due = len(deliveries) >= expected and all(
            allows_fallback(last, message.expires_at) for last in lasts
        )
    best = max(reversed(results), key=lambda result: _WORST_TO_BEST.index(result.status))
    return _Result(
        best.status, all(result.final for result in results), best.reason
    ), all_deliveries


def _ends_message(event: DeliveryEvent, message: AcceptedMessage) -> bool:
    """Say whether the event ends the whole message, so no further delivery will come."""
    is_over = event.at >= message.expires_at or event.status is Status.CANCELLED
    return is_over and not event.delivery_id


def _result(delivery_events: list[DeliveryEvent], last: DeliveryEvent) -> _Result:
    is_bad = last.status in _BAD and not last.receipt
    if is_bad and any(event.verdict is Verdict.UNKNOWN for event in delivery_events):
        return _Result(Status.UNKNOWN, last.final, last.reason)  # That call may have got through.
    return _Result(last.status, last.final, last.reason)


def _by_delivery(events: Iterable[DeliveryEvent]) -> list[list[DeliveryEvent]]:
    """Group events by delivery. The message's own events count only if it had no delivery."""
    deliveries: defaultdict[int, list[DeliveryEvent]] = defaultdict(list)
    for event in events:
        deliveries[event.delivery_id].append(event)
    own = deliveries.pop(0, None)
    return list(deliveries.values()) or ([own] if own else [])


def _furthest(delivery_events: list[DeliveryEvent]) -> DeliveryEvent:
    """Return the event that shows how far one delivery has got."""
    if len(delivery_events) == 1:
        return delivery_events[0]
    # A replay knows less than the step that it restates, so of equal endings the first counts.
    return max(
        delivery_events,
        key=lambda event: (
            _PROGRESS.get((event.receipt, event.status), 0),
            event.verdict is not None and event.status not in UNDER_WAY,
            -event.at if event.final else event.at,
        ),
    )


def _delivery(delivery_events: list[DeliveryEvent]) -> DeliveryTimeline:
    last = _furthest(delivery_events)
    attempts = [
        Attempt(utc_datetime_ms(s.at), s.provider, s.verdict, s.code, s.vendor_id, s.duration_ms)
        for s in delivery_events
        if s.verdict is not None
    ]
    status = _result(delivery_events, last).status
    reported = last.receipt and status is not Status.SENT
    return DeliveryTimeline(
        channel=last.channel,
        provider=last.provider,
        address=last.address,
        status=status,
        final=last.final,
        reason=last.reason,
        attempts=attempts,
        receipt=ReceiptView(utc_datetime_ms(last.at), last.code, last.carrier)
        if reported
        else None,
    )
