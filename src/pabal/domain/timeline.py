"""A message's fate, worked out from its steps.

The result depends only on the set of steps, never on their order, and a further step can only
move a delivery forward. So no replay can turn `sent` into `expired`.
"""

from collections import defaultdict
from collections.abc import Iterable
from datetime import UTC, datetime

from msgspec import Struct

from pabal.domain import ids
from pabal.domain.events import Accepted, Status, Step
from pabal.domain.messages import Channel, Content, Lane, RecipientKind
from pabal.domain.outcomes import Verdict

_UNDER_WAY = (Status.ACCEPTED, Status.SCHEDULED, Status.RETRYING)
_BAD = (Status.EXPIRED, Status.SUPPRESSED, Status.CANCELLED, Status.FAILED, Status.UNKNOWN)
_GOOD = (Status.SENT, Status.DELIVERED)
_PROGRESS = (*_UNDER_WAY, *_BAD, *_GOOD)
_WORST_TO_BEST = (*_BAD, *_UNDER_WAY, *_GOOD)


class Attempt(Struct, frozen=True):
    """One call to a vendor."""

    at: datetime
    outcome: Verdict
    code: str | None
    vendor_id: str | None
    duration_ms: int | None


class DeliveryTimeline(Struct, frozen=True):
    """The message's way to one address."""

    provider: str | None
    address: str | None
    status: Status
    final: bool
    reason: str | None
    attempts: list[Attempt]


class Timeline(Struct, frozen=True):
    """A message has the best status of its deliveries, and is final when they all are."""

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
    accepted_at: datetime
    expires_at: datetime
    content: Content | None
    deliveries: list[DeliveryTimeline]


def timeline(message: Accepted, steps: Iterable[Step]) -> Timeline:
    by_delivery: defaultdict[int, list[Step]] = defaultdict(list)
    for step in sorted(steps, key=lambda step: (step.at, step.delivery_id, step.status)):
        by_delivery[step.delivery_id].append(step)
    own_steps = by_delivery.pop(0, None)
    deliveries = [_delivery(steps) for steps in by_delivery.values()]

    # A replayed look-up may find other devices; the smallest count is the one sure to be reached.
    expected = min((step.siblings for steps in by_delivery.values() for step in steps), default=1)
    parts = deliveries or ([_delivery(own_steps)] if own_steps else [])
    fates = [(part.status, part.final, part.reason) for part in parts]
    if len(parts) < expected:
        fates.append((Status.ACCEPTED, False, None))
    status, _, reason = max(fates, key=lambda fate: _WORST_TO_BEST.index(fate[0]))

    return Timeline(
        id=message.id,
        status=status,
        final=all(final for _, final, _ in fates),
        reason=reason,
        caller=message.caller,
        app=message.app,
        channel=message.channel,
        lane=message.lane,
        to={message.kind: message.to},
        reference=message.reference,
        accepted_at=_moment(ids.accepted_at(message.id)),
        expires_at=_moment(message.expires_at),
        content=message.content,
        deliveries=deliveries,
    )


def _delivery(steps: list[Step]) -> DeliveryTimeline:
    furthest = max(reversed(steps), key=lambda step: _PROGRESS.index(step.status))
    attempts = [
        Attempt(_moment(step.at), step.verdict, step.code, step.vendor_id, step.duration_ms)
        for step in steps
        if step.verdict is not None
    ]
    status = furthest.status
    if status in _BAD and any(attempt.outcome is Verdict.UNKNOWN for attempt in attempts):
        status = Status.UNKNOWN  # The unanswered call may have got through.
    return DeliveryTimeline(
        furthest.provider, furthest.address, status, furthest.final, furthest.reason, attempts
    )


def _moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(round(seconds, 3), UTC)
