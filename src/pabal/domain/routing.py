"""Which vendor gets a message."""

from collections.abc import Sequence
from enum import Enum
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


class Option(NamedTuple):
    """A vendor that could carry the message, has a weight, and has not asked for a pause."""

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


def choose(options: Sequence[Option], avoid: str | None, chance: float) -> str | Blocked:
    """`avoid` has just failed this message. `chance` is random, from 0 to 1."""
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
    shares = {o.name: o.weight * o.up * (o.trust or 1) for o in pool if o.has_room}
    point = chance * sum(shares.values())
    for name, share in shares.items():
        point -= share
        if point <= 0:
            return name
    return next(reversed(shares), Blocked.FULL)
