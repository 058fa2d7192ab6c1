"""Dead letters, and what a replay does with each."""

from collections.abc import Collection, Sequence
from typing import Literal, NamedTuple

from msgspec import Struct

from pabal.domain.events import AcceptedMessage, DeliveryEvent, Status
from pabal.domain.final_outcomes import FinalOutcome
from pabal.domain.messages import Channel, Delivery, Lane
from pabal.history.timeline import timeline

UNREADABLE = "unreadable"
DeadLetterState = Literal["waiting", "replayed", "expired", "got_through", "discarded"]
ReplayResult = Literal["replayed", "expired", "got_through", "discarded", "under_way", "no_topic"]
"""What a job makes of a letter. The last two leave it waiting."""
Action = Literal["replay", "discard"]
JobState = Literal["running", "done", "cancelled"]
Position = tuple[float, int]
"""Letters are in order of `died_at` and `id`."""

_THROUGH = (Status.SENT, Status.DELIVERED)
_MARKS_OF_SENDING = (FinalOutcome.SENT.mark, FinalOutcome.HANDED_OVER.mark)


class DeadLetter(Struct, frozen=True):
    id: int
    """The same for every letter of one delivery, or of one unreadable record."""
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
    # The rest are known only of a delivery.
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
    """A record as it was before it died."""

    value: bytes | None
    key: bytes | None
    headers: list[tuple[str, bytes | None]]


class Selection(Struct, frozen=True, omit_defaults=True):
    """The letters that meet every condition given."""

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
    """A replay or a discarding, of letters that died before it started. Oldest go first."""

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
    delivery: Delivery, mark: int, kin: Collection[DeadLetter]
) -> ReplayResult | None:
    """None if only history can tell. `kin` are all the letters of its message.

    A letter is written before the mark, so after a crash its delivery may have been sent after all.
    """
    if mark in _MARKS_OF_SENDING:
        return "got_through"
    message = delivery.message
    has_one_channel = not message.fallback and all(k.channel == message.channel for k in kin)
    return "replayed" if has_one_channel and mark == FinalOutcome.DEAD_LETTERED.mark else None


def result_by_history(
    delivery: Delivery, kin: Collection[DeadLetter], story: MessageHistory | None
) -> ReplayResult:
    """It is replayed only once history shows that it and every other channel have failed."""
    if story is None:
        return "under_way"
    channel = delivery.message.channel
    own = timeline(story.message, [s for s in story.steps if s.delivery_id == delivery.id])
    # Replays to the person's other devices do not stand in for this one.
    alongside = {letter.successor for letter in kin if letter.channel == channel}
    whole = timeline(story.message, [s for s in story.steps if s.delivery_id not in alongside])
    rivals = own.deliveries + [each for each in whole.deliveries if each.channel != channel]
    if any(each.final and each.status in _THROUGH for each in rivals):
        return "got_through"
    heard_of = alongside | {step.delivery_id for step in story.steps}
    is_behind = any(k.state == "replayed" and k.successor not in heard_of for k in kin)
    has_ended = own.deliveries and whole.final and all(each.final for each in rivals)
    return "replayed" if has_ended and not is_behind else "under_way"
