from random import Random

import pytest

from pabal.delivery.routing.refusals import LONGEST_WAIT, RecentAnswers, RefusalFinding


def fed(script, caller="shop", start=10.0, answers=None, may_be_carrier=False):
    """`+` is an acceptance and `-` the refusal of a new address, a millisecond apart."""
    answers = answers or RecentAnswers(least=5)
    for n, answer in enumerate(script):
        at = start + n / 1000
        if answer == "+":
            answers.accepted(caller, at)
        else:
            answers.refused(caller, f"{at}", at, at, may_be_carrier)
    return answers


def finding(answers, is_last_check=False, any_carrier=False, now=10.5):
    """For the refusal of a call of the shop's that began at 10."""
    return answers.evaluate("shop", 10, now, any_carrier=any_carrier, is_last_check=is_last_check)


def test_the_first_refusal_after_a_healthy_past_waits_for_what_follows():
    answers = fed("-", answers=fed("+" * 500, start=5))
    assert finding(answers) is None
    assert finding(answers, is_last_check=True) is RefusalFinding.UNCLEAR
    fed("----", start=10.1, answers=answers)
    assert finding(answers) is None
    assert finding(answers, now=10.2 + LONGEST_WAIT) is RefusalFinding.PROVIDER_AT_FAULT


def test_refusals_that_only_came_back_sooner_than_the_acceptances_are_believed():
    assert finding(fed("-" * 20 + "+" * 20)) is RefusalFinding.MESSAGE_AT_FAULT


def test_a_few_acceptances_do_not_clear_a_provider():
    assert finding(fed("---------+" * 9), is_last_check=True) is RefusalFinding.PROVIDER_AT_FAULT


def test_one_address_is_no_pattern_however_often_it_is_refused():
    answers = RecentAnswers(least=5)
    for _ in range(50):
        answers.refused("shop", "one", 10, 10, True)
    assert finding(answers, is_last_check=True) is RefusalFinding.UNCLEAR


def test_a_bad_list_is_its_callers_fault_while_only_that_caller_is_refused():
    answers = fed("-" * 200)
    fed("+", "bank", start=10.3, answers=answers)
    assert finding(answers) is RefusalFinding.MESSAGE_AT_FAULT
    fed("-", "bank", start=10.4, answers=answers)
    assert finding(answers, is_last_check=True) is RefusalFinding.PROVIDER_AT_FAULT


def test_refusals_that_another_provider_agrees_with_are_forgotten():
    answers = fed("-" * 12)
    assert answers.is_worth_an_alert(20)
    for n in range(12):
        answers.refused_elsewhere_too(f"{10 + n / 1000}", 11)
    assert not answers.is_worth_an_alert(20)


def test_dead_numbers_look_like_one_carrier_only_once_another_provider_accepts_them():
    answers = fed("-++" * 30)
    assert not answers.is_worth_an_alert(20)
    for n in range(0, 90, 3):
        answers.accepted_elsewhere(f"{10 + n / 1000}", 11)
    assert answers.is_worth_an_alert(20)


def test_refusals_of_long_ago_are_no_evidence():
    assert finding(fed("-", answers=fed("-" * 50, start=-4000)), True) is RefusalFinding.UNCLEAR


@pytest.mark.parametrize("seed", range(20))
def test_acceptances_for_other_carriers_never_confirm_a_refusal_of_unknown_carrier(seed):
    random, answers = Random(seed), fed("-", may_be_carrier=True)
    for n in range(300):
        answer = "-" if random.random() < 0.2 else "+"
        fed(answer, start=10.001 + n / 1000, answers=answers, may_be_carrier=True)
        assert finding(answers, any_carrier=True) is not RefusalFinding.MESSAGE_AT_FAULT
    assert finding(fed("-" + "+" * 40), any_carrier=True) is RefusalFinding.MESSAGE_AT_FAULT
