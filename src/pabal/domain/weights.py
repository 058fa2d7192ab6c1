"""How a channel's traffic is shared among its providers."""

from collections.abc import Iterator
from typing import Annotated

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
