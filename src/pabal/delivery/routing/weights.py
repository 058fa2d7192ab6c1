"""Which vendor gets a message."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from enum import Enum
from itertools import accumulate
from typing import Annotated, NamedTuple

from msgspec import Meta, Struct

from pabal.domain.messages import Carrier

Weight = Annotated[int, Meta(ge=0, le=1_000_000)]


class Weights(Struct, frozen=True):
    """One channel's traffic by provider. A provider that is left out gets none."""

    weights: dict[str, Weight]
    carriers: dict[Carrier, dict[str, Weight]] = {}
    """For numbers whose carrier is known. A zero in `weights` holds for these too."""

    def of(self, provider: str, carrier: Carrier | None) -> int:
        weight = self.weights.get(provider, 0)
        if weight and carrier in self.carriers:
            return self.carriers[carrier].get(provider, 0)
        return weight

    def stranded(self) -> Iterator[tuple[Carrier, str]]:
        """Yield each carrier that is given only to providers of weight 0, with each of those.

        Zero for every provider, overall or for the carrier, is a deliberate stop and strands none.
        """
        for carrier, table in self.carriers.items():
            if any(self.weights.values()) and not any(self.of(name, carrier) for name in table):
                yield from ((carrier, name) for name, weight in table.items() if weight)


class ProviderOption(NamedTuple):
    """A vendor that could carry the message, has a weight, and is not in a long pause."""

    name: str
    weight: float
    up: float
    """From the fast breaker."""
    trust: float
    """From receipts."""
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
