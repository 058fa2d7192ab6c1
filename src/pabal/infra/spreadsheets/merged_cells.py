"""Finds a sheet's merged ranges, and copies each range's value into the cells that it covers."""

import re
from collections.abc import Collection, Iterable, Iterator
from typing import IO, NamedTuple

from openpyxl.utils.cell import column_index_from_string

from pabal.infra.spreadsheets.table import BadFile, Row

MAX_MERGED_RANGES = 200_000

_BLOCK_BYTES = 1 << 20
_LONGEST_TAG = 256
_MERGE_TAG = re.compile(
    rb"""<(?:\w+:)?mergeCell\s+ref\s*=\s*["']([A-Z]{1,3})(\d{1,9}):([A-Z]{1,3})(\d{1,9})["']"""
)


class MergedRange(NamedTuple):
    """A rectangle of merged cells. Rows count from 1, and columns from 0."""

    top: int
    bottom: int
    left: int
    right: int


def read_merged_ranges(sheet: IO[bytes]) -> list[MergedRange]:
    """Return the merged ranges in a sheet's XML, from the top down.

    They are stored after the last row. Searching the bytes avoids parsing every row twice.
    """
    ranges: list[MergedRange] = []
    unsearched = b""
    while block := sheet.read(_BLOCK_BYTES):
        block, end = unsearched + block, 0
        for tag in _MERGE_TAG.finditer(block) if b"mergeCell" in block else ():
            left, right = (column_index_from_string(tag[n].decode()) - 1 for n in (1, 3))
            ranges.append(MergedRange(int(tag[2]), int(tag[4]), left, right))
            end = tag.end()
        if len(ranges) > MAX_MERGED_RANGES:
            limit = f"{MAX_MERGED_RANGES:,} merged ranges"
            raise BadFile(f"a sheet has more than {limit}; unmerge and fill them")
        unsearched = block[end:][-_LONGEST_TAG:]
    return sorted(ranges)


def fill_merged_cells(
    rows: Iterable[Row], ranges: list[MergedRange], columns: Collection[int]
) -> Iterator[Row]:
    """Give each cell in `columns` the value of the range that covers it, if there is one.

    `ranges` are sorted from the top down. Empty rows stay empty, and the work does not depend on a
    range's size, so a range of a million rows adds nothing.
    """
    upcoming = ranges[::-1]
    covered: dict[int, tuple[int, str]] = {}  # By column: the range's last row, and its value.
    for row in rows:
        cells = row.cells
        while upcoming and upcoming[-1].top <= row.number:
            top, bottom, left, right = upcoming.pop()
            value = cells[left] if top == row.number and left < len(cells) else ""
            covered |= {column: (bottom, value) for column in columns if left <= column <= right}
        if covered and any(cells):
            for column, (bottom, value) in covered.items():
                if row.number <= bottom:
                    cells += [""] * (column + 1 - len(cells))
                    cells[column] = value
        yield row
