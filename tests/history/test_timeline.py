import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from pabal.delivery.fallback.rules import FallbackNotice
from pabal.domain import ids
from pabal.domain.events import AcceptedMessage, Status
from pabal.domain.masking import masked
from pabal.domain.outcomes import Verdict
from pabal.history.timeline import conclusions, outcome_of, timeline
from tests.support.events import make_event

ID = ids.message_id(1_000_000, 1)
MESSAGE = AcceptedMessage(
    id=ID,
    caller="orders",
    app="default",
    channel="push",
    lane="realtime",
    kind="user",
    to="u-17",
    expires_at=1600,
)


def step(status, delivery=1, at=1000, siblings=1, verdict=None):
    final = status is not Status.RETRYING
    reason = None if status is Status.SENT else f"why {status}"
    return make_event(
        ID, delivery, at, status, final, reason=reason, siblings=siblings, verdict=verdict
    )


def fate(*steps):
    found = timeline(MESSAGE, steps)
    return found.status, found.final, found.reason


def test_a_message_with_no_steps_is_accepted():
    assert fate() == ("accepted", False, None)


@pytest.mark.parametrize(
    ("statuses", "expected"),
    [
        ([Status.SENT, Status.FAILED], ("sent", True, None)),
        ([Status.SENT, Status.RETRYING], ("sent", False, None)),
        ([Status.FAILED, Status.RETRYING], ("retrying", False, "why retrying")),
        ([Status.FAILED, Status.EXPIRED], ("failed", True, "why failed")),
        ([Status.FAILED], ("accepted", False, None)),
        ([Status.SENT], ("sent", False, None)),
    ],
)
def test_a_message_with_two_devices_has_the_better_status(statuses, expected):
    steps = [step(status, delivery, siblings=2) for delivery, status in enumerate(statuses, 1)]
    assert fate(*steps) == expected


def test_a_message_with_no_delivery_has_its_own_ending_and_a_replay_keeps_it():
    steps = step(Status.SUPPRESSED, delivery=0), step(Status.EXPIRED, delivery=0, at=2000)
    assert fate(*steps) == ("suppressed", True, "why suppressed")
    assert timeline(MESSAGE, steps).deliveries == []


def test_a_delivery_that_was_never_made_is_not_awaited_past_the_messages_own_end():
    one_of_two = step(Status.SENT, siblings=2)
    assert fate(one_of_two, step(Status.EXPIRED, delivery=0, at=1600)) == ("sent", True, None)


def test_a_fallback_is_awaited_only_while_it_can_come():
    message, failed = replace(MESSAGE, fallback=("sms",)), step(Status.FAILED)
    too_late = FallbackNotice(1, ID, "push", 1, 1600).too_late("realtime", 1700)
    assert not timeline(message, [failed]).final
    assert timeline(message, [failed, too_late]).final
    assert timeline(message, [replace(failed, reason="opted_out")]).final


@given(st.permutations(range(4)))
def test_a_receipt_outranks_sent_whatever_the_order_and_delivered_outranks_all(times):
    sent = replace(step(Status.SENT, verdict=Verdict.SENT), final=False, at=1000 + times[0])
    no_receipt, failed, delivered = (
        replace(step(status, at=1000 + at), receipt=True)
        for status, at in zip(
            (Status.SENT, Status.FAILED, Status.DELIVERED), times[1:], strict=True
        )
    )
    assert fate(sent)[:2] == ("sent", False)
    assert fate(no_receipt, sent)[:2] == ("sent", True)
    assert fate(failed, no_receipt, sent)[:2] == ("failed", True)
    assert fate(delivered, failed, no_receipt, sent)[:2] == ("delivered", True)


def test_a_late_replay_changes_nothing():
    sent = step(Status.SENT, verdict=Verdict.SENT)
    replays = step(Status.SENT, at=1100), step(Status.EXPIRED, at=9000), step(Status.EXPIRED, 0)
    assert timeline(MESSAGE, [sent, *replays]) == timeline(MESSAGE, [sent])


def test_a_delivery_that_may_have_got_through_ends_as_unknown():
    unanswered = step(Status.RETRYING, verdict=Verdict.UNKNOWN)
    assert fate(unanswered)[0] == "retrying"
    assert fate(unanswered, step(Status.EXPIRED, at=1600)) == ("unknown", True, "why expired")
    assert fate(unanswered, step(Status.SENT, at=1010)) == ("sent", True, None)


STEPS = st.lists(
    st.builds(
        step,
        st.sampled_from([Status.RETRYING, Status.SENT, Status.FAILED, Status.EXPIRED]),
        delivery=st.integers(1, 2),
        at=st.integers(1000, 1005),
        siblings=st.just(2),
        verdict=st.none() | st.sampled_from(Verdict),
    ),
    unique_by=lambda step: (step.delivery_id, step.at, step.status),
)


@given(STEPS, st.randoms())
def test_the_order_of_steps_does_not_matter(steps, random):
    assert timeline(MESSAGE, random.sample(steps, len(steps))) == timeline(MESSAGE, steps)


@given(STEPS)
def test_sent_and_final_are_never_taken_back(steps):
    fates = [fate(*steps[:count]) for count in range(len(steps) + 1)]
    sent, final = [status == "sent" for status, _, _ in fates], [final for _, final, _ in fates]
    assert sent == sorted(sent)
    assert final == sorted(final)


@given(STEPS)
def test_the_short_cuts_agree_with_the_whole_timeline(steps):
    assert outcome_of(MESSAGE, steps)[0] is timeline(MESSAGE, steps).status
    assert set(conclusions(steps)) == set(conclusions(steps + steps))  # Copies take the long way.


def test_a_masked_address_shows_a_third_at_most():
    assert [masked(a) for a in ("ab", "token-1", "0123456789" * 7)] == ["…", "…-1", "…456789"]
