import pytest

from tests.support.guarantees import Arrival, GuaranteeBroken, Submitted, check_no_loss
from tests.support.right_recipient import Ownership, check_right_recipient
from tests.support.shared_texts import check_shared_texts, n_within, told_apart

OWNERS = [Ownership("kim", "phone", until=100), Ownership("lee", "phone", since=100)]
USERS = {"1": "kim", "2": "lee"}


def test_sends_to_each_owner_in_their_time_pass():
    arrivals = [Arrival("1", "phone", 101.5), Arrival("2", "phone", 500)]
    check_right_recipient(USERS, arrivals, OWNERS, slack=2)


@pytest.mark.parametrize(
    "wrong", [Arrival("1", "phone", 102.5), Arrival("2", "phone", 99), Arrival("1", "tablet", 5)]
)
def test_a_send_to_an_address_that_was_not_the_users_fails(wrong):
    with pytest.raises(GuaranteeBroken, match="right recipient"):
        check_right_recipient(USERS, [wrong], OWNERS, slack=2)


SHARING = [Submitted(n_within("7", 0), "a", ["phone"]), Submitted(n_within("7", 1), "b", ["pad"])]


def test_each_arrival_of_a_shared_text_counts_for_its_own_message():
    arrivals = told_apart(SHARING, [Arrival("7", "pad", 1), Arrival("8", "phone", 2)])
    check_shared_texts(SHARING, arrivals)
    with pytest.raises(GuaranteeBroken, match=r"id=a missed \['phone'\]") as broken:
        check_no_loss(SHARING, arrivals)
    assert "id=b" not in str(broken.value)


def test_a_shared_text_that_reaches_somebody_else_fails():
    with pytest.raises(GuaranteeBroken, match="reached watch"):
        check_shared_texts(SHARING, told_apart(SHARING, [Arrival("7", "watch", 1)]))
