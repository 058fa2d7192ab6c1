"""Numbers as a spreadsheet shows them, and what it does to text that looks like one."""

import re
from decimal import ROUND_HALF_UP, Context, Decimal
from functools import lru_cache

_DIGITS_KEPT = Context(prec=15)
_DECORATION = re.compile(r'"([^"]*)"|\\(.)|\[\$([^]-]*)[^]]*\]|\[[^]]*\]|[_*].')
_PATTERN = re.compile(r"([^0#?]*)([#,]*[0,]*[0#])(?:\.(0*)(#*))?([^0#?,]*)")
_SCIENTIFIC = re.compile(r"(\d)(?:[.,](\d+))?[eE]\+(\d{1,3})")
_ERROR = re.compile(r"#(N/A|REF!|VALUE!|NAME\?|DIV/0!|NUM!|NULL!|SPILL!|CALC!)")
_GUARDED = re.compile(r"""="(.*)"|'([+\d].*)""")
_GROUPED = re.compile(r"(\d{1,3}(?:,\d{3})+|\d+)(?:\.0+)?")


def shown(stored: str, number_format: str) -> str:
    """With the format's zeros, separators, decimals and unit. Other formats give plain digits."""
    number = _DIGITS_KEPT.create_decimal(stored).normalize()
    if abs(number.adjusted()) >= _DIGITS_KEPT.prec:
        return f"{number:.5E}"  # Its last digits are gone.
    if not (pattern := _pattern(number_format)):
        return f"{number:f}"
    before, whole, decimals, optional, after = pattern.groups("")
    sign, number = "-" * (number < 0), abs(number) * (100 if "%" in after else 1)
    places = min(len(decimals + optional), 10)
    rounded = number.quantize(Decimal(10) ** -places, ROUND_HALF_UP)
    integer, _, fraction = f"{rounded:{',' if ',' in whole else ''}f}".partition(".")
    fraction = fraction.rstrip("0").ljust(len(decimals), "0")
    digits = f"{integer.zfill(whole.count('0'))}.{fraction}".rstrip(".")
    return f"{sign}{before}{digits}{after}".strip()


@lru_cache(256)
def _pattern(number_format: str) -> re.Match[str] | None:
    positive = number_format.partition(";")[0]
    return _PATTERN.fullmatch(_DECORATION.sub(lambda found: "".join(found.groups("")), positive))


def undamaged(cell: str) -> str:
    """The cell's text. Raises `ValueError` if a spreadsheet has lost what it held."""
    if _ERROR.fullmatch(cell):
        raise ValueError(f"holds the spreadsheet error {cell}")
    if number := _SCIENTIFIC.fullmatch(cell):
        digits = number[1] + (number[2] or "")
        if len(digits.rstrip("0")) <= int(number[3]) and len(digits) != int(number[3]) + 1:
            raise ValueError(
                "a spreadsheet has rounded this number (as in 1.01E+09), and its digits are lost;"
                " format the column as text and fill it again from its source"
            )
        return f"{Decimal(cell.replace(',', '.')).normalize():f}"
    if guarded := _GUARDED.fullmatch(cell):  # How exports keep a number as text.
        return guarded[1] or guarded[2] or ""
    return cell


def ungrouped(cell: str) -> str:
    """A phone number that was formatted as an amount."""
    amount = _GROUPED.fullmatch(cell)
    return amount[1].replace(",", "") if amount else cell
