import pytest

from pabal.delivery.routing.dead_token_guard import DeadTokenGuard
from pabal.domain.outcomes import Outcome, Verdict

BAD_TOKEN = Outcome(Verdict.DEAD, "BadDeviceToken", doubtful=True)
GONE = Outcome(Verdict.DEAD, "Unregistered")
SENT = Outcome(Verdict.SENT)


def refuse(blame, outcome, count, began=0, now=1):
    return [blame.review(outcome, f"token-{n}", began, now).verdict for n in range(count)]


def test_the_account_is_blamed_when_every_token_is_refused_until_one_is_taken():
    blame = DeadTokenGuard()
    assert refuse(blame, BAD_TOKEN, 12) == [Verdict.DEAD] * 9 + [Verdict.ACCOUNT] * 3
    blame.review(SENT, "good", 1, 2)
    assert blame.review(BAD_TOKEN, "token-0", 2, 3) == BAD_TOKEN
    assert blame.doubted_since is None


def test_one_bad_token_is_believed_however_often_it_is_tried():
    blame = DeadTokenGuard()
    assert {blame.review(BAD_TOKEN, "token", n, n).verdict for n in range(50)} == {Verdict.DEAD}
    assert blame.doubted_since is None


def test_many_uninstalled_apps_blame_the_account_only_if_it_goes_on():
    blame = DeadTokenGuard()
    blame.review(GONE, "long ago", -600, -599)
    assert set(refuse(blame, GONE, 50)) == {Verdict.DEAD}
    assert refuse(blame, GONE, 1, began=10, now=11) == [Verdict.ACCOUNT]


@pytest.mark.parametrize(("outcome", "believed"), [(BAD_TOKEN, 9), (GONE, 24)])
def test_doubt_reaches_back_to_the_first_refusal_since_a_success(outcome, believed):
    blame = DeadTokenGuard()
    blame.review(outcome, "really dead", 0, 1)
    blame.review(SENT, "good", 1, 2)
    refuse(blame, outcome, believed, began=3, now=4)
    assert blame.doubted_since is None
    blame.review(outcome, "one more", 5, 6)
    assert blame.doubted_since == 3
