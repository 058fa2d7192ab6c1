import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from pabal.delivery.retry.rules import FailoverOptions, RetryPolicy
from pabal.domain.final_outcomes import FinalOutcome
from pabal.domain.messages import Content, FallbackChannel, Message
from pabal.domain.outcomes import Outcome, Verdict
from pabal.domain.policy import MessageFacts, Wait, check_expired


def message(lane="realtime", expires_at=10_000.0):
    return Message(1, "0" * 32, "orders", "push", lane, "fcm", "token", Content(), expires_at)


def policy(jitter=0.0, attempts=20):
    return RetryPolicy(attempts, first_delay=1, max_delay=60, random=lambda: jitter)


def test_nothing_is_sent_from_the_moment_of_expiry():
    assert check_expired(MessageFacts(message(expires_at=100)), 99.999) is None
    assert check_expired(MessageFacts(message(expires_at=100)), 100) is FinalOutcome.TTL_ELAPSED


@pytest.mark.parametrize(
    ("verdict", "fate"),
    [
        (Verdict.SENT, FinalOutcome.SENT),
        (Verdict.PERMANENT, FinalOutcome.REJECTED),
        (Verdict.DEAD, FinalOutcome.DEAD_ADDRESS),
        (Verdict.ACCOUNT, FinalOutcome.ACCOUNT_REFUSED),
        (Verdict.RETRY, Wait(1)),
        (Verdict.THROTTLE, Wait(1)),
        (Verdict.UNKNOWN, Wait(1)),
    ],
)
def test_what_follows_each_answer(verdict, fate):
    assert policy().after(Outcome(verdict), message(), 1, now=0) == fate


def test_an_unanswered_advertisement_is_not_sent_again():
    assert policy().after(Outcome(Verdict.UNKNOWN), message("ad"), 1, 0) is FinalOutcome.UNANSWERED
    assert policy().after(Outcome(Verdict.RETRY), message("ad"), 1, 0) == Wait(1)


def test_waits_double_up_to_the_cap_and_jitter_adds_up_to_half():
    def waits(jitter):
        retry = Outcome(Verdict.RETRY)
        return [policy(jitter).after(retry, message(), n, 0).until for n in range(1, 9)]

    assert waits(0) == [1, 2, 4, 8, 16, 32, 60, 60]
    assert waits(1) == [1.5, 3, 6, 12, 24, 48, 90, 90]


def test_failing_over_is_immediate_only_to_a_vendor_that_is_up():
    throttled = Outcome(Verdict.THROTTLE, retry_after=30)
    assert policy().after(throttled, message(), 1, 0, FailoverOptions(1, 1, False)) == Wait(0)
    assert policy().after(throttled, message(), 1, 0, FailoverOptions(1, 0, False)) == Wait(1)
    assert policy().after(throttled, message(), 2, 0, FailoverOptions(1, 1, False)) == Wait(2)


@pytest.mark.parametrize("verdict", [Verdict.THROTTLE, Verdict.RETRY, Verdict.UNKNOWN])
def test_a_wait_longer_than_its_life_ends_a_message_only_if_it_has_no_other_vendor(verdict):
    answer, code = Outcome(verdict, retry_after=300), message(expires_at=180)
    assert policy().after(answer, code, 1, 0, FailoverOptions(1, 0, False)) == Wait(1)
    assert (
        policy().after(answer, code, 1, 0, FailoverOptions(0, 0, False)) is FinalOutcome.TTL_ELAPSED
    )


def test_a_fallback_does_not_wait_for_a_vendor_that_is_down():
    answer = Outcome(Verdict.THROTTLE, retry_after=300)
    code = replace(message(expires_at=180), fallback=(FallbackChannel("sms", Content()),))
    assert (
        policy().after(answer, code, 1, 0, FailoverOptions(1, 0, False)) is FinalOutcome.TTL_ELAPSED
    )
    assert policy().after(answer, code, 2, 0, FailoverOptions(1, 1, False)) == Wait(2)


def test_an_outage_uses_up_no_attempts_unless_calls_go_unanswered():
    few, outage = policy(attempts=3), FailoverOptions(0, 0, in_outage=True)
    assert few.after(Outcome(Verdict.RETRY), message(), 50, 0, outage) == Wait(60)
    assert (
        few.after(Outcome(Verdict.UNKNOWN), message(), 3, 0, outage) is FinalOutcome.OUT_OF_ATTEMPTS
    )


def test_attempts_run_out():
    fate = policy(attempts=3).after(Outcome(Verdict.RETRY), message(), 3, 0)
    assert fate is FinalOutcome.OUT_OF_ATTEMPTS


@given(st.floats(0, 1e4), st.floats(0, 1), st.integers(1, 10**6), st.floats(0, 2e4))
def test_a_retry_obeys_the_vendor_and_comes_before_the_expiry(demanded, jitter, attempt, now):
    throttled = Outcome(Verdict.THROTTLE, retry_after=demanded)
    fate = policy(jitter, attempts=10**7).after(throttled, message(), attempt, now)
    assert fate is FinalOutcome.TTL_ELAPSED or now + demanded <= fate.until < 10_000


def test_every_ending_fits_a_mark_and_every_bad_one_has_a_reason():
    assert all(1 <= ending.marker <= 9 for ending in FinalOutcome)
    assert [ending for ending in FinalOutcome if ending.reason is None] == [
        FinalOutcome.SENT,
        FinalOutcome.HANDED_OVER,
    ]
