"""The dry run of a file: validates every row, in constant memory. It blocks."""

import sqlite3
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import partial
from hashlib import blake2b
from itertools import islice
from typing import IO

from pabal.campaigns.chunks import MAX_CHUNK_BYTES, RowOutcomes, RowToSend, chunk_of
from pabal.campaigns.header import FileLayout, find_layout
from pabal.campaigns.previews import ChannelCosts, CheckedChunk, MessagePreview
from pabal.campaigns.row_checks import GoodRow, RowChecker
from pabal.campaigns.views import BAD_ROWS_LISTED, SAMPLES, BadRow, CampaignRequest, Report, Sample
from pabal.channels.destinations import TextDestinations
from pabal.channels.registry import CHANNELS
from pabal.delivery.intake.contents import texts_of, variables_of
from pabal.delivery.intake.key_limits import check_destinations
from pabal.delivery.intake.requests import MAX_RECIPIENTS
from pabal.delivery.intake.validation import Templates, Validator
from pabal.domain.masking import masked
from pabal.domain.messages import UNRESTRICTED, Reach
from pabal.domain.money import to_number
from pabal.infra.spreadsheets.csv_reader import may_have_too_many_rows
from pabal.infra.spreadsheets.file_types import open_tables
from pabal.infra.spreadsheets.table import BadFile
from pabal.settings import Settings

_ROWS_AT_ONCE = 50


def check_file(
    file: IO[bytes],
    request: CampaignRequest,
    templates: Templates,
    validator: Validator,
    settings: Settings,
    reach: Reach = UNRESTRICTED,
) -> Iterator[CheckedChunk]:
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
        check_numbers = partial(
            check_destinations, TextDestinations(settings), countries=reach.countries
        )
        checker = RowChecker(layout, request, names, templates, validator, check_numbers)
        seen = _SeenRecipients(scratch, request)
        builder = _ReportBuilder(layout, MessagePreview(settings, request, reach))
        columns = {*layout.recipients.values(), *layout.variables.values()}
        every_row = layout.table.data_rows(layout.header.number, columns)
        rows = (row for row in every_row if "".join(row.cells).strip())
        while checked := checker.check(list(islice(rows, _ROWS_AT_ONCE))):
            repeats = seen.add([each.entry for each in checked if type(each) is GoodRow])
            for each in checked:
                builder.add(each, repeats)
                if builder.waiting >= MAX_RECIPIENTS or builder.size >= MAX_CHUNK_BYTES:
                    yield builder.flush()
        if builder.waiting:
            yield builder.flush()
        if not builder.report.rows:
            raise BadFile(f"the file has no rows below its header, in row {layout.header.number}")
        if not builder.report.recipients and (fault := checker.fault_in_text()):
            raise BadFile(f"the message cannot be sent to anyone: {fault.field}: {fault}")


class _SeenRecipients:
    """The first row of each recipient, kept on disk."""

    def __init__(self, scratch: sqlite3.Connection, request: CampaignRequest) -> None:
        self._scratch = scratch
        self._comparable = CHANNELS[request.channel].comparable
        scratch.execute("CREATE TABLE seen (recipient BLOB PRIMARY KEY, row) WITHOUT ROWID")

    def add(self, entries: Sequence[RowToSend]) -> dict[int, int]:
        """Return the rows whose recipient was already seen, each with the row that had them."""
        rows = [(self._digest(entry), entry.row) for entry in entries]
        added = self._scratch.executemany("INSERT OR IGNORE INTO seen VALUES (?, ?)", rows)
        if added.rowcount == len(rows):
            return {}
        query = f"SELECT recipient, row FROM seen WHERE recipient IN ({','.join('?' * len(rows))})"
        firsts = dict(self._scratch.execute(query, [who for who, _ in rows]))
        return {row: firsts[who] for who, row in rows if firsts[who] != row}

    def _digest(self, entry: RowToSend) -> bytes:
        to = entry.to if entry.kind == "user" else self._comparable(entry.to)
        return blake2b(f"{entry.kind} {to}".encode(), digest_size=16).digest()


class _ReportBuilder:
    """Keeps the report, and fills a chunk."""

    def __init__(self, layout: FileLayout, preview: MessagePreview) -> None:
        columns = {kind: layout.heading(column) for kind, column in layout.recipients.items()}
        self.report = Report(source=layout.table.source, columns=columns)
        self._preview = preview
        self._cost = self._fallback_cost = 0
        self._begin_chunk()

    def add(self, checked: GoodRow | BadRow, repeats: dict[int, int]) -> None:
        self.waiting += 1
        if isinstance(checked, BadRow):
            self._last_row = checked.row
            self._outline.bad[checked.row] = checked.reason
            if len(self.report.bad_rows) < BAD_ROWS_LISTED:
                self.report.bad_rows.append(checked)
            return
        entry, target, report = checked.entry, checked.target, self.report
        self._last_row = entry.row
        if entry.row in repeats:
            self._outline.merged[entry.row] = repeats[entry.row]
            return
        self._outline.good.append(entry.row)
        self._entries.append(entry)
        self._costs.append(self._preview.costs(target))
        self.size += checked.size
        if skipped := target.skipped_fallbacks:
            report.skipped_fallbacks += 1
            if len(report.skipped_fallback_rows) < BAD_ROWS_LISTED:
                reason = "; ".join(f"{each.field}: {each.detail}" for each in skipped)
                report.skipped_fallback_rows.append(BadRow(entry.row, reason))
        if len(report.samples) < SAMPLES:
            shown = masked(entry.to) if entry.kind == "webpush" else entry.to
            content = self._preview.as_sent(target.content)
            report.samples.append(Sample(entry.row, {entry.kind: shown}, content))

    def flush(self) -> CheckedChunk:
        report, outline, costs = self.report, self._outline, self._costs
        report.rows += self.waiting
        report.recipients += len(outline.good)
        report.merged += len(outline.merged)
        report.bad += len(outline.bad)
        self._cost += sum([each[0][1] for each in costs])
        self._fallback_cost += sum([cost for each in costs for _, cost in each[1:]])
        report.cost, report.fallback_cost = to_number(self._cost), to_number(self._fallback_cost)
        chunk = chunk_of(self._last_row, outline, self._entries)
        self._begin_chunk()
        return CheckedChunk(chunk, report, costs)

    def _begin_chunk(self) -> None:
        self._outline = RowOutcomes()
        self._entries: list[RowToSend] = []
        self._costs: list[ChannelCosts] = []
        self.size = self.waiting = 0
