import pytest

from tests.support.caller_isolation import Sent, check_caller_isolation
from tests.support.guarantees import Arrival, GuaranteeBroken

SENT = [*(Sent(f"a{n}", "a", 0) for n in range(100)), Sent("code", "b", 10.5)]
FLOOD = [Arrival(f"a{n}", "phone", n) for n in range(100)]


def test_a_message_that_gets_its_turn_passes():
    check_caller_isolation(
        SENT, [*FLOOD, Arrival("code", "phone", 15.5)], noisy={"a"}, overtaken_by=5
    )


@pytest.mark.parametrize("arrivals", [[], [Arrival("code", "phone", 16.5)]])
def test_a_message_that_is_starved_or_waits_behind_the_flood_fails(arrivals):
    with pytest.raises(GuaranteeBroken, match="isolation between callers"):
        check_caller_isolation(SENT, [*FLOOD, *arrivals], noisy={"a"}, overtaken_by=5)
