"""Turns the rows of a campaign's file into validated messages, or says why each is bad."""

from collections.abc import Callable, Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from pabal.campaigns.chunks import RowToSend
from pabal.campaigns.header import FileLayout
from pabal.campaigns.views import BadRow, CampaignRequest
from pabal.delivery.intake.contents import texts_of
from pabal.delivery.intake.validation import Target, Templates, Validator, ValidRequest
from pabal.domain.messages import InvalidField, RecipientKind
from pabal.infra.request_fields import parameter
from pabal.infra.spreadsheets.cell_repair import (
    is_ambiguous_phone,
    repair_cell,
    strip_amount_format,
)
from pabal.infra.spreadsheets.table import Row
from pabal.infra.unicode import composed

_AMBIGUOUS_PHONE = "may have lost a leading 0 or a leading +, and both give a real number; add it"
_SHORTEST_VALUE = "1"


class GoodRow(Struct, frozen=True, gc=False):
    """A row that can be sent, with its message and about how many bytes that has."""

    entry: RowToSend
    target: Target
    size: int


class _RowRefused(Exception):
    """Why a row cannot be sent."""


class RowChecker:
    """Validates many rows as one request, and splits it only to find the bad ones."""

    def __init__(
        self,
        layout: FileLayout,
        request: CampaignRequest,
        names: list[str],
        templates: Templates,
        validator: Validator,
        check_numbers: Callable[[ValidRequest], None],
    ) -> None:
        self._layout = layout
        self._message = request.message_to([])
        self._variables = [(n, layout.variables.get(n), request.variables.get(n)) for n in names]
        self._width = None if layout.table.is_sheet else len(layout.header.cells)
        texts = texts_of(self._message, templates)
        self._is_liquid, self._locales = texts.is_liquid, texts.locales
        self._templates = templates
        self._validator = validator
        self._check_numbers = check_numbers
        self._first_refused_text: tuple[RowToSend, str] | None = None

    def check(self, rows: Sequence[Row]) -> list[GoodRow | BadRow]:
        """Return what becomes of each row, in order."""
        entries = list(map(self._entry, rows))
        checked = self._checked([each for each in entries if type(each) is RowToSend])
        return [each if type(each) is BadRow else next(checked) for each in entries]

    def fault_in_text(self) -> InvalidField | None:
        """Return the first refusal of a row's text, if the shortest values would not avoid it."""
        if self._first_refused_text is None:
            return None
        entry, field = self._first_refused_text
        shortest = dict.fromkeys(entry.variables or (), _SHORTEST_VALUE)
        try:
            self._validate([replace(entry, variables=shortest or None)])
        except InvalidField as error:
            return error if error.field == field else None
        return None

    def _checked(self, entries: list[RowToSend]) -> Iterator[GoodRow | BadRow]:
        if not entries:
            return
        try:
            valid = self._validate(entries)
        except InvalidField as error:
            if len(entries) == 1:
                yield self._refusal(entries[0], error)
                return
        else:
            size = valid.size // len(entries)
            for entry, target in zip(entries, valid.targets, strict=True):
                if entry.kind == "phone" and is_ambiguous_phone(entry.to, target.to):
                    yield self._refusal(entry, InvalidField("to", _AMBIGUOUS_PHONE))
                else:
                    yield GoodRow(replace(entry, to=target.to), target, size)
            return
        step = max(len(entries) // 7, 1)
        for start in range(0, len(entries), step):
            yield from self._checked(entries[start : start + step])

    def _validate(self, entries: list[RowToSend]) -> ValidRequest:
        for entry in entries:
            if entry.kind == "user":
                parameter(entry.to, "to")
        message = replace(self._message, to=[entry.recipient() for entry in entries])
        valid = self._validator.message(message, self._templates)
        for locale in self._locales:  # A user's own is read when their row is queued.
            if readers := [replace(each, locale=locale) for each in message.to if each.user]:
                self._validator.message(replace(message, to=readers), self._templates)
        self._check_numbers(valid)
        return valid

    def _refusal(self, entry: RowToSend, error: InvalidField) -> BadRow:
        field = error.field
        if field.startswith("to"):
            field = self._layout.heading(self._layout.recipients[entry.kind])
        elif self._first_refused_text is None:
            self._first_refused_text = entry, field
        return BadRow(entry.row, f"{field}: {error}")

    def _entry(self, row: Row) -> RowToSend | BadRow:
        number, cells = row.number, row.cells
        if row.hidden:
            return BadRow(number, "is hidden or filtered out; show it, delete it, or skip bad rows")
        if self._width and len(cells) > self._width and "".join(cells[self._width :]).strip():
            reason = "has more cells than the header; put quotes around text with separators"
            return BadRow(number, reason)
        try:
            kind, to = self._recipient(cells)
            return RowToSend(number, kind, to, self._values(cells))
        except _RowRefused as refusal:
            return BadRow(number, str(refusal))

    def _recipient(self, cells: Sequence[str]) -> tuple[RecipientKind, str]:
        columns = self._layout.recipients
        given = {}
        for kind, column in columns.items():
            if text := self._cell(cells, column):
                given[kind] = text
        if len(given) > 1:
            given.pop("user", None)
        if len(given) != 1:
            headings = ", ".join(self._layout.heading(columns[kind]) for kind in given or columns)
            raise _RowRefused(f"{headings}: {'only one may be filled in' if given else 'is empty'}")
        kind, text = given.popitem()
        return kind, strip_amount_format(text) if kind == "phone" else text

    def _values(self, cells: Sequence[str]) -> dict[str, str] | None:
        values = {}
        for name, column, default in self._variables:
            text = "" if column is None else self._cell(cells, column).replace("\r\n", "\n")
            if self._is_liquid and not text:  # The template says whether it needs a value.
                continue
            if (value := composed(text) or default) is None:
                raise _RowRefused(f"{name}: is empty, and the text has #{{{name}}}")
            values[name] = value
        return values or None

    def _cell(self, cells: Sequence[str], column: int) -> str:
        try:
            return repair_cell(cells[column].strip()) if column < len(cells) else ""
        except ValueError as error:
            raise _RowRefused(f"{self._layout.heading(column)}: {error}") from None
