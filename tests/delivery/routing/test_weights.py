from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from pabal.delivery.routing.breaker import Breaker
from pabal.delivery.routing.weights import Blocked, ProviderOption, choose
from pabal.domain.outcomes import Outcome, Verdict
from pabal.domain.weights import Weights

SENT, FAULT = Outcome(Verdict.SENT), Outcome(Verdict.RETRY)


def option(name, weight=1, up=1, trust=1, has_room=True, wants_probe=False):
    return ProviderOption(name, weight, up, trust, has_room, wants_probe)


def spread(*options, avoid=None, may_overflow=True):
    return Counter(choose(options, avoid, (n + 0.5) / 100, may_overflow) for n in range(100))


def test_traffic_follows_weights_and_a_returning_vendor_gets_its_part():
    assert spread(option("a", 70), option("b", 30)) == {"a": 70, "b": 30}
    assert spread(option("a", up=0.25), option("b")) == {"a": 20, "b": 80}


def test_a_full_a_broken_or_a_just_failed_vendor_is_passed_over():
    assert spread(option("a", has_room=False), option("b")) == {"b": 100}
    assert spread(option("a", up=0), option("b")) == {"b": 100}
    assert spread(option("a"), option("b"), avoid="a") == {"b": 100}
    assert spread(option("a"), option("b", up=0), avoid="a") == {"a": 100}
    assert spread(option("a", up=0)) == spread() == {Blocked.DOWN: 100}


def test_without_overflow_a_full_vendor_keeps_its_share_but_a_broken_one_does_not():
    full, other = option("a", 80, has_room=False), option("b", 20)
    assert spread(full, other, may_overflow=False) == {Blocked.FULL: 80, "b": 20}
    assert spread(full._replace(up=0), other, may_overflow=False) == {"b": 100}


def test_bad_receipts_move_traffic_but_never_stop_it():
    assert spread(option("a", trust=0), option("b")) == {"b": 100}
    assert spread(option("a", trust=0), option("b", has_room=False)) == {Blocked.FULL: 100}
    assert spread(option("a", trust=0), option("b", trust=0)) == {"a": 50, "b": 50}


def test_a_message_that_has_failed_is_a_probe_only_with_nowhere_else_to_go():
    sick = option("a", up=0, wants_probe=True)
    assert spread(sick, option("b")) == {"a": 100}
    assert spread(sick, option("b"), avoid="a") == {"b": 100}
    assert spread(sick, avoid="a") == {"a": 100}


def test_an_operators_zero_holds_for_every_carrier():
    weights = Weights({"a": 0, "b": 5, "c": 5}, {"kt": {"a": 9, "b": 2}})
    assert [weights.of(name, "kt") for name in "abcd"] == [0, 2, 0, 0]
    assert [weights.of(name, "skt") for name in "abcd"] == [0, 5, 5, 0]


def test_a_carrier_given_only_to_a_switched_off_vendor_is_stranded_unless_the_stop_is_meant():
    assert list(Weights({"a": 1, "b": 0}, {"kt": {"a": 0, "b": 1}}).stranded()) == [("kt", "b")]
    assert not list(Weights({"a": 1, "b": 0}, {"kt": {"a": 1, "b": 1}}).stranded())
    assert not list(Weights({"a": 1, "b": 0}, {"kt": {"a": 0}}).stranded())
    assert not list(Weights({"a": 0, "b": 0}, {"kt": {"b": 1}}).stranded())


def fed(outcomes):
    breaker = Breaker()
    for outcome in outcomes:
        breaker.record(outcome, began=100, now=100)
    return breaker


def test_a_breaker_opens_on_a_run_of_faults_or_on_half_of_its_calls():
    assert fed([SENT] * 50 + [FAULT] * 3).is_open
    assert fed([SENT, FAULT] * 10).is_open
    assert not fed([SENT, SENT, FAULT] * 50).is_open


NOT_THE_VENDORS = [
    *map(Outcome, (Verdict.DEAD, Verdict.PERMANENT, Verdict.OPT_OUT, Verdict.ELSEWHERE)),
    Outcome(Verdict.THROTTLE),
    Outcome(Verdict.RETRY, recipient_only=True),
]


@given(st.lists(st.sampled_from(NOT_THE_VENDORS), min_size=3))
def test_a_recipients_fault_never_opens_a_breaker(outcomes):
    assert not fed(outcomes).is_open


def test_an_open_breaker_probes_ignores_old_calls_and_returns_gradually():
    breaker = fed([FAULT] * 3)
    assert (breaker.wants_probe(100.5), breaker.wants_probe(101)) == (False, True)
    breaker.chosen(101)
    assert not breaker.wants_probe(101.5)
    assert not any(breaker.record(SENT, began=99, now=102) for _ in range(10))
    answers = [SENT, SENT, FAULT, SENT, SENT, SENT]
    assert [breaker.record(outcome, 102, 102) for outcome in answers] == [False] * 5 + [True]
    assert [breaker.share(now) for now in (102, 107, 112)] == [0.1, 0.55, 1]
