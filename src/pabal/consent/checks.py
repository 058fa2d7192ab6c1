"""The send policy's checks for advertisements: consent, quiet hours and the daily cap."""

from msgspec import Struct

from pabal.consent.quiet_hours import next_window
from pabal.consent.rules import AdEligibility, ConsentLevel
from pabal.domain.final_outcomes import FinalOutcome
from pabal.domain.policy import (
    Decision,
    DeliveryFacts,
    Wait,
    short_wait,
)


class AdFacts(Struct, frozen=True, gc=False):
    """What `AdSource` last read about an advertisement's recipient."""

    eligibility: AdEligibility | None
    """None if consent could not be read."""
    read_at: float


def eligibility_in(facts: DeliveryFacts) -> AdEligibility | None:
    """Return the recipient's eligibility, or None if it has not been, or could not be, read."""
    ad_facts = facts.get(AdFacts)
    return ad_facts.eligibility if ad_facts else None


def check_consent(facts: DeliveryFacts, now: float) -> Decision | None:
    """Drop an advertisement that lacks consent. It waits while consent cannot be read."""
    eligibility = eligibility_in(facts)
    if eligibility is None:
        return short_wait(facts.message, now)
    if eligibility.answer is None:
        return FinalOutcome.NO_CONSENT
    return FinalOutcome.CONSENT_REFUSED if eligibility.answer is ConsentLevel.REFUSED else None


def check_quiet_hours(facts: DeliveryFacts, now: float) -> Decision | None:
    """Make an advertisement wait for the morning, or drop it if it expires before then."""
    message, eligibility = facts.message, eligibility_in(facts)
    window = eligibility and next_window(message.channel, eligibility, now)
    if not window or now >= window.opens:
        return None
    if window.opens < message.expires_at:
        return Wait(window.opens, FinalOutcome.QUIET_HOURS.reason)
    return FinalOutcome.QUIET_HOURS


def check_daily_cap(facts: DeliveryFacts, now: float) -> Decision | None:
    """Drop an advertisement over the daily cap. One that has not been counted starts over."""
    eligibility = eligibility_in(facts)
    if eligibility is None or eligibility.under_cap:
        return None
    return Wait(now) if eligibility.under_cap is None else FinalOutcome.DAILY_CAP


AD_CHECKS = (check_consent, check_quiet_hours, check_daily_cap)
