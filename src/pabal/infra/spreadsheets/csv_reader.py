"""Reads CSV, and text that is separated by semicolons, tabs or bars."""

import csv
import re
from collections.abc import Collection, Iterator
from functools import partial
from itertools import dropwhile, islice
from typing import IO

import chardet

from pabal.infra.spreadsheets.table import MAX_ROWS, BadFile, Row, check_size

MAX_ROW_CHARACTERS = 1 << 20

_SEPARATORS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars"}
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "cp949"]
"""CP1252 is left out: nearly any bytes are valid in it, so Korean names could be garbled."""
_BLOCK_BYTES = 1 << 16
_SAMPLE_BLOCKS = 3
_SEPARATOR_HINT = re.compile(r'"?sep=."?\s*', re.IGNORECASE)
_NOT_TEXT = re.compile("[\0\udc80-\udcff]")
_SAVE_AGAIN = "save it as CSV UTF-8 or as xlsx, or name its encoding"


def csv_tables(file: IO[bytes], encoding: str | None, max_rows: int) -> list["CsvTable"]:
    """Return one table for each separator. The header search then picks the right one."""
    encoding = encoding or _detect_encoding(file)
    return [CsvTable(file, encoding, separator, max_rows) for separator in _SEPARATORS]


def may_have_too_many_rows(file: IO[bytes]) -> bool:
    """Whether the file has `MAX_ROWS` line breaks. Those inside quoted cells count too."""
    return sum(max(block.count(b"\n"), block.count(b"\r")) for block in _blocks(file)) >= MAX_ROWS


def _blocks(file: IO[bytes]) -> Iterator[bytes]:
    file.seek(0)
    return iter(partial(file.read, _BLOCK_BYTES), b"")


def _detect_encoding(file: IO[bytes]) -> str:
    # ASCII says nothing of the encoding, and a list may have megabytes of it before any name.
    sample = b"".join(islice((b for b in _blocks(file) if not b.isascii()), _SAMPLE_BLOCKS))
    # chardet finds no match for CP949 with few distinct syllables. Every row is validated later.
    encoding = chardet.detect(
        sample, include_encodings=_ENCODINGS, no_match_encoding="cp949", compat_names=False
    )["encoding"]
    if encoding is None:
        raise BadFile(f"the file is not text in UTF-8, UTF-16 or CP949; {_SAVE_AGAIN}")
    return encoding


class CsvTable:
    """A text file, read in one encoding and split at one separator."""

    is_sheet = False

    def __init__(self, file: IO[bytes], encoding: str, separator: str, max_rows: int) -> None:
        self._max_rows = max_rows
        self._file = file
        self._encoding = encoding
        self._encoding_name = encoding.upper().removesuffix("-SIG")
        self._separator = separator
        self.source = f"{self._encoding_name} text with {_SEPARATORS[separator]}"

    def data_rows(self, header_row: int, columns: Collection[int]) -> Iterator[Row]:
        return dropwhile(lambda row: row.number <= header_row, self.rows())

    def rows(self) -> Iterator[Row]:
        number = row_length = 0
        name = self._encoding_name

        def lines() -> Iterator[str]:
            nonlocal row_length
            line = text.readline(MAX_ROW_CHARACTERS).removeprefix("\ufeff")
            if _SEPARATOR_HINT.fullmatch(line):  # Excel neither shows nor counts this line.
                line = text.readline(MAX_ROW_CHARACTERS)
            while line:
                if (row_length := row_length + len(line)) >= MAX_ROW_CHARACTERS:
                    limit = f"{MAX_ROW_CHARACTERS:,} characters"
                    raise BadFile(f"row {number + 1:,} is over {limit} long")
                if _NOT_TEXT.search(line):
                    cause = f"is not {name} text, so the file has another encoding, or mixes two"
                    raise BadFile(f"row {number + 1:,} {cause}; {_SAVE_AGAIN}")
                yield line
                line = text.readline(MAX_ROW_CHARACTERS)

        with open(
            self._file.fileno(),
            encoding=self._encoding,
            errors="surrogateescape",
            newline="",
            closefd=False,
        ) as text:
            text.seek(0)
            try:
                # Strict, since a quote left open would otherwise swallow the rows after it.
                for cells in csv.reader(
                    lines(), delimiter=self._separator, skipinitialspace=True, strict=True
                ):
                    number, row_length = number + 1, 0
                    check_size(number, len(cells), max(map(len, cells), default=0), self._max_rows)
                    yield Row(number, cells)
            except csv.Error:
                cause = "a quotation mark that is never closed or has text after it, or a huge cell"
                raise BadFile(f"row {number + 1:,} has {cause}") from None
            except UnicodeError:
                cause = f"after row {number:,} the file is not {name}"
                raise BadFile(f"{cause}; {_SAVE_AGAIN}") from None
