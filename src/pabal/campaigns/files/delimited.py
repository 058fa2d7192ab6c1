"""CSV and its relatives."""

import csv
import re
from collections.abc import Iterator
from functools import partial
from typing import IO

from charset_normalizer import from_bytes

from pabal.campaigns.files.table import MAX_ROWS, BadFile, Row, Table, check_size

MAX_ROW_CHARACTERS = 1 << 20

_SEPARATORS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars"}
_ENCODINGS = ["utf_8", "utf_16", "cp949"]
"""Nearly any bytes are valid CP1252, so with that among them Korean names would be garbled."""
_BLOCK = 1 << 16
_SEPARATOR_HINT = re.compile(r'"?sep=."?\s*', re.IGNORECASE)
_NOT_TEXT = re.compile("[\0\udc80-\udcff]")
_SAVE_AGAIN = "save it as CSV UTF-8 or as xlsx, or name its `encoding` (--encoding)"


def delimited_tables(file: IO[bytes], encoding: str | None) -> list[Table]:
    """One for each separator. The header tells which is right."""
    encoding = encoding or _encoding_of(file)
    name = encoding.upper().replace("_", "-")
    return [
        Table(f"{name} text with {word}", partial(_rows, file, encoding, name, separator))
        for separator, word in _SEPARATORS.items()
    ]


def may_have_too_many_rows(file: IO[bytes]) -> bool:
    """By its line breaks, of which a quoted cell can hold any number."""
    file.seek(0)
    blocks = iter(partial(file.read, _BLOCK), b"")
    return sum(max(block.count(b"\n"), block.count(b"\r")) for block in blocks) >= MAX_ROWS


def _encoding_of(file: IO[bytes]) -> str:
    # Lists of tokens look like a mess to the library, so it is told to reject nothing for that.
    match = from_bytes(
        _sample(file), cp_isolation=_ENCODINGS, threshold=1e9, preemptive_behaviour=False
    ).best()
    if match is None:
        raise BadFile(f"the file is not text in UTF-8, UTF-16 or CP949; {_SAVE_AGAIN}")
    return match.encoding


def _sample(file: IO[bytes]) -> bytes:
    """A part that can tell encodings apart, as ASCII cannot, and that splits no character."""
    file.seek(0)
    blocks = iter(partial(file.read, _BLOCK), b"")
    sample = next((block for block in blocks if not block.isascii()), b"")
    while not sample[-2:].isascii() and len(sample) < 2 * _BLOCK and (more := file.read(2)):
        sample += more
    return sample


def _rows(file: IO[bytes], encoding: str, name: str, separator: str) -> Iterator[Row]:
    number = taken = 0

    def lines() -> Iterator[str]:
        nonlocal taken
        line = text.readline(MAX_ROW_CHARACTERS).removeprefix("\ufeff")
        if _SEPARATOR_HINT.fullmatch(line):  # Excel neither shows nor counts it.
            line = text.readline(MAX_ROW_CHARACTERS)
        while line:
            if (taken := taken + len(line)) >= MAX_ROW_CHARACTERS:
                raise BadFile(f"row {number + 1:,} is over {MAX_ROW_CHARACTERS:,} characters long")
            if _NOT_TEXT.search(line):
                raise BadFile(f"row {number + 1:,} is not {name} text; {_SAVE_AGAIN}")
            yield line
            line = text.readline(MAX_ROW_CHARACTERS)

    with open(
        file.fileno(), encoding=encoding, errors="surrogateescape", newline="", closefd=False
    ) as text:
        text.seek(0)
        try:
            # Strict, since a quote left open would otherwise swallow the rows after it.
            for cells in csv.reader(
                lines(), delimiter=separator, skipinitialspace=True, strict=True
            ):
                number, taken = number + 1, 0
                check_size(number, len(cells), max(map(len, cells), default=0))
                yield Row(number, cells)
        except csv.Error:
            cause = "a quotation mark that is never closed or has text after it, or a huge cell"
            raise BadFile(f"row {number + 1:,} has {cause}") from None
        except UnicodeError:
            raise BadFile(f"after row {number:,} the file is not {name}; {_SAVE_AGAIN}") from None
