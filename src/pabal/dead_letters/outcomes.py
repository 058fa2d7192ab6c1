"""What became of the deliveries that a replay queued again. No I/O."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated

from msgspec import Meta, Struct

from pabal.dead_letters.rules import DeadLetter
from pabal.domain.events import AcceptedMessage, DeliveryEvent, Status
from pabal.history.timeline import UNDER_WAY, timeline

MOST_FOLLOWED = 1000


class ReplayOutcomes(Struct, frozen=True):
    """How the replayed deliveries stand now, for the first 1,000 of a job."""

    sent: Annotated[int, Meta(description="A vendor accepted it, and reported no failure.")] = 0
    not_sent: Annotated[int, Meta(description="Failed again, expired or was stopped.")] = 0
    unknown: Annotated[int, Meta(description="The vendor gave no answer.")] = 0
    held: int = 0
    pending: Annotated[int, Meta(description="Queued or retrying.")] = 0


def replay_outcomes(
    replayed: Iterable[DeadLetter],
    history: Mapping[str, tuple[AcceptedMessage, Sequence[DeliveryEvent]]],
) -> ReplayOutcomes:
    """Count the deliveries that replaced these dead letters, by how they stand in history."""
    counts: Counter[str] = Counter()
    for dead_letter in replayed:
        if found := history.get(dead_letter.message_id or ""):
            message, events = found
            own = [event for event in events if event.delivery_id == dead_letter.successor]
            counts[_outcome(message, own)] += 1
    return ReplayOutcomes(**counts)


def _outcome(message: AcceptedMessage, events: Sequence[DeliveryEvent]) -> str:
    for delivery in timeline(message, events).deliveries:
        if delivery.status in (Status.SENT, Status.DELIVERED):
            return "sent"
        if delivery.status not in UNDER_WAY:
            return "unknown" if delivery.status is Status.UNKNOWN else "not_sent"
        if delivery.reason == "held":
            return "held"
    return "pending"
