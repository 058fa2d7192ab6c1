"""Dead letters, and what a replay does with each."""

from collections.abc import Collection, Sequence
from typing import Literal, NamedTuple

from msgspec import Struct

from pabal.dead_letters.refusals import Refusal
from pabal.domain.events import AcceptedMessage, DeliveryEvent, Status
from pabal.domain.final_outcomes import FinalOutcome
from pabal.domain.messages import Channel, Delivery, Lane
from pabal.history.timeline import timeline

UNREADABLE = "unreadable"
DeadLetterState = Literal["waiting", "replayed", "expired", "got_through", "discarded"]
ReplayResult = Literal["replayed", "expired", "got_through", "discarded", "under_way", "no_topic"]
"""What a job did with a dead letter. `under_way` and `no_topic` leave it waiting."""
Action = Literal["replay", "discard"]
JobState = Literal["running", "done", "cancelled"]
Position = tuple[float, int]
"""A place in the list of dead letters, which is sorted by `died_at` and `id`."""

_THROUGH = (Status.SENT, Status.DELIVERED)
_SENT_MARKERS = (FinalOutcome.SENT.marker, FinalOutcome.HANDED_OVER.marker)


class DeadLetter(Struct, frozen=True):
    """A delivery that was given up, a request that was refused, or an unreadable record."""

    id: int
    """The same for every copy of one delivery, or of one unreadable record."""
    died_at: float
    reason: str
    cause: str
    """The reason, then any provider and its code."""
    topic: str | None
    """Where the record was, unless that is none of ours."""
    partition: int | None
    offset: int | None
    lane: Lane | None
    state: DeadLetterState = "waiting"
    # The rest are known only of a delivery, except that a request has a caller.
    message_id: str | None = None
    channel: Channel | None = None
    provider: str | None = None
    caller: str | None = None
    expires_at: float | None = None
    successor: int | None = None
    """The id of the delivery that a replay makes."""

    def is_expired(self, now: float) -> bool:
        return self.expires_at is not None and now >= self.expires_at


class OriginalRecord(Struct, frozen=True, array_like=True):
    """A record as it was before it was dead-lettered."""

    value: bytes | None
    key: bytes | None
    headers: list[tuple[str, bytes | None]]
    refusal: Refusal | None = None
    """Only of a request from a caller's topic. An error can quote it, so both are erased as one."""


class Selection(Struct, frozen=True, omit_defaults=True):
    """A filter that selects the dead letters which meet every condition given."""

    cause: str | None = None
    """A whole cause, or its reason alone."""
    lane: Lane | None = None
    channel: Channel | None = None
    provider: str | None = None
    caller: str | None = None
    topic: str | None = None
    message: str | None = None
    since: float | None = None
    until: float | None = None


class DeadLetterJob(Struct, frozen=True):
    """A job that replays or discards dead letters from before its start, oldest first."""

    id: str
    action: Action
    selection: Selection
    dry_run: bool
    rate: float
    started_by: str
    started_at: float
    total: int
    state: JobState = "running"
    ended_at: float | None = None
    after: Position | None = None
    fates: dict[ReplayResult, int] = {}


class MessageHistory(NamedTuple):
    """What history holds of a message."""

    message: AcceptedMessage
    steps: Sequence[DeliveryEvent]


def result_by_marker(
    delivery: Delivery, dedup_marker: int, related: Collection[DeadLetter]
) -> ReplayResult | None:
    """Decide on a replay from the delivery's dedup marker. None means that history must tell.

    A dead letter is written before the marker, so after a crash its delivery may have been sent
    after all. `related` are all the dead letters of its message.
    """
    if dedup_marker in _SENT_MARKERS:
        return "got_through"
    message = delivery.message
    has_one_channel = not message.fallback and all(k.channel == message.channel for k in related)
    return (
        "replayed"
        if has_one_channel and dedup_marker == FinalOutcome.DEAD_LETTERED.marker
        else None
    )


def result_by_history(
    delivery: Delivery, related: Collection[DeadLetter], history: MessageHistory | None
) -> ReplayResult:
    """Decide on a replay: only once history shows that this and every other channel failed."""
    if history is None:
        return "under_way"
    channel = delivery.message.channel
    own = timeline(history.message, [s for s in history.steps if s.delivery_id == delivery.id])
    # Replays to the person's other devices do not stand in for this one.
    same_channel_replays = {letter.successor for letter in related if letter.channel == channel}
    whole = timeline(
        history.message, [s for s in history.steps if s.delivery_id not in same_channel_replays]
    )
    competing = own.deliveries + [each for each in whole.deliveries if each.channel != channel]
    if any(each.final and each.status in _THROUGH for each in competing):
        return "got_through"
    in_history = same_channel_replays | {step.delivery_id for step in history.steps}
    is_behind = any(k.state == "replayed" and k.successor not in in_history for k in related)
    has_ended = own.deliveries and whole.final and all(each.final for each in competing)
    return "replayed" if has_ended and not is_behind else "under_way"
