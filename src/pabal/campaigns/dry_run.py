"""The dry run: validates every row of a file, in constant memory. It blocks."""

import sqlite3
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from hashlib import blake2b
from typing import IO

from msgspec.structs import replace

from pabal.campaigns.chunks import MAX_CHUNK_BYTES, Chunk, RowOutcomes, RowToSend, chunk_of
from pabal.campaigns.header import FileLayout, find_layout
from pabal.campaigns.views import BAD_ROWS_LISTED, SAMPLES, BadRow, CampaignRequest, Report, Sample
from pabal.channels.destinations import TextDestinations
from pabal.channels.registry import CHANNELS
from pabal.delivery.intake.contents import texts_of, variables_of
from pabal.delivery.intake.key_limits import check_destinations
from pabal.delivery.intake.requests import MAX_RECIPIENTS
from pabal.delivery.intake.validation import Templates, Validator, ValidRequest
from pabal.domain.masking import masked
from pabal.domain.messages import UNRESTRICTED, InvalidField, Reach, RecipientKind
from pabal.domain.money import to_number
from pabal.infra.request_fields import parameter
from pabal.infra.spreadsheets.cell_repair import (
    is_ambiguous_phone,
    repair_cell,
    strip_amount_format,
)
from pabal.infra.spreadsheets.csv_reader import may_have_too_many_rows
from pabal.infra.spreadsheets.file_types import open_tables
from pabal.infra.spreadsheets.table import BadFile, Row
from pabal.infra.unicode import composed
from pabal.settings import Settings
from pabal.usage.pricing import PriceList

_AMBIGUOUS_PHONE = "may have lost a leading 0 or a leading +, and both give a real number; add it"


def check_file(
    file: IO[bytes],
    request: CampaignRequest,
    templates: Templates,
    validator: Validator,
    settings: Settings,
    reach: Reach = UNRESTRICTED,
) -> Iterator[tuple[Chunk, Report]]:
    """Yield each chunk of checked rows, with the report so far. Raises `BadFile`."""
    names = variables_of(request.message_to([]), templates)
    channels = (CHANNELS[name] for name in (request.channel, *request.fallback))
    if any(each.needs_approved_template for each in channels):  # Its buttons may use any variable.
        names += [name for name in request.variables if name not in names]
    # An empty name gives a private temporary database, deleted when it is closed.
    with closing(sqlite3.connect("")) as scratch:
        tables = open_tables(file, request.encoding, request.sheet, settings.region, scratch)
        is_liquid = texts_of(request.message_to([]), templates).is_liquid
        layout = find_layout(tables, request, names, are_optional=is_liquid)
        if not layout.table.is_sheet and may_have_too_many_rows(file):
            deque(layout.table.rows(), maxlen=0)  # Reading alone finds out in a tenth of the time.
        check_number = partial(
            check_destinations, TextDestinations(settings), countries=reach.countries
        )
        checker = _RowChecker(layout, request, names, templates, validator, check_number)
        builder = _ReportBuilder(layout, scratch, None if reach.test else PriceList(settings))
        columns = {*layout.recipients.values(), *layout.variables.values()}
        for row in layout.table.data_rows(layout.header.number, columns):
            if not any(map(str.strip, row.cells)):
                continue
            try:
                builder.add_good(*checker.entry(row))
            except _RowRefused as reason:
                builder.add_bad(row.number, str(reason))
            if builder.is_full():
                yield builder.flush()
        if not builder.report.rows:
            raise BadFile(f"the file has no rows below its header, in row {layout.header.number}")
        if builder.waiting:
            yield builder.flush()


class _RowRefused(Exception):
    """Why a row cannot be sent."""


class _RowChecker:
    """Turns a row into a validated message, or raises `_RowRefused`."""

    def __init__(
        self,
        layout: FileLayout,
        request: CampaignRequest,
        names: list[str],
        templates: Templates,
        validator: Validator,
        check_number: Callable[[ValidRequest], None],
    ) -> None:
        self._layout = layout
        self._message = request.message_to([])
        self._defaults = {name: request.variables.get(name) for name in names}
        self._texts = texts_of(self._message, templates)
        self._templates = templates
        self._validator = validator
        self._check_number = check_number

    def entry(self, row: Row) -> tuple[RowToSend, ValidRequest]:
        if row.hidden:
            raise _RowRefused("is hidden or filtered out; show it, delete it, or skip bad rows")
        width = len(self._layout.header.cells)
        if not self._layout.table.is_sheet and any(map(str.strip, row.cells[width:])):
            raise _RowRefused(
                "has more cells than the header; put quotes around text with separators"
            )
        kind, to = self._recipient(row)
        entry = RowToSend(row.number, kind, to, self._variables(row))
        try:
            if kind == "user":
                parameter(to, "to")
            message = replace(self._message, to=[entry.recipient()])
            valid = self._validator.message(message, self._templates)
            for locale in self._texts.locales if kind == "user" else ():  # Theirs is read later.
                reader = replace(message.to[0], locale=locale)
                self._validator.message(replace(message, to=[reader]), self._templates)
            if kind == "phone" and is_ambiguous_phone(to, valid.targets[0].to):
                raise InvalidField("to", _AMBIGUOUS_PHONE)
            self._check_number(valid)
        except InvalidField as error:
            heading = self._layout.heading(self._layout.recipients[kind])
            raise _RowRefused(
                f"{heading if error.field[:2] == 'to' else error.field}: {error}"
            ) from None
        return replace(entry, to=valid.targets[0].to), valid

    def _recipient(self, row: Row) -> tuple[RecipientKind, str]:
        columns = self._layout.recipients
        given = {kind: text for kind, at in columns.items() if (text := self._cell(row, at))}
        if len(given) > 1:
            given.pop("user", None)
        if len(given) != 1:
            headings = ", ".join(self._layout.heading(columns[kind]) for kind in given or columns)
            raise _RowRefused(f"{headings}: {'only one may be filled in' if given else 'is empty'}")
        kind, text = given.popitem()
        return kind, strip_amount_format(text) if kind == "phone" else text

    def _variables(self, row: Row) -> dict[str, str] | None:
        values = {}
        for name, default in self._defaults.items():
            column = self._layout.variables.get(name)
            text = "" if column is None else self._cell(row, column).replace("\r\n", "\n")
            if self._texts.is_liquid and not text:  # The template says whether it needs a value.
                continue
            if (value := composed(text) or default) is None:
                raise _RowRefused(f"{name}: is empty, and the text has #{{{name}}}")
            values[name] = value
        return values or None

    def _cell(self, row: Row, column: int) -> str:
        try:
            return repair_cell(row.cells[column].strip()) if column < len(row.cells) else ""
        except ValueError as error:
            raise _RowRefused(f"{self._layout.heading(column)}: {error}") from None


class _ReportBuilder:
    """Merges repeated recipients, keeps the report, and fills a chunk."""

    def __init__(
        self, layout: FileLayout, scratch: sqlite3.Connection, prices: PriceList | None
    ) -> None:
        columns = {kind: layout.heading(column) for kind, column in layout.recipients.items()}
        self.report = Report(source=layout.table.source, columns=columns)
        self._seen = scratch
        self._prices = prices
        self._cost = self._fallback_cost = 0
        scratch.execute("CREATE TABLE seen (recipient BLOB PRIMARY KEY, row) WITHOUT ROWID")
        self._begin_chunk()

    def add_good(self, entry: RowToSend, valid: ValidRequest) -> None:
        self._count(entry.row)
        to = entry.to
        if entry.kind != "user":
            to = CHANNELS[valid.request.channel].comparable(to)
        who = blake2b(f"{entry.kind} {to}".encode(), digest_size=16).digest()
        added = self._seen.execute("INSERT OR IGNORE INTO seen VALUES (?, ?)", (who, entry.row))
        if not added.rowcount:
            first = self._seen.execute("SELECT row FROM seen WHERE recipient = ?", (who,))
            self._outline.merged[entry.row] = first.fetchone()[0]
            self.report.merged += 1
            return
        self._outline.good.append(entry.row)
        self._entries.append(entry)
        self._bytes += valid.size
        self.report.recipients += 1
        self._add_cost(valid)
        if skipped := valid.targets[0].skipped_fallbacks:
            self.report.skipped_fallbacks += 1
            if len(self.report.skipped_fallback_rows) < BAD_ROWS_LISTED:
                reason = "; ".join(f"{each.field}: {each.detail}" for each in skipped)
                self.report.skipped_fallback_rows.append(BadRow(entry.row, reason))
        if len(self.report.samples) < SAMPLES:
            shown = masked(entry.to) if entry.kind == "webpush" else entry.to
            sample = Sample(entry.row, {entry.kind: shown}, valid.targets[0].content)
            self.report.samples.append(sample)

    def add_bad(self, row: int, reason: str) -> None:
        self._count(row)
        self._outline.bad[row] = reason
        self.report.bad += 1
        if len(self.report.bad_rows) < BAD_ROWS_LISTED:
            self.report.bad_rows.append(BadRow(row, reason))

    def is_full(self) -> bool:
        return self.waiting >= MAX_RECIPIENTS or self._bytes >= MAX_CHUNK_BYTES

    def flush(self) -> tuple[Chunk, Report]:
        chunk = chunk_of(self._last_row, self._outline, self._entries)
        self.report.cost = to_number(self._cost)
        self.report.fallback_cost = to_number(self._fallback_cost)
        self._begin_chunk()
        return chunk, self.report

    def _add_cost(self, valid: ValidRequest) -> None:
        if self._prices is None:
            return
        cost_of, target = self._prices.highest_cost, valid.targets[0]
        self._cost += cost_of(valid.request.channel, valid.lane, target.content)
        for fallback in target.fallback:
            self._fallback_cost += cost_of(fallback.channel, valid.lane, fallback.content)

    def _count(self, row: int) -> None:
        self._last_row = row
        self.waiting += 1
        self.report.rows += 1

    def _begin_chunk(self) -> None:
        self._outline = RowOutcomes()
        self._entries: list[RowToSend] = []
        self._bytes = 0
        self.waiting = 0
