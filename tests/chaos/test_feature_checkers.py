"""Each checker of a feature passes a right record, and fails once a fault is planted in it."""

import pytest

from tests.support import feature_checks as checks
from tests.support.feature_checks import Callback
from tests.support.guarantees import Arrival, GuaranteeBroken

SENT = {"status": "sent", "final": True, "reason": None}
SUPPRESSED = {"status": "suppressed", "final": True, "reason": "recipient_limit"}
TOLD = Callback("orders", "msg_1", SENT | {"id": "a"})


def check_callbacks(*heard):
    checks.check_callbacks({"a": "orders"}, {"a": SENT}.get, heard)


def test_a_callback_may_be_retried_and_repeated():
    check_callbacks(TOLD._replace(is_acknowledged=False), TOLD, TOLD)


@pytest.mark.parametrize(
    ("heard", "complaint"),
    [
        ([], "never told"),
        ([TOLD._replace(is_acknowledged=False)], "never told"),
        ([TOLD._replace(data=TOLD.data | {"final": False})], "never told"),
        ([TOLD, TOLD._replace(caller="ads")], "went to ads"),
        ([TOLD._replace(is_signed=False)], "signature"),
        ([TOLD, TOLD._replace(webhook_id="msg_2")], "two webhook ids"),
    ],
)
def test_a_missing_or_wrong_callback_fails(heard, complaint):
    with pytest.raises(GuaranteeBroken, match=complaint):
        check_callbacks(*heard)


def check_limit_of_two(offered, arrived):
    statuses = {"a": SENT, "b": SENT, "c": SENT, "x": SUPPRESSED, "y": SUPPRESSED}
    arrivals = [Arrival(n, "phone", 1) for n in arrived]
    checks.check_recipient_limit({"phone": offered}, statuses.get, arrivals, 2)


def test_a_retry_does_not_count_against_a_limit_and_a_failed_request_may():
    check_limit_of_two("abx", arrived="abb")
    check_limit_of_two(["a", None, "x"], arrived="a")


@pytest.mark.parametrize(
    ("offered", "arrived", "complaint"), [("abc", "abc", "got 3"), ("axy", "a", "had room")]
)
def test_a_limit_that_lets_too_many_or_too_few_through_fails(offered, arrived, complaint):
    with pytest.raises(GuaranteeBroken, match=complaint):
        check_limit_of_two(offered, arrived)


DIGEST_OF = {"1": "first", "2": "first", "3": "second"}


def test_digests_that_list_their_own_messages_pass():
    checks.check_digests(DIGEST_OF, {"2": [["1", "2"], ["1", "2"]], "3": [["3"]]})


@pytest.mark.parametrize(
    ("digest_of", "texts"),
    [
        (DIGEST_OF, {"2": [["2"]]}),
        (DIGEST_OF, {"2": [["1", "2"]], "3": [["2", "3"]]}),
        (DIGEST_OF, {"1": [["1"]], "2": [["1", "2"]]}),
        (DIGEST_OF | {"4": None}, {}),
    ],
    ids=["left out", "listed twice", "also sent alone", "in no digest"],
)
def test_a_message_that_is_not_in_exactly_one_digest_fails(digest_of, texts):
    with pytest.raises(GuaranteeBroken, match="digests"):
        checks.check_digests(digest_of, texts)


def check_campaign(recipients, **progress):
    rows = [{"recipient": name, "id": f"id-{name}"} for name in recipients]
    progress = {"id": "c", "state": "finished", "counts": {"sent": len(rows)}} | progress
    checks.check_campaign(["kim", "lee"], rows, progress, lambda _: SENT)


def test_a_campaign_that_reached_each_recipient_once_passes():
    check_campaign(["lee", "kim"], counts={"sent": 2, "failed": 0})


@pytest.mark.parametrize(
    ("recipients", "progress", "complaint"),
    [
        (["kim"], {}, "lee has no message"),
        (["kim", "lee", "lee"], {}, "lee has a message too many"),
        (["kim", "lee", "park"], {}, "park has a message too many"),
        (["kim", "lee"], {"state": "sending"}, "it is sending"),
        (["kim", "lee"], {"counts": {"sent": 3}}, "it counts"),
    ],
)
def test_a_campaign_with_the_wrong_recipients_or_progress_fails(recipients, progress, complaint):
    with pytest.raises(GuaranteeBroken, match=complaint):
        check_campaign(recipients, **progress)


def test_a_record_that_became_a_message_for_each_recipient_passes():
    checks.check_request_records({"r": 2}, {"r": ["a", "b"]})


@pytest.mark.parametrize("found", [{}, {"r": ["a"]}, {"r": [*"abcd"]}, {"r": [*"ab"], None: ["c"]}])
def test_a_record_that_was_lost_or_accepted_twice_fails(found):
    with pytest.raises(GuaranteeBroken, match="request topics"):
        checks.check_request_records({"r": 2}, found)
