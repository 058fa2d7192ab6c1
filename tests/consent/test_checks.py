"""The rules of advertisements, on a fake clock."""

from datetime import UTC, datetime, time
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pabal.consent import unsubscribe_token
from pabal.consent.checks import AD_CHECKS, AdFacts
from pabal.consent.quiet_hours import next_window
from pabal.consent.rules import AdEligibility, ConsentLevel
from pabal.delivery.attempts import after_wait
from pabal.domain.final_outcomes import FinalOutcome
from pabal.domain.messages import Content, FallbackChannel, Message
from pabal.domain.policy import (
    DeliveryFacts,
    Wait,
    check_expired,
    decide,
)

HOUR, DAY = 3600, 86_400
SEOUL = AdEligibility(ConsentLevel.BY_DAY, "Asia/Seoul")
CHANGES_OF_CLOCK = [
    ("America/New_York", "2027-03-14T07:00"),
    ("America/New_York", "2027-11-07T06:00"),
    ("Europe/Berlin", "2027-03-28T01:00"),
    ("Australia/Lord_Howe", "2027-04-03T15:00"),  # By half an hour.
    ("America/Santiago", "2024-09-08T04:00"),  # Midnight is skipped.
    ("America/Havana", "2024-11-03T05:00"),  # Midnight comes twice.
    ("Pacific/Apia", "2011-12-30T10:00"),  # A whole day is skipped.
    ("Asia/Kathmandu", "2027-01-01T00:00"),
    ("Asia/Seoul", "2027-01-01T00:00"),
]


def decide_ad(message, now, standing):
    facts = DeliveryFacts(message, message.delivery_to("route", "to"))
    facts.put(AdFacts(standing, now))
    return decide((check_expired, *AD_CHECKS), facts, now)


def ad(channel="push", expires_at=1e10, **fields):
    return Message(1, "0" * 32, "shop", channel, "ad", "user", "u", Content(), expires_at, **fields)


def at(text, zone="Asia/Seoul"):
    return datetime.fromisoformat(text).replace(tzinfo=ZoneInfo(zone)).timestamp()


def clock(moment, zone):
    return datetime.fromtimestamp(moment, ZoneInfo(zone)).time()


def is_quiet(moment, zone):
    return not 8 <= clock(moment, zone).hour < 21


@st.composite
def moments(draw):
    """Within two days of a change of clocks, and often just beside a quarter of an hour."""
    zone, change = draw(st.sampled_from(CHANGES_OF_CLOCK))
    quarters = draw(st.integers(-192, 192))
    beside = draw(st.sampled_from([-0.001, 0, -60, -60.001, -600, -600.001]) | st.integers(0, 900))
    return zone, datetime.fromisoformat(change).replace(
        tzinfo=UTC
    ).timestamp() + quarters * 900 + beside


@given(moments(), st.sampled_from(["push", "sms"]), st.integers(1, 2 * DAY))
def test_no_ad_leaves_or_can_arrive_in_quiet_hours_and_none_waits_for_nothing(moment, channel, ttl):
    zone, now = moment
    message, standing = ad(channel, now + ttl), AdEligibility(ConsentLevel.BY_DAY, zone)
    decision = decide_ad(message, now, standing)
    while isinstance(decision, Wait):
        assert decision.reason == "quiet_hours"
        assert now < decision.until < min(now + 13 * HOUR, message.expires_at)
        assert is_quiet(now, zone) or is_quiet(now + 600, zone)
        assert clock(decision.until, zone) == time(8)
        now = decision.until
        decision = decide_ad(message, now, standing)
    if decision is None:
        arrives_by = next_window(channel, standing, now).arrives_by
        assert now < arrives_by < now + 13 * HOUR
        assert not any(
            is_quiet(t, zone) for t in (*range(int(now), int(arrives_by), 900), arrives_by)
        )
    else:
        assert decision is FinalOutcome.QUIET_HOURS
        life = range(int(now), int(message.expires_at), 900)
        assert all(is_quiet(t, zone) or is_quiet(t + 601, zone) for t in life)


@pytest.mark.parametrize(
    ("channel", "now", "morning"),
    [
        ("push", "2027-01-01 20:58:59", None),
        ("push", "2027-01-01 20:59:00", "2027-01-02 08:00"),
        ("sms", "2027-01-01 20:49:59", None),
        ("sms", "2027-01-01 20:50:00", "2027-01-02 08:00"),
        ("sms", "2027-01-01 23:59:59", "2027-01-02 08:00"),
        ("sms", "2027-01-02 00:00:00", "2027-01-02 08:00"),
        ("push", "2027-01-02 07:59:59", "2027-01-02 08:00"),
        ("push", "2027-01-02 08:00:00", None),
        ("email", "2027-01-02 03:00:00", None),
    ],
)
def test_the_edges_of_quiet_hours(channel, now, morning):
    expected = morning and Wait(at(morning), "quiet_hours")
    assert decide_ad(ad(channel), at(now), SEOUL) == expected


@pytest.mark.parametrize(("evening", "hours"), [("2027-03-13", 10), ("2027-11-06", 12)])
def test_a_night_in_which_the_clocks_change_is_shorter_or_longer(evening, hours):
    zone = "America/New_York"
    now = at(f"{evening} 21:00", zone)
    assert (
        decide_ad(ad(), now, AdEligibility(ConsentLevel.BY_DAY, zone)).until == now + hours * HOUR
    )


def test_an_ad_that_would_not_live_until_morning_ends_at_once():
    now, morning = at("2027-01-01 22:00"), at("2027-01-02 08:00")
    assert decide_ad(ad(expires_at=morning), now, SEOUL) is FinalOutcome.QUIET_HOURS
    assert decide_ad(ad(expires_at=morning + 1), now, SEOUL).until == morning


def test_a_night_does_not_push_an_ad_on_to_its_fallback():
    now, morning = at("2027-01-01 22:00"), at("2027-01-02 08:00")
    message = ad(
        expires_at=morning + 2 * HOUR, fallback=(FallbackChannel("sms", Content()),)
    ).starting(now)
    wait = decide_ad(message, now, SEOUL)
    parked = after_wait(message.delivery_to("android", "token"), wait)
    assert (parked.not_before, parked.message.leg_ends_at) == (morning, morning + HOUR)
    assert decide_ad(parked.message, morning, SEOUL) is None


@pytest.mark.parametrize(
    ("standing", "expected"),
    [
        (AdEligibility(None, "UTC"), FinalOutcome.NO_CONSENT),
        (AdEligibility(ConsentLevel.REFUSED, "UTC"), FinalOutcome.CONSENT_REFUSED),
        (AdEligibility(ConsentLevel.ANY_TIME, "UTC", under_cap=False), FinalOutcome.DAILY_CAP),
        (AdEligibility(ConsentLevel.ANY_TIME, "UTC", under_cap=None), Wait(0)),
        (AdEligibility(ConsentLevel.ANY_TIME, "UTC"), None),
        (None, Wait(0.5)),
    ],
)
def test_only_a_known_consent_within_the_cap_lets_an_ad_go(standing, expected):
    assert decide_ad(ad(), 0, standing) == expected


def test_a_replay_restates_a_suppression_without_guessing_its_cause():
    assert FinalOutcome.of_marker(FinalOutcome.DAILY_CAP.marker) is FinalOutcome.SUPPRESSED


READERS = st.builds(
    unsubscribe_token.EmailReader, st.just("shop"), st.none() | st.text(), st.emails()
)


@given(st.integers(-(2**63), 2**63 - 1), st.none() | READERS, st.integers(0, 47))
def test_an_unsubscribe_token_works_only_whole_and_with_its_key(subject, reader, place):
    key, other_key = bytes(range(32)), bytes(32)
    token = unsubscribe_token.token_for(unsubscribe_token.UnsubscribeLink(subject, reader), key)
    altered = f"{token[:place]}{int(token[place], 16) ^ 1:x}{token[place + 1 :]}"
    link = unsubscribe_token.link_in(token, key)
    assert link.subject == subject
    assert link.reader == reader or len(str(reader).encode()) > 300
    assert unsubscribe_token.link_in(token, other_key) is None
    for bad in (altered, token[:place], "광고"):
        assert unsubscribe_token.link_in(bad, key) is None


def test_an_unsubscribe_token_fits_on_a_header_line_however_long_the_names():
    for length in range(256):
        reader = unsubscribe_token.EmailReader("shop", "가" * length, "kim@example.com")
        assert (
            len(
                unsubscribe_token.token_for(unsubscribe_token.UnsubscribeLink(1, reader), bytes(32))
            )
            < 800
        )
