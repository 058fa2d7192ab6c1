"""Chooses among a channel's providers by weight and health."""

from bisect import bisect_left
from collections.abc import Sequence
from enum import Enum
from itertools import accumulate
from typing import NamedTuple


class ProviderOption(NamedTuple):
    """A vendor that could carry the message, has a weight, and is not in a long pause."""

    name: str
    weight: float
    up: float
    """The share of its traffic that the circuit breaker allows, from 0 to 1."""
    trust: float
    """The share of its traffic that the receipt breaker allows, from 0 to 1."""
    has_room: bool
    wants_probe: bool


class Blocked(Enum):
    FULL = "the vendors that should have it are busy"
    DOWN = "no vendor that could have it is working"


def choose(
    options: Sequence[ProviderOption], avoid: str | None, chance: float, may_overflow: bool
) -> str | Blocked:
    """Pick a vendor by weight. `avoid` has just failed this message; `chance` is from 0 to 1.

    With `may_overflow`, a full vendor's share goes to the others. Without, the message waits for
    the vendor that it drew, and must be given the same `chance` until it has one.
    """
    pool = [option for option in options if option.up]
    for option in options:
        # A message that has failed once is risked again only if it has nowhere else to go.
        if option.wants_probe and option.has_room and not (avoid and pool):
            return option.name
    if not pool:
        return Blocked.DOWN
    # Bad receipts move traffic but never stop it; and waiting beats a vendor that loses it.
    pool = [option for option in pool if option.trust] or pool
    pool = [option for option in pool if option.name != avoid] or pool
    if may_overflow:
        pool = [option for option in pool if option.has_room]
    if not pool:
        return Blocked.FULL
    bounds = list(accumulate(o.weight * o.up * (o.trust or 1) for o in pool))
    drawn = pool[bisect_left(bounds, chance * bounds[-1])]
    return drawn.name if drawn.has_room else Blocked.FULL
