"""Finds the header among a file's first rows, and in it the columns that a campaign needs."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

from pabal.campaigns.views import CampaignRequest
from pabal.channels.registry import CHANNELS
from pabal.domain.messages import RecipientKind
from pabal.infra.spreadsheets.headings import RECIPIENT_HEADINGS, normalize_heading
from pabal.infra.spreadsheets.table import HEADER_WITHIN, BadFile, Row, Table

_ANY_RECIPIENT = {"to", "recipient"}
_LONGEST_HEADING = 255
_PHONE_OR_EMAIL = re.compile(r"[\s+('=\"]*(\d[\s().,-]{0,3}){9,15}\"?|[^\s@]+@[^\s@.]+\.[^\s@]+")


class FileLayout(NamedTuple):
    """Where a file's header is, and which columns hold the recipients and the variables."""

    table: Table
    header: Row
    recipients: dict[RecipientKind, int]
    """The column of each kind of recipient."""
    variables: dict[str, int]

    def heading(self, column: int) -> str:
        return self.header.cells[column].strip()


class _HeaderCandidate(NamedTuple):
    """A row that may be the header, with every column that matches each name."""

    table: Table
    header: Row
    recipients: dict[RecipientKind, list[int]]
    variables: dict[str, list[int]]


def find_layout(
    tables: Sequence[Table],
    request: CampaignRequest,
    names: Sequence[str],
    *,
    are_optional: bool = False,
) -> FileLayout:
    """Find the header, and the columns of the recipients and of the variables in `names`.

    Raises `BadFile` if there is no header, or if several sheets or columns match equally well.
    """
    faults: list[BadFile] = []
    candidates = []
    for table in tables:
        try:
            if found := _best_header(table, request, names):
                candidates.append(found)
        except BadFile as fault:  # Perhaps only with this separator, or on a sheet of notes.
            faults.append(fault)
    if not candidates:
        raise faults[0] if faults else _no_header_error(request)
    if len(candidates) > 1 and tables[0].is_sheet:
        sheets = " and ".join(candidate.table.source for candidate in candidates)
        raise BadFile(f"{sheets} each have recipients; name the sheet to use")
    return _unambiguous_layout(max(candidates, key=_score), request, are_optional)


def _best_header(
    table: Table, request: CampaignRequest, names: Sequence[str]
) -> _HeaderCandidate | None:
    """Return the row that best fits as the header. The first match may be a title: "Phone"."""
    candidates = []
    try:
        for row in takewhile(lambda row: row.number <= HEADER_WITHIN, table.rows()):
            recipients = _recipient_columns(row.cells, request)
            if recipients and (request.columns or not _holds_an_address(row)):
                variables = {name: _columns_named(name, row.cells) for name in names}
                candidates.append(_HeaderCandidate(table, row, recipients, variables))
    except BadFile:
        if not candidates:
            raise
    return max(candidates, key=_score, default=None)


def _holds_an_address(row: Row) -> bool:
    """Whether the row is data, in which a word such as "Mobile" is a label and not a heading."""
    short = (cell.strip() for cell in row.cells if len(cell) <= _LONGEST_HEADING)
    return any(map(_PHONE_OR_EMAIL.fullmatch, short))


def _score(candidate: _HeaderCandidate) -> tuple[int, int]:
    """Rank a candidate by the variables that it names, then by having more than one cell.

    The first of equals wins, so a row of data never wins just by having more cells.
    """
    several_cells = sum(map(bool, candidate.header.cells)) > 1
    return sum(map(bool, candidate.variables.values())), several_cells


def _recipient_kinds(request: CampaignRequest) -> tuple[RecipientKind, ...]:
    """Return the kinds of recipient that the campaign's channel can reach, the usual one first."""
    channel = CHANNELS[request.channel]
    kinds = [kind.name for kind in channel.address_kinds]
    if not channel.to_devices:
        return (*kinds, "user")
    return ("user",) if request.fallback else ("user", *kinds)


def _recipient_columns(
    cells: Sequence[str], request: CampaignRequest
) -> dict[RecipientKind, list[int]]:
    if request.columns:
        named = {kind: _columns_named(name, cells) for kind, name in request.columns.items()}
        return named if all(named.values()) else {}
    kinds = _recipient_kinds(request)
    found = {
        kind: list(_matching_columns(RECIPIENT_HEADINGS[kind].split(), cells)) for kind in kinds
    }
    if not any(found.values()):
        found[kinds[0]] = list(_matching_columns(_ANY_RECIPIENT, cells))
    if not CHANNELS[request.channel].to_devices and found[kinds[0]]:
        del found["user"]  # Beside addresses, it may be another system's ids.
    return {kind: columns for kind, columns in found.items() if columns}


def _columns_named(name: str, cells: Sequence[str]) -> list[int]:
    exact = [column for column, cell in enumerate(cells) if cell.strip() == name]
    return exact or list(_matching_columns([normalize_heading(name)], cells))


def _matching_columns(names: Iterable[str], cells: Sequence[str]) -> Iterator[int]:
    # Long cells are skipped, since Unicode normalization can take quadratic time.
    short = ((n, cell) for n, cell in enumerate(cells) if 0 < len(cell) <= _LONGEST_HEADING)
    return (column for column, cell in short if normalize_heading(cell) in names)


def _unambiguous_layout(
    candidate: _HeaderCandidate, request: CampaignRequest, are_optional: bool
) -> FileLayout:
    """Return the layout if each name has exactly one column, or else raise `BadFile`."""
    table, header, recipients, variables = candidate
    where = f"the header in row {header.number}"

    def listed(columns: Iterable[int]) -> str:
        return ", ".join(repr(cell[:40]) for c in columns if (cell := header.cells[c].strip()))

    for kind, columns in recipients.items():
        if len(columns) > 1:
            remedy = "name the recipients' column, or rename the others"
            raise BadFile(f"{where} has several {kind} columns: {listed(columns)}; {remedy}")
    for name, columns in variables.items():
        if len(columns) > 1:
            raise BadFile(f"{where} has several columns for #{{{name}}}; rename all but one")
        if not (columns or are_optional or name in request.variables):
            headings = listed(range(len(header.cells)))
            raise BadFile(f"the text has #{{{name}}}, but {where} has only {headings}")
    return FileLayout(
        table,
        header,
        {kind: columns[0] for kind, columns in recipients.items()},
        {name: columns[0] for name, columns in variables.items() if columns},
    )


def _no_header_error(request: CampaignRequest) -> BadFile:
    kinds = _recipient_kinds(request)
    wanted = " and ".join(map(repr, request.columns.values())) or " or ".join(map(repr, kinds))
    return BadFile(
        f"none of the first {HEADER_WITHIN} rows is a header with the column {wanted}; add one,"
        " or name the recipients' column"
    )
