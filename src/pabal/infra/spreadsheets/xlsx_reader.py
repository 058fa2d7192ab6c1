"""Reads xlsx workbooks. openpyxl finds the sheets, and their cells are streamed here.

Even when read-only, openpyxl keeps every shared string and something of every row in memory, and
does not say which rows a filter hides.
"""

import sqlite3
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import cached_property, lru_cache
from itertools import dropwhile
from typing import IO
from xml.etree.ElementTree import Element, ParseError
from zipfile import BadZipFile, ZipFile

from openpyxl.reader.excel import ExcelReader
from openpyxl.utils.cell import column_index_from_string
from openpyxl.utils.datetime import MAC_EPOCH, from_ISO8601, to_excel
from openpyxl.utils.escape import unescape
from openpyxl.xml.constants import (
    ARC_CONTENT_TYPES,
    ARC_ROOT_RELS,
    ARC_STYLE,
    SHARED_STRINGS,
    SHEET_MAIN_NS,
)

from pabal.infra.spreadsheets.merged_cells import MergedRange, fill_merged_cells, read_merged_ranges
from pabal.infra.spreadsheets.number_formats import NumberFormat, builtin_format_codes
from pabal.infra.spreadsheets.table import (
    HEADER_WITHIN,
    MAX_COLUMNS,
    MAX_FILE_BYTES,
    BadFile,
    Row,
    check_size,
)
from pabal.infra.spreadsheets.xml_stream import stream_children

MAX_SHEETS = 100
MAX_COMPRESSION = 100
"""The most that a workbook may grow when unpacked. Real ones grow about tenfold."""

_ALWAYS_ALLOWED_BYTES = 8 << 20
_NS = f"{{{SHEET_MAIN_NS}}}"
_CELL, _VALUE, _INLINE, _TEXT, _RUN = (_NS + tag for tag in ("c", "v", "is", "t", "r"))
_READ_ERRORS = (BadZipFile, ParseError, zlib.error, EOFError, OSError, RuntimeError)
_CONTENT_ERRORS = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)
_OTHER_FORMATS_BY_PART = {
    "content.xml": "an OpenDocument file (.ods); save it as xlsx or CSV",
    "Index/Document.iwa": "an Apple Numbers file; use File > Export To > Excel",
    "xl/workbook.bin": "a binary workbook (.xlsb); save it as xlsx",
    "word/document.xml": "a Word document; copy the list into a spreadsheet and save it as xlsx",
}
_STRICT_NAMESPACE = b"purl.oclc.org/ooxml/"


def xlsx_tables(
    file: IO[bytes], sheet: str | None, region: str, scratch: sqlite3.Connection, iso_dates: bool
) -> list["SheetTable"]:
    """Return the sheet named `sheet`, or else all visible ones. `scratch` holds shared strings."""
    with _damage_as_bad_file():
        archive = ZipFile(file)
        _refuse_other_formats(archive)
        _check_unpacked_size(archive)
        reader = ExcelReader(file, read_only=True, keep_links=False)
        reader.read_manifest()
        reader.read_workbook()
        sheets = [(s, r.target) for s, r in reader.parser.find_sheets() if "chart" not in r.Type]
        if len(sheets) > MAX_SHEETS:
            raise BadFile(f"the workbook has more than {MAX_SHEETS} sheets")
        chosen = [
            (str(each.name), part)
            for each, part in sheets
            if (each.name == sheet if sheet else each.state == "visible")
        ]
        if not chosen:
            names = ", ".join(repr(each.name) for each, _ in sheets)
            raise BadFile(f"the workbook has no sheet {sheet or 'to show'!r}; it has {names}")
        cells = _CellReader(reader, region, scratch, iso_dates)
    return [SheetTable(name, reader.archive, part, cells) for name, part in chosen]


@contextmanager
def _damage_as_bad_file() -> Iterator[None]:
    try:
        yield
    except (*_READ_ERRORS, *_CONTENT_ERRORS, sqlite3.DataError):
        raise BadFile("the file is damaged, or is no xlsx workbook; save it as xlsx") from None


def _refuse_other_formats(archive: ZipFile) -> None:
    """Raise `BadFile`, with the format's name and the remedy, for a ZIP file that is not xlsx."""
    parts = set(archive.namelist())
    for part, description in _OTHER_FORMATS_BY_PART.items():
        if part in parts:
            raise BadFile(f"the file is {description}")
    if ARC_CONTENT_TYPES not in parts:
        raise BadFile("the file is a ZIP archive; upload the CSV or xlsx file inside it")
    with archive.open(ARC_ROOT_RELS) as relationships:
        if _STRICT_NAMESPACE in relationships.read(1 << 16):
            raise BadFile(
                "the file is a Strict Open XML Spreadsheet; save it as Excel Workbook (.xlsx)"
            )


def _check_unpacked_size(archive: ZipFile) -> None:
    """Refuse a ZIP bomb. Declared sizes are enough, since `zipfile` never reads past them."""
    packed = sum(part.compress_size for part in archive.infolist())
    unpacked = sum(part.file_size for part in archive.infolist())
    if unpacked > min(MAX_FILE_BYTES, max(_ALWAYS_ALLOWED_BYTES, packed * MAX_COMPRESSION)):
        raise BadFile(
            f"the workbook unpacks to {unpacked:,} bytes; the limit is {MAX_COMPRESSION} times its"
            f" size, and {MAX_FILE_BYTES:,}; save the list as CSV"
        )


class SheetTable:
    """One sheet of a workbook."""

    is_sheet = True

    def __init__(self, name: str, archive: ZipFile, part: str, cells: "_CellReader") -> None:
        self.source = f"sheet {name!r}"
        self._archive = archive
        self._part = part
        self._cells = cells

    def rows(self) -> Iterator[Row]:
        # A heading is filled downwards, for a header of two rows. Filled sideways too, it would
        # look like several columns of one name.
        ranges = [
            each._replace(right=each.left)
            for each in self._merged_ranges
            if each.top <= HEADER_WITHIN and each.left < MAX_COLUMNS
        ]
        return fill_merged_cells(self._read(()), ranges, {each.left for each in ranges})

    def data_rows(self, header_row: int, columns: Collection[int]) -> Iterator[Row]:
        ranges = [each for each in self._merged_ranges if each.top > header_row]
        # A range's value is in its first column, which need not be one of `columns`.
        spans = {(each.left, each.right) for each in ranges}
        sources = {left for left, right in spans if any(left <= c <= right for c in columns)}
        rows = dropwhile(lambda row: row.number <= header_row, self._read({*columns, *sources}))
        return fill_merged_cells(rows, ranges, columns)

    @cached_property
    def _merged_ranges(self) -> list[MergedRange]:
        with _damage_as_bad_file(), self._archive.open(self._part) as sheet:
            return read_merged_ranges(sheet)

    def _read(self, formatted_columns: Collection[int]) -> Iterator[Row]:
        number = 0
        with _damage_as_bad_file():
            for row in _children(self._archive, self._part, "sheetData"):
                previous, number = number, int(row.get("r", number + 1))
                if number <= previous:
                    raise ValueError("rows are out of order")
                check_size(number, 0, 0)
                cells = self._cells.read_row(row, number, formatted_columns)
                yield Row(number, cells, row.get("hidden") in ("1", "true"))


class _CellReader:
    """Turns cells into text, with the strings and number formats that all sheets share."""

    def __init__(
        self, reader: ExcelReader, region: str, scratch: sqlite3.Connection, iso_dates: bool
    ) -> None:
        archive = reader.archive
        self._epoch = reader.wb.epoch
        self._codes = _format_codes(archive, region) if ARC_STYLE in reader.valid_files else []
        date1904 = self._epoch == MAC_EPOCH
        self._compile = lru_cache(1024)(
            lambda code: NumberFormat(code, region, date1904, iso_dates)
        )
        self._scratch = scratch
        scratch.execute("CREATE TABLE strings (id INTEGER PRIMARY KEY, text TEXT)")
        if part := reader.package.find(SHARED_STRINGS):  # type: ignore[no-untyped-call]
            strings = map(_plain_text, _children(archive, part.PartName[1:], "sst"))
            scratch.executemany("INSERT INTO strings VALUES (?, ?)", enumerate(strings))

    def read_row(self, row: Element, number: int, formatted_columns: Collection[int]) -> list[str]:
        """Return the row's cells. Formatting is slow, so other columns keep their stored value."""
        cells: list[str] = []
        column = 0
        for cell in row.findall(_CELL):
            letters = cell.get("r", "").rstrip("0123456789")
            column = column_index_from_string(letters) if letters else column + 1
            kind = cell.get("t", "n")
            if text := self._stored_value(cell, kind):
                check_size(number, column, len(text))
                if column - 1 in formatted_columns and kind not in ("b", "e"):
                    text = self._display(text, kind, int(cell.get("s", 0)))
                    check_size(number, column, len(text))
                cells += [""] * (column - len(cells))
                cells[column - 1] = text
        return cells

    def _stored_value(self, cell: Element, kind: str) -> str:
        if kind == "inlineStr":
            return "".join(map(_plain_text, cell.findall(_INLINE)))
        if not (stored := cell.findtext(_VALUE)):
            return ""
        if kind == "s":
            found = self._scratch.execute("SELECT text FROM strings WHERE id = ?", (int(stored),))
            return str(found.fetchone()[0])
        if kind == "b":
            return "TRUE" if stored in ("1", "true") else "FALSE"
        return stored if kind == "n" else unescape(stored)

    def _display(self, stored: str, kind: str, style: int) -> str:
        number_format = self._compile(self._codes[style] if self._codes else "General")
        if kind == "d":  # A date in ISO 8601, where Excel itself stores a count of days.
            stored = str(to_excel(from_ISO8601(stored), self._epoch))  # type: ignore[no-untyped-call]
        elif kind != "n":
            return number_format.display_text(stored)
        return number_format.display_number(stored)


def _format_codes(archive: ZipFile, region: str) -> list[str]:
    """Return the number format code of each cell style, by the style's index."""
    codes = builtin_format_codes(region)
    for each in _children(archive, ARC_STYLE, "numFmts"):
        codes[int(each.attrib["numFmtId"])] = each.attrib["formatCode"]
    styles = _children(archive, ARC_STYLE, "cellXfs")
    return [codes.get(int(style.get("numFmtId", 0)), "General") for style in styles]


def _children(archive: ZipFile, part: str, parent: str) -> Iterator[Element]:
    with archive.open(part) as xml:
        yield from stream_children(xml, _NS + parent)


def _plain_text(string: Element) -> str:
    """Join a string's runs of rich text, leaving out its phonetic guide."""
    runs = (run.findtext(_TEXT, "") for run in string.findall(_RUN))
    return unescape(string.findtext(_TEXT, "") + "".join(runs))
