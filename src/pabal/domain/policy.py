"""The decisions that a send policy can make."""

from dataclasses import dataclass

from pabal.domain import ids
from pabal.domain.messages import Message


@dataclass(frozen=True, slots=True)
class Wait:
    """A decision to look at a delivery again later."""

    until: float
    reason: str | None = None
    """If there is one, the delivery shows as `scheduled`."""
    hold: str | None = None
    """The wait also ends with this hold."""


def short_wait(message: Message, now: float) -> Wait:
    """Return a short wait for a message that cannot go now. Older messages wait longer."""
    pause = min(max((now - ids.accepted_at(message.id)) / 4, 0.5), 15)
    return Wait(min(now + pause, message.deadline))
