"""Undoes what spreadsheets do to text that looks like a number, or says why that is impossible."""

import re
from decimal import Decimal

_SCIENTIFIC = re.compile(r"(\d)(?:[.,](\d+))?[eE]\+(\d{1,3})")
_ERROR = re.compile(r"#(N/A|REF!|VALUE!|NAME\?|DIV/0!|NUM!|NULL!|SPILL!|CALC!|#{7,})")
_KEPT_AS_TEXT = re.compile(r"""="(.*)"|'([+\d].*)""")
_AMOUNT = re.compile(r"(\d{1,3}(?:,\d{3})+|\d+)(?:\.0+)?")
_NON_DIGIT = re.compile(r"\D")


def repair_cell(cell: str) -> str:
    """Return the text that the cell stands for. Raises `ValueError` if that has been lost."""
    if "+" not in cell and cell[:1] not in "#='":  # Nearly every cell, and no pattern below fits.
        return cell
    if _ERROR.fullmatch(cell):
        raise ValueError(f"holds the spreadsheet error {cell[:8]}")
    if number := _SCIENTIFIC.fullmatch(cell):
        digits = number[1] + (number[2] or "")
        if len(digits.rstrip("0")) <= int(number[3]) and len(digits) != int(number[3]) + 1:
            raise ValueError(
                "a spreadsheet has rounded this number (as in 1.01E+09), and its digits are lost;"
                " format the column as text and fill it again from its source"
            )
        return f"{Decimal(cell.replace(',', '.')).normalize():f}"
    if text := _KEPT_AS_TEXT.fullmatch(cell):  # Exports write ="010..." or '010... to keep zeros.
        return text[1] or text[2] or ""
    return cell


def strip_amount_format(cell: str) -> str:
    """Remove the commas and decimals from a phone number that was formatted as an amount."""
    amount = _AMOUNT.fullmatch(cell) if "," in cell or "." in cell else None
    return amount[1].replace(",", "") if amount else cell


def is_ambiguous_phone(cell: str, e164: str) -> bool:
    """Whether the cell was read as a local number that lost its zero, but could be a foreign one.

    A spreadsheet drops a leading plus sign just as it drops a leading zero. So in Korea 3225551234
    is either 032-2555-1234 or Belgium's +32 2 555 12 34, and nothing in the file says which.
    """
    digits = cell if cell.startswith("0") else _NON_DIGIT.sub("", cell)
    # No international number starts with 0 or 10, which settles every Korean mobile quickly.
    if digits.startswith(("0", "10")) or digits == e164[1:]:
        return False
    import phonenumbers  # Slow to import.

    try:
        foreign = phonenumbers.parse(f"+{digits}")
    except phonenumbers.NumberParseException:
        return False
    local = phonenumbers.parse(e164)
    national = phonenumbers.format_number(local, phonenumbers.PhoneNumberFormat.NATIONAL)
    lost_zero = _NON_DIGIT.sub("", national) == f"0{digits}"
    return lost_zero and phonenumbers.is_valid_number(foreign)
