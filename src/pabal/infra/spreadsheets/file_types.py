"""Chooses the reader for an uploaded file, or names a format that Pabal does not read."""

import re
import sqlite3
from collections.abc import Sequence
from typing import IO

from pabal.infra.spreadsheets.csv_reader import csv_tables
from pabal.infra.spreadsheets.table import MAX_ROWS, BadFile, Table

_ZIP_SIGNATURE = b"PK\x03\x04"
_REFUSALS_BY_SIGNATURE = {
    rb"\Z": "is empty",
    rb"\xd0\xcf\x11\xe0": "is an old .xls, or has a password; save it as xlsx without one",
    rb"%PDF-": "is a PDF; upload the list as CSV or xlsx",
    rb"\x1f\x8b": "is compressed with gzip; unpack it first",
    rb"(?i)(\xef\xbb\xbf)?\s*<(\?xml|!doctype|html|meta|table)\b": (
        "is HTML or XML, as some sites export with the name .xls; open it and save it as xlsx"
    ),
}


def open_tables(
    file: IO[bytes],
    encoding: str | None,
    sheet: str | None,
    region: str,
    scratch: sqlite3.Connection,
    max_csv_rows: int = MAX_ROWS,
    *,
    iso_dates: bool = False,
) -> Sequence[Table]:
    """Return the ways to read the file, going by its content. Raises `BadFile`.

    With `iso_dates`, a workbook's dates come in ISO 8601 with any time, however they are displayed.
    """
    file.seek(0)
    start = file.read(256)
    for signature, refusal in _REFUSALS_BY_SIGNATURE.items():
        if re.match(signature, start):
            raise BadFile(f"the file {refusal}")
    if not start.startswith(_ZIP_SIGNATURE):
        return csv_tables(file, encoding, max_csv_rows)
    from pabal.infra.spreadsheets.xlsx_reader import xlsx_tables  # Slow to import.

    return xlsx_tables(file, sheet, region, scratch, iso_dates)
