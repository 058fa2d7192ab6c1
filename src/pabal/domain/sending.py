"""The rules of sending: whether to call the vendor now, later or never."""

from dataclasses import dataclass

from msgspec.structs import replace

from pabal.domain import ids
from pabal.domain.consent import Answer, Standing
from pabal.domain.endings import Ending
from pabal.domain.messages import Delivery, Message
from pabal.domain.quiet_hours import next_window
from pabal.domain.stops import Stops


@dataclass(frozen=True, slots=True)
class Wait:
    until: float
    reason: str | None = None
    """If there is one, the delivery shows as `scheduled`."""
    hold: str | None = None
    """The wait also ends with this hold."""


def decide(
    message: Message, now: float, stops: Stops, standing: Standing | None = None
) -> Ending | Wait | None:
    """Drop it, wait, or with None send it. Asked just before every call, for whatever reason.

    An advertisement waits for as long as its recipient's `standing` is not known.
    """
    if message.id in stops.cancelled:
        return Ending.CANCELLED
    hold = stops.catching(message) if stops.holds else None
    if hold and hold.state == "discarded":
        return Ending.DISCARDED
    deadline = message.deadline
    if now >= deadline:
        return Ending.TTL_ELAPSED
    if hold:
        return Wait(deadline, "held", hold.id)
    return _decide_ad(message, now, standing) if message.lane == "ad" else None


def _decide_ad(message: Message, now: float, standing: Standing | None) -> Ending | Wait | None:
    if standing is None:
        return next_look(message, now)
    if standing.answer is None:
        return Ending.NO_CONSENT
    if standing.answer is Answer.REFUSED:
        return Ending.CONSENT_REFUSED
    window = next_window(message.channel, standing, now)
    if window and now < window.opens:
        lives = window.opens < message.expires_at
        return Wait(window.opens, Ending.QUIET_HOURS.reason) if lives else Ending.QUIET_HOURS
    if standing.under_cap is None:
        return Wait(now)
    return None if standing.under_cap else Ending.DAILY_CAP


def next_look(message: Message, now: float) -> Wait:
    """When to look again at a message that no vendor can take now. Older ones come less often."""
    pause = min(max((now - ids.accepted_at(message.id)) / 4, 0.5), 15)
    return Wait(min(now + pause, message.deadline))


def after_wait(delivery: Delivery, wait: Wait) -> Delivery:
    """The copy to put by. A night does not use up a channel's time, which starts over."""
    message = delivery.message
    if wait.reason == Ending.QUIET_HOURS.reason:
        message = message.starting(wait.until)
    return replace(delivery, message=message, not_before=wait.until)
