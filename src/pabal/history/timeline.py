"""A message's fate, worked out from its steps.

The result depends only on the set of steps, never on their order, and a further step can only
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

_TIME_TO_SPREAD = 2.0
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
"""By whether a receipt says so, and by status. Those still under way rank alike, below all."""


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
    """The message's way to one address."""

    channel: Channel
    provider: str | None
    address: str | None
    status: Status
    final: bool
    reason: str | None
    attempts: list[Attempt]
    receipt: ReceiptView | None


class Timeline(Struct, frozen=True):
    """A message has the best status of its deliveries, and is final when no more can happen."""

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
    campaign: str | None
    accepted_at: datetime
    send_at: datetime | None
    expires_at: datetime
    content: Content | None
    deliveries: list[DeliveryTimeline]
    skipped_fallbacks: tuple[SkippedFallback, ...]


class _Fate(NamedTuple):
    status: Status
    final: bool
    reason: str | None


def timeline(message: AcceptedMessage, steps: Iterable[DeliveryEvent]) -> Timeline:
    best, stories = _fold(message, steps)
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
        campaign=message.campaign,
        send_at=utc_datetime_ms(message.send_at) if message.send_at else None,
        accepted_at=utc_datetime_ms(ids.accepted_at(message.id)),
        expires_at=utc_datetime_ms(message.expires_at),
        content=message.content,
        deliveries=[_delivery(story) for story in stories if story[0].delivery_id],
        skipped_fallbacks=message.skipped_fallbacks,
    )


def status_of(message: AcceptedMessage, steps: Sequence[DeliveryEvent]) -> Status:
    """The status of its `timeline`, with short cuts for what most messages are."""
    if not steps:
        return Status.SCHEDULED if message.send_at else Status.ACCEPTED
    sent = Status.SENT
    for step in steps:
        if step.status is not sent or step.channel != message.channel:
            return _fold(message, steps)[0].status
    return sent


def conclusions(steps: Sequence[DeliveryEvent]) -> Sequence[DeliveryEvent]:
    """For each delivery of one message, the step that ended its sending, and its receipt."""
    if len(steps) == 1:
        return () if steps[0].status in UNDER_WAY else steps
    if len({step.delivery_id for step in steps} - {0}) == len(steps):  # One step a delivery.
        return [step for step in steps if step.status not in UNDER_WAY]
    ends: defaultdict[tuple[str, int, bool], list[DeliveryEvent]] = defaultdict(list)
    delivered_on = {step.channel for step in steps if step.delivery_id}
    for step in sorted(steps, key=_IN_ORDER):
        if step.status not in UNDER_WAY and (step.delivery_id or step.channel not in delivered_on):
            ends[step.channel, step.delivery_id, step.receipt].append(step)
    return list(map(_furthest, ends.values()))


def cancellations(
    message: AcceptedMessage, steps: Iterable[DeliveryEvent], now: float
) -> list[DeliveryEvent]:
    """Closes what is scheduled for later, which no sender would otherwise look at until then."""
    waiting = list(map(_furthest, _by_delivery(steps)))
    if not waiting and message.send_at and message.send_at > now + _TIME_TO_SPREAD:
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
    ending = FinalOutcome.CANCELLED
    return [
        replace(
            step,
            at=now,
            status=ending.status,
            final=True,
            reason=ending.reason,
            lane=message.lane,
            caller=message.caller,
            campaign=message.campaign,
        )
        for step in waiting
        if step.status is Status.SCHEDULED
    ]


def _fold(
    message: AcceptedMessage, steps: Iterable[DeliveryEvent]
) -> tuple[_Fate, list[list[DeliveryEvent]]]:
    """The message's fate, and the story of each delivery."""
    in_order = sorted(steps, key=_IN_ORDER)
    every_story: list[list[DeliveryEvent]] = []
    fates: list[_Fate] = []
    is_due = True
    for channel in (message.channel, *message.fallback):
        on_channel = [step for step in in_order if step.channel == channel]
        stories = _by_delivery(on_channel)
        if not (is_due or stories):
            continue
        every_story += stories
        lasts = list(map(_furthest, stories))
        fates += map(_fate, stories, lasts)
        if any(_is_last_word(step, message) for step in on_channel):
            is_due = False
            continue
        # A replayed look-up may find other devices; the smallest count is sure to be reached.
        expected = min([step.siblings for story in stories for step in story], default=1)
        if len(stories) < expected:
            is_scheduled = message.send_at and not fates
            fates.append(_Fate(Status.SCHEDULED if is_scheduled else Status.ACCEPTED, False, None))
        is_due = len(stories) >= expected and all(
            allows_fallback(last, message.expires_at) for last in lasts
        )
    best = max(reversed(fates), key=lambda fate: _WORST_TO_BEST.index(fate.status))
    return _Fate(best.status, all(fate.final for fate in fates), best.reason), every_story


def _is_last_word(step: DeliveryEvent, message: AcceptedMessage) -> bool:
    """The message itself has ended, so a delivery or a fallback that is missing will never come."""
    is_over = step.at >= message.expires_at or step.status is Status.CANCELLED
    return is_over and not step.delivery_id


def _fate(story: list[DeliveryEvent], last: DeliveryEvent) -> _Fate:
    is_bad = last.status in _BAD and not last.receipt
    if is_bad and any(step.verdict is Verdict.UNKNOWN for step in story):
        return _Fate(Status.UNKNOWN, last.final, last.reason)  # That call may have got through.
    return _Fate(last.status, last.final, last.reason)


def _by_delivery(steps: Iterable[DeliveryEvent]) -> list[list[DeliveryEvent]]:
    """The steps of the message itself count only if it had no delivery."""
    stories: defaultdict[int, list[DeliveryEvent]] = defaultdict(list)
    for step in steps:
        stories[step.delivery_id].append(step)
    own = stories.pop(0, None)
    return list(stories.values()) or ([own] if own else [])


def _furthest(story: list[DeliveryEvent]) -> DeliveryEvent:
    if len(story) == 1:
        return story[0]
    # A replay knows less than the step that it restates, so of equal endings the first counts.
    return max(
        story,
        key=lambda step: (
            _PROGRESS.get((step.receipt, step.status), 0),
            step.verdict is not None and step.status not in UNDER_WAY,
            -step.at if step.final else step.at,
        ),
    )


def _delivery(story: list[DeliveryEvent]) -> DeliveryTimeline:
    last = _furthest(story)
    attempts = [
        Attempt(utc_datetime_ms(s.at), s.provider, s.verdict, s.code, s.vendor_id, s.duration_ms)
        for s in story
        if s.verdict is not None
    ]
    status = _fate(story, last).status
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
