"""The send policy: an ordered list of pure checks that decide whether a delivery may go now.

A check reads the facts and the time. It returns an `FinalOutcome` to drop the delivery, a `Wait` to
put it off, or None to let the next check decide. The first answer wins. A feature that can stop
a send adds a check to these lists, and a `FactSource` if its check needs something looked up.
"""

from collections.abc import Callable, Iterable
from enum import Enum, auto
from math import inf
from typing import TypeVar

from msgspec import Struct

from pabal.channels.registry import CHANNELS
from pabal.consent.quiet_hours import next_window
from pabal.consent.rules import AdEligibility, ConsentLevel
from pabal.domain.final_outcomes import FinalOutcome
from pabal.domain.messages import Delivery, Lane, Message
from pabal.domain.policy import Wait, short_wait
from pabal.holds.rules import HoldsAndCancellations

Decision = FinalOutcome | Wait


class AddressState(Enum):
    """Whether a delivery's address still belongs to the user whom its message names."""

    CURRENT = auto()
    CHANGED = auto()
    """The user has another phone number or email address, which the delivery now carries."""
    REMOVED = auto()
    UNKNOWN = auto()
    """The database could not be read."""


class MessageFacts(Struct, gc=False):
    """What the checks know of a message, even before it has been resolved to addresses."""

    message: Message
    stops: HoldsAndCancellations


class DeliveryFacts(MessageFacts, gc=False):
    """What the checks know of one delivery. Fact sources fill it in before they run."""

    delivery: Delivery
    address_state: AddressState = AddressState.CURRENT
    address_read_at: float = 0.0
    standing: AdEligibility | None = None
    """For an advertisement. None while consent cannot be read."""
    standing_read_at: float = -inf


Facts = TypeVar("Facts", bound=MessageFacts)
Check = Callable[[Facts, float], Decision | None]


def decide(checks: Iterable[Check[Facts]], facts: Facts, now: float) -> Decision | None:
    """Return the first check's objection, or None if the delivery may be sent now."""
    for check in checks:
        if decision := check(facts, now):
            return decision
    return None


def check_cancelled(facts: MessageFacts, now: float) -> Decision | None:
    return FinalOutcome.CANCELLED if facts.message.id in facts.stops.cancelled else None


def check_held(facts: MessageFacts, now: float) -> Decision | None:
    """Drop a message whose hold was discarded, and make a held one wait until it expires."""
    if not facts.stops.holds or not (hold := facts.stops.catching(facts.message)):
        return None
    if hold.state == "discarded":
        return FinalOutcome.DISCARDED
    deadline = facts.message.deadline
    return Wait(deadline, "held", hold.id) if now < deadline else None


def check_expired(facts: MessageFacts, now: float) -> Decision | None:
    return FinalOutcome.TTL_ELAPSED if now >= facts.message.deadline else None


def check_address(facts: DeliveryFacts, now: float) -> Decision | None:
    """Stop a delivery whose address is no longer its user's."""
    state = facts.address_state
    if state is AddressState.CURRENT:
        return None
    if state is AddressState.REMOVED:
        return (
            FinalOutcome.DEVICE_REMOVED
            if CHANNELS[facts.message.channel].to_devices
            else FinalOutcome.NO_ADDRESS
        )
    if state is AddressState.CHANGED:
        return Wait(now)  # It starts over, since consent and routing depend on the address.
    return short_wait(facts.message, now)


def check_consent(facts: DeliveryFacts, now: float) -> Decision | None:
    """Drop an advertisement that lacks consent. It waits while consent cannot be read."""
    if facts.standing is None:
        return short_wait(facts.message, now)
    if facts.standing.answer is None:
        return FinalOutcome.NO_CONSENT
    return FinalOutcome.CONSENT_REFUSED if facts.standing.answer is ConsentLevel.REFUSED else None


def check_quiet_hours(facts: DeliveryFacts, now: float) -> Decision | None:
    """Make an advertisement wait for the morning, or drop it if it expires before then."""
    message = facts.message
    window = facts.standing and next_window(message.channel, facts.standing, now)
    if not window or now >= window.opens:
        return None
    if window.opens < message.expires_at:
        return Wait(window.opens, FinalOutcome.QUIET_HOURS.reason)
    return FinalOutcome.QUIET_HOURS


def check_daily_cap(facts: DeliveryFacts, now: float) -> Decision | None:
    """Drop an advertisement over the daily cap. One that has not been counted starts over."""
    if facts.standing is None or facts.standing.under_cap:
        return None
    return Wait(now) if facts.standing.under_cap is None else FinalOutcome.DAILY_CAP


MESSAGE_CHECKS: tuple[Check[MessageFacts], ...] = (check_cancelled, check_held, check_expired)
"""The checks that need no look-up."""
DELIVERY_CHECKS: tuple[Check[DeliveryFacts], ...] = (*MESSAGE_CHECKS, check_address)
AD_CHECKS: tuple[Check[DeliveryFacts], ...] = (
    *DELIVERY_CHECKS,
    check_consent,
    check_quiet_hours,
    check_daily_cap,
)


def checks_for(lane: Lane) -> tuple[Check[DeliveryFacts], ...]:
    return AD_CHECKS if lane == "ad" else DELIVERY_CHECKS
