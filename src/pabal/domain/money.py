"""Amounts of money. They are added and compared as whole millionths, so no sum is rounded."""

from decimal import Decimal

DECIMAL_PLACES = 6
_MICROS = 1_000_000


def to_micros(amount: Decimal | float) -> int:
    """Return an amount in millionths of the currency's unit. A float counts as it is printed."""
    return round(Decimal(str(amount)) * _MICROS)


def to_decimal(micros: int) -> Decimal:
    """Return the exact amount, with no trailing zeros after the point."""
    return Decimal(micros) / _MICROS


def to_number(micros: int) -> float:
    """Return the amount for JSON, where it prints exactly if it has up to 15 digits."""
    return micros / _MICROS
