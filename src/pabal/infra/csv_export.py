"""Writes CSV that spreadsheets display unchanged, with no cell run as a formula or rounded."""

import csv
import io
import re
from codecs import BOM_UTF8
from collections.abc import Iterable
from datetime import datetime
from decimal import Decimal

MEDIA_TYPE = "text/csv"

# Spreadsheets in East Asia also take the full-width signs for the start of a formula.
_FORMULA = re.compile(r"[\t\r\n']|[\s\x00-\x1f]*[=+\-@\uff1d\uff0b\uff0d\uff20]")
_NUMBER_OR_DATE = re.compile(r"[\s.,($]*\d[\d\s.,:/%)-]*([eE][+-]?\d+)?")
_SHOWN_UNCHANGED = re.compile("0|[1-9][0-9]{0,10}")


def as_text(cell: str) -> str:
    """Prefix an apostrophe to a cell that a spreadsheet would read as a formula, number or date.

    A cell that already begins with one gets another, so removing the first always undoes this.
    """
    changes = _NUMBER_OR_DATE.fullmatch(cell) and not _SHOWN_UNCHANGED.fullmatch(cell)
    return f"'{cell}" if changes or _FORMULA.match(cell) else cell


def csv_header(names: Iterable[str]) -> bytes:
    """Return a file's header row, after the byte order mark that Excel needs to read UTF-8."""
    return BOM_UTF8 + csv_rows([names])


def csv_rows(rows: Iterable[Iterable[object]]) -> bytes:
    """Return rows as CSV lines. None is empty, a time is in ISO 8601, and a Decimal a number."""
    lines = io.StringIO()
    csv.writer(lines, quoting=csv.QUOTE_ALL).writerows(map(_cell, row) for row in rows)
    return lines.getvalue().encode()


def _cell(value: object) -> str:
    if isinstance(value, datetime):
        return value.isoformat(timespec="milliseconds")
    if isinstance(value, Decimal):
        return f"{value:f}"
    return "" if value is None else as_text(str(value))
