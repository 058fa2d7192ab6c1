"""xlsx. openpyxl reads the package and its styles, and the cells are streamed here.

Even when read-only, openpyxl keeps every shared string and something of every row in memory, and
does not say which rows a filter hides.
"""

import math
import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, time
from functools import lru_cache, partial
from typing import IO
from xml.etree.ElementTree import Element, ParseError, iterparse
from zipfile import BadZipFile, ZipFile

from openpyxl.reader.excel import ExcelReader
from openpyxl.styles.numbers import BUILTIN_FORMATS, is_date_format
from openpyxl.utils.cell import column_index_from_string
from openpyxl.utils.datetime import from_excel
from openpyxl.utils.escape import unescape
from openpyxl.xml.constants import ARC_STYLE, SHARED_STRINGS, SHEET_MAIN_NS

from pabal.campaigns.files.numbers import shown
from pabal.campaigns.files.table import MAX_FILE_BYTES, BadFile, Row, Table, check_size

MAX_SHEETS = 100
MAX_COMPRESSION = 100
"""Real sheets shrink to about a tenth."""
MAX_ROW_BYTES = 4 << 20
"""Of XML, which is held whole while it is read."""

_HARMLESS_BYTES = 8 << 20
_NS = f"{{{SHEET_MAIN_NS}}}"
_VALUE, _TEXT, _RUN = f"{_NS}v", f"{_NS}t", f"{_NS}r"
_EAST_ASIAN_DATES = dict.fromkeys((*range(27, 37), *range(50, 59)), "yyyy-mm-dd")
_DAMAGE = (BadZipFile, ParseError, zlib.error, ArithmeticError, EOFError, OSError, RuntimeError)
_NONSENSE = (AttributeError, LookupError, TypeError, ValueError, sqlite3.DataError)


@contextmanager
def _understood() -> Iterator[None]:
    try:
        yield
    except (*_DAMAGE, *_NONSENSE):
        raise BadFile("the file is damaged, or is no xlsx workbook; save it as xlsx") from None


def workbook_tables(file: IO[bytes], sheet: str | None, scratch: sqlite3.Connection) -> list[Table]:
    """The sheet of that name, or else all that are visible. Strings are kept in `scratch`."""
    with _understood():
        _check_unpacked_size(ZipFile(file))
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
        cells = _Cells(reader, scratch)
    return [Table(f"sheet {name!r}", partial(cells.rows, part), True) for name, part in chosen]


def _check_unpacked_size(archive: ZipFile) -> None:
    """The sizes can be believed, since `zipfile` stops reading a part at its declared size."""
    packed = sum(part.compress_size for part in archive.infolist())
    unpacked = sum(part.file_size for part in archive.infolist())
    if unpacked > min(MAX_FILE_BYTES, max(_HARMLESS_BYTES, packed * MAX_COMPRESSION)):
        raise BadFile(
            f"the workbook unpacks to {unpacked:,} bytes; the limit is {MAX_COMPRESSION} times its"
            f" size, and {MAX_FILE_BYTES:,}; save the list as CSV"
        )


class _Cells:
    def __init__(self, reader: ExcelReader, scratch: sqlite3.Connection) -> None:
        self._archive = reader.archive
        self._epoch = reader.wb.epoch
        self._formats = self._number_formats() if ARC_STYLE in reader.valid_files else []
        self._scratch = scratch
        scratch.execute("CREATE TABLE strings (id INTEGER PRIMARY KEY, text TEXT)")
        if part := reader.package.find(SHARED_STRINGS):  # type: ignore[no-untyped-call]
            strings = map(_text, self._children(part.PartName[1:], "sst"))
            scratch.executemany("INSERT INTO strings VALUES (?, ?)", enumerate(strings))

    def rows(self, part: str) -> Iterator[Row]:
        number = 0
        with _understood():
            for row in self._children(part, "sheetData"):
                previous, number = number, int(row.get("r", number + 1))
                if number <= previous:
                    raise ValueError("rows are out of order")
                check_size(number, 0, 0)
                yield Row(number, self._cells(row, number), row.get("hidden") in ("1", "true"))

    def _cells(self, row: Element, number: int) -> list[str]:
        cells: list[str] = []
        column = 0
        for cell in row.findall(f"{_NS}c"):
            letters = cell.get("r", "").rstrip("0123456789")
            column = column_index_from_string(letters) if letters else column + 1
            if text := self._value(cell):
                check_size(number, column, len(text))
                cells += [""] * (column - len(cells))
                cells[column - 1] = text
        return cells

    def _value(self, cell: Element) -> str:
        kind, stored = cell.get("t", "n"), cell.findtext(_VALUE)
        if kind == "inlineStr":
            return "".join(map(_text, cell.findall(f"{_NS}is")))
        if not stored:
            return ""
        if kind == "s":
            found = self._scratch.execute("SELECT text FROM strings WHERE id = ?", (int(stored),))
            return str(found.fetchone()[0])
        if kind == "b":
            return "TRUE" if stored == "1" else "FALSE"
        if kind != "n":
            return unescape(stored)
        number_format = self._formats[int(cell.get("s", 0))] if self._formats else "General"
        if _is_date(number_format) and 0 <= float(stored) < 2_958_466:  # Until the year 10000.
            return _date_text(from_excel(float(stored), self._epoch))
        return shown(stored, number_format)

    def _number_formats(self) -> list[str]:
        """By a cell's style."""
        codes: dict[int, str] = {**BUILTIN_FORMATS, **_EAST_ASIAN_DATES}
        for each in self._children(ARC_STYLE, "numFmts"):
            codes[int(each.attrib["numFmtId"])] = each.attrib["formatCode"]
        styles = self._children(ARC_STYLE, "cellXfs")
        return [codes.get(int(style.get("numFmtId", 0)), "General") for style in styles]

    def _children(self, part: str, parent: str) -> Iterator[Element]:
        """Each is forgotten once it has been given."""
        path: list[Element] = []
        wanted, depth = _NS + parent, math.inf
        with self._archive.open(part) as opened:
            source = _Rationed(opened)
            for event, element in iterparse(source, ("start", "end")):
                if event == "start":
                    path.append(element)
                    if element.tag == wanted:
                        depth = len(path)
                    continue
                if path.pop().tag == wanted or not path:
                    return
                if len(path) == depth:
                    yield element
                if len(path) <= depth:
                    path[-1].clear()
                    source.taken = 0


class _Rationed:
    """A part, of which only so much may be read before `taken` is set back."""

    def __init__(self, part: IO[bytes]) -> None:
        self._part = part
        self.taken = 0

    def read(self, size: int = -1) -> bytes:
        piece = self._part.read(size)
        self.taken += len(piece)
        if self.taken > MAX_ROW_BYTES:
            raise BadFile(f"the workbook has a row or a text of over {MAX_ROW_BYTES:,} bytes")
        return piece


_is_date = lru_cache(256)(is_date_format)


def _text(string: Element) -> str:
    """Its runs of rich text joined, and its phonetic guide left out."""
    runs = (run.findtext(_TEXT, "") for run in string.findall(_RUN))
    return unescape(string.findtext(_TEXT, "") + "".join(runs))


def _date_text(moment: object) -> str:
    if isinstance(moment, datetime) and moment.time() == time():
        return str(moment.date())
    return str(moment).partition(".")[0].removesuffix(":00")
