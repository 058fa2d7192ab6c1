import pytest

from tests.support.guarantees import Arrival, GuaranteeBroken
from tests.support.right_recipient import Ownership, check_right_recipient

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
