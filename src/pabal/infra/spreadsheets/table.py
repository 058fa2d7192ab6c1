"""The interface that the CSV and xlsx readers share, and the limits that both enforce."""

from collections.abc import Collection, Iterator
from typing import NamedTuple, Protocol

MAX_FILE_BYTES = 1 << 30
MAX_ROWS = 5_000_000
MAX_COLUMNS = 500
MAX_CELL = 32_767
"""The most characters in a cell, as in Excel."""
HEADER_WITHIN = 50
"""How many rows from the top are searched for the header."""


class BadFile(Exception):
    """The whole file is refused. The message names the cause and never quotes a recipient."""


class Row(NamedTuple):
    number: int
    """The row number that a spreadsheet shows, starting at 1."""
    cells: list[str]
    hidden: bool = False


class Table(Protocol):
    """One way to read a file: a sheet of a workbook, or text split at one kind of separator.

    Both methods read from the start of the file, so only the newest iterator may be used.
    Iterating raises `BadFile` when it reaches damage or a limit.
    """

    source: str
    """A description for the dry run, such as "sheet 'March'" or "CP949 text with commas"."""
    is_sheet: bool

    def rows(self) -> Iterator[Row]:
        """Yield every row, for the header search. Number formats are not applied."""

    def data_rows(self, header_row: int, columns: Collection[int]) -> Iterator[Row]:
        """Yield the rows below the header, with `columns` as a spreadsheet displays them."""


def check_size(row: int, columns: int, longest_cell: int, max_rows: int = MAX_ROWS) -> None:
    """Raise `BadFile` if the row's number, width or longest cell is over its limit."""
    if row > max_rows:
        raise BadFile(f"the file has more than {max_rows:,} rows; split it")
    if columns > MAX_COLUMNS:
        raise BadFile(f"row {row:,} has more than {MAX_COLUMNS} columns")
    if longest_cell > MAX_CELL:
        raise BadFile(f"row {row:,} has a cell of more than {MAX_CELL:,} characters")
