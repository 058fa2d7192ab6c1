"""Which faults a seed meets, and on which kind of Redis."""

from random import Random
from typing import NamedTuple

ROUND = 20
"""Any so many seeds in a row, from the first, meet every fault."""
SECONDS = 45
"""Of faults in a seed, unless those that it is dealt take longer."""


class Plan(NamedTuple):
    faults: list
    redis: dict

    @property
    def relayed_database(self):
        return any(fault.relayed_database for fault in self.faults)


def plan(seed, faults):
    round_number, seat = divmod(seed - 1, ROUND)
    hand, random = _deal(faults, Random(round_number))[seat], Random(seed)
    for fault in random.sample(faults, len(faults)):
        if fault not in hand and _fits(fault, hand) and _seconds([*hand, fault]) <= SECONDS:
            hand.append(fault)
    random.shuffle(hand)
    return plan_of(seed, hand)


def plan_of(seed, faults):
    needs = [fault.redis for fault in faults if fault.redis is not None]
    if any(need != needs[0] for need in needs):
        raise ValueError("These faults need different kinds of Redis")
    return Plan(faults, needs[0] if needs else {"cluster": seed % 3 == 0})


def _deal(faults, random):
    """The longest first, each to the lightest hand that can take it."""
    hands = [[] for _ in range(ROUND)]
    for fault in sorted(random.sample(faults, len(faults)), key=lambda fault: -fault.takes):
        min((hand for hand in hands if _fits(fault, hand)), key=_seconds).append(fault)
    random.shuffle(hands)
    return hands


def _fits(fault, hand):
    return fault.redis is None or all(other.redis in (None, fault.redis) for other in hand)


def _seconds(hand):
    return sum(fault.takes for fault in hand)
