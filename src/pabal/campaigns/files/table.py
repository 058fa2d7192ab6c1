"""What every kind of file is read into, and the limits that all must keep."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

MAX_FILE_BYTES = 1 << 30
MAX_ROWS = 5_000_000
MAX_COLUMNS = 500
MAX_CELL = 32_767
"""Characters, as in Excel."""
HEADER_WITHIN = 50
"""The header is among so many first rows."""


class BadFile(Exception):
    """No row of the file can be trusted. The text names the cause, and quotes no recipient."""


class Row(NamedTuple):
    number: int
    """As a spreadsheet shows it."""
    cells: list[str]
    hidden: bool = False


class Table(NamedTuple):
    """One way to read a file: a sheet of it, or its text split at one kind of separator."""

    source: str
    rows: Callable[[], Iterator[Row]]
    """Starts again at each call, which spoils earlier iterators. They raise `BadFile`."""
    is_sheet: bool = False


def check_size(row: int, columns: int, longest_cell: int) -> None:
    if row > MAX_ROWS:
        raise BadFile(f"the file has more than {MAX_ROWS:,} rows; split it")
    if columns > MAX_COLUMNS:
        raise BadFile(f"row {row:,} has more than {MAX_COLUMNS} columns")
    if longest_cell > MAX_CELL:
        raise BadFile(f"row {row:,} has a cell of more than {MAX_CELL:,} characters")
