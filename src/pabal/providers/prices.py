"""The `[providers.NAME.prices]` table, and the units in which vendors bill."""

from decimal import Decimal
from typing import Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import asdict

from pabal.domain.messages import Channel
from pabal.domain.money import DECIMAL_PLACES, to_micros

HIGHEST_PRICE = 1_000_000


class BillingUnits(NamedTuple):
    """What a vendor bills for one message: `quantity` times the price of `product`."""

    product: Channel | Literal["lms"]
    quantity: int = 1


class Prices(Struct, frozen=True, forbid_unknown_fields=True):
    """A provider's price for each product, in the one currency that the installation uses."""

    sms: Decimal | None = None
    lms: Decimal | None = None
    """If it is left out, a long text costs what `sms` does, so that it is never free by mistake."""
    alimtalk: Decimal | None = None
    email: Decimal | None = None

    def __post_init__(self) -> None:
        for product, price in asdict(self).items():
            if price is not None and not (
                price.is_finite()
                and 0 <= price <= HIGHEST_PRICE
                and price == round(price, DECIMAL_PLACES)
            ):
                raise ValueError(
                    f"{product} must be from 0 to {HIGHEST_PRICE:,},"
                    f" with at most {DECIMAL_PLACES} decimal places"
                )

    def in_micros(self) -> dict[str, int]:
        """Return the price of each product that has one, in millionths."""
        given = {name: price for name, price in asdict(self).items() if price is not None}
        if self.sms is not None:
            given.setdefault("lms", self.sms)
        return {product: to_micros(price) for product, price in given.items()}
