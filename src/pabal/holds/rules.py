"""What people have stopped: single messages by cancelling, and kinds of message by a hold."""

from collections.abc import Iterable
from typing import Annotated, Literal, NamedTuple

from msgspec import Meta, Struct

from pabal.domain import ids
from pabal.domain.events import AcceptedMessage
from pabal.domain.final_outcomes import FinalOutcome
from pabal.domain.messages import Lane, Message
from pabal.domain.policy import (
    Decision,
    MessageFacts,
    Wait,
)

HoldState = Literal["holding", "released", "discarded"]


class Selector(Struct, frozen=True, omit_defaults=True):
    """The messages that meet every condition given."""

    template: str | None = None
    caller: str | None = None
    campaign: str | None = None
    lane: Lane | None = None

    def matches(self, message: Message | AcceptedMessage) -> bool:
        return (
            self.campaign in (None, message.campaign)
            and self.template in (None, message.template)
            and self.caller in (None, message.caller)
            and self.lane in (None, message.lane)
        )


class UnsentCampaign(Struct, frozen=True):
    """A running or scheduled campaign that a hold covers."""

    id: str
    name: str | None
    unqueued: Annotated[int, Meta(description="Recipients who have no message yet.")]


class HoldImpact(Struct, frozen=True):
    """What ending a hold affects. Discarding cancels `held`, `scheduled` and `campaigns`."""

    held: Annotated[int, Meta(description="Matching messages that are due, and not yet sent.")]
    also_held: Annotated[int, Meta(description="Those of `held` that another hold stops too.")]
    scheduled: Annotated[int, Meta(description="Matching messages with a later `send_at`.")]
    campaigns: list[UnsentCampaign]
    complete: Annotated[bool, Meta(description="If false, the counts are lower bounds.")] = True


class Cancellation(NamedTuple):
    """A request to cancel one message."""

    at: float
    by: str | None


class Hold(Struct, frozen=True):
    id: str
    selector: Selector
    note: str | None
    placed_by: str
    placed_at: float
    state: HoldState = "holding"
    ended_by: str | None = None
    ended_at: float | None = None
    impact: HoldImpact | None = None
    """As it was counted when the hold ended."""


class HoldsAndCancellations:
    """The holds and cancellations in force.

    A discarded hold stays in force for the messages that were accepted before it ended.
    """

    def __init__(self) -> None:
        self.cancelled: dict[str, float] = {}
        """Each message's id, and when it can be forgotten."""
        self.holds: list[Hold] = []

    def set_holds(self, holds: Iterable[Hold]) -> None:
        # Latest end first, so that a fresh message is past them all at the first that has ended.
        self.holds = sorted(holds, key=lambda hold: -(hold.ended_at or float("inf")))

    def matching_hold(self, message: Message | AcceptedMessage) -> Hold | None:
        """Return the hold that applies to a message, if any. A discarded one wins."""
        found, accepted_at = None, ids.accepted_at(message.id)
        for hold in self.holds:
            if hold.ended_at and hold.ended_at < accepted_at:
                break
            if hold.selector.matches(message):
                found = hold
        return found

    def forget_expired_cancellations(self, now: float) -> None:
        self.cancelled = {key: until for key, until in self.cancelled.items() if until > now}

    def check(self, facts: MessageFacts, now: float) -> Decision | None:
        """Drop a cancelled or discarded message, and make a held one wait until it expires."""
        message = facts.message
        if message.id in self.cancelled:
            return FinalOutcome.CANCELLED
        if not self.holds or not (hold := self.matching_hold(message)):
            return None
        if hold.state == "discarded":
            return FinalOutcome.DISCARDED
        return Wait(message.deadline, "held", hold.id) if now < message.deadline else None
