"""Reads users from JSON Lines, CSV or xlsx as the items of an import, and writes them back."""

import re
import sqlite3
import sys
from collections.abc import Iterable, Iterator
from contextlib import closing
from datetime import datetime
from itertools import takewhile
from typing import IO, Any, NamedTuple
from zoneinfo import ZoneInfo

import msgspec

from pabal.infra.csv_export import csv_header, csv_rows
from pabal.infra.spreadsheets.cell_repair import repair_cell, strip_amount_format
from pabal.infra.spreadsheets.file_types import open_tables
from pabal.infra.spreadsheets.headings import RECIPIENT_HEADINGS, normalize_heading
from pabal.infra.spreadsheets.table import HEADER_WITHIN, BadFile, Row, Table
from pabal.infra.unicode import composed

_PROFILE = "user", "phone", "email", "time_zone", "carrier", "locale"
_AS_JSON = {"attributes": dict, "devices": list, "consents": list, "preferences": dict}
_EXPORTED = [*_PROFILE, *_AS_JSON]
_ADS = {"ads_push": "push", "ads_sms": "sms", "ads_email": "email"}
_DETAILS = "push_provider", "registered_at", "ads_night", "consent_at", "consent_source"
_FIELD_BY_HEADING = {
    **{normalize_heading(name): name for name in (*_EXPORTED, *_ADS, *_DETAILS)},
    **{known: kind for kind, names in RECIPIENT_HEADINGS.items() for known in names.split()},
}
_ANSWERS = {
    **dict.fromkeys(("true", "yes", "y", "1", "o", "예", "동의"), True),
    **dict.fromkeys(("false", "no", "n", "0", "x", "아니오", "거부", "미동의"), False),
}
_is_number = re.compile(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]{1,15})?").fullmatch
_has_thousands = re.compile(r"-?[1-9][0-9]{0,2}(,[0-9]{3}){1,4}(\.[0-9]+)?").fullmatch
_is_ambiguous = re.compile(r"-?[1-9][0-9]{0,2}[.,][0-9]{3}(,[0-9]+)?").fullmatch
_YEAR_FIRST = re.compile(r"^(\d{4})[./-] ?(\d{1,2})[./-] ?(\d{1,2})\.?(?:([ T])(?=(\d:)?))?")
_starts_as_json = re.compile(rb"(\xef\xbb\xbf|\xff\xfe|\xfe\xff)?[\s\0]*(\{|\[[\s\0]*\{)").match
_LONGEST_LINE = 1 << 20


class FileItem(NamedTuple):
    """One row of a file: an item's JSON, or else why the row is bad."""

    row: int
    json: bytes | None
    fault: str = ""


class ReadOptions(NamedTuple):
    encoding: str | None = None
    sheet: str | None = None
    time_zone: ZoneInfo | None = None
    """For the times that have no offset."""


def read_items(file: IO[bytes], options: ReadOptions, notes: list[str]) -> Iterator[FileItem]:
    """Yield a file's rows, and add to `notes` how it is being read. Raises `BadFile`."""
    start = _starts_as_json(file.read(4096))
    file.seek(0)
    if start and start[2] != b"{":
        raise BadFile(
            "the file is a JSON array; write one user on each line, as `jq -c '.[]'` does"
        )
    if start:
        notes.append("Read as JSON Lines.")
        yield from _json_lines(file, "utf-16" if len(start[1] or b"") == 2 else "utf-8-sig")
        return
    with closing(sqlite3.connect("")) as scratch:
        tables = open_tables(
            file, options.encoding, options.sheet, "KR", scratch, sys.maxsize, iso_dates=True
        )
        table, header = _find_header(tables)
        reader = _RowReader(table, header, options.time_zone)
        notes.append(f"Read as {table.source}: {reader.description}.")
        for row in table.data_rows(header.number, range(len(header.cells))):
            if any(map(str.strip, row.cells)):
                try:
                    yield FileItem(row.number, msgspec.json.encode(reader.item(row)))
                except ValueError as error:
                    yield FileItem(row.number, None, str(error))


def as_json_lines(records: Iterable[dict[str, Any]]) -> bytes:
    return msgspec.json.Encoder().encode_lines(records)


def csv_start() -> bytes:
    return csv_header(_EXPORTED)


def as_csv(records: Iterable[dict[str, Any]]) -> bytes:
    """Return records as the rows under `csv_start`. Lists and maps are JSON in their cells."""
    return csv_rows(
        [
            *map(record.get, _PROFILE),
            *(msgspec.json.encode(record[n]).decode() if n in record else None for n in _AS_JSON),
        ]
        for record in records
    )


def _json_lines(file: IO[bytes], encoding: str) -> Iterator[FileItem]:
    try:
        with open(
            file.fileno(), encoding=encoding, errors="surrogateescape", closefd=False
        ) as text:
            text.seek(0)
            for number, line in enumerate(iter(lambda: text.readline(_LONGEST_LINE), ""), 1):
                if len(line) == _LONGEST_LINE:
                    raise BadFile(f"line {number:,} is over {_LONGEST_LINE:,} characters long")
                if not line.isspace():
                    try:
                        yield FileItem(number, line.encode())
                    except UnicodeError:
                        yield FileItem(number, None, "is not UTF-8")
    except UnicodeError:
        raise BadFile("the file is damaged UTF-16; save it as UTF-8") from None


def _find_header(tables: Iterable[Table]) -> tuple[Table, Row]:
    """Return the row that has a user column and the most other known headings."""
    candidates: list[tuple[tuple[int, bool], Table, Row]] = []
    faults: list[BadFile] = []
    for table in tables:
        try:
            for row in takewhile(lambda row: row.number <= HEADER_WITHIN, table.rows()):
                if "user" in (fields := set(map(_field_of, row.cells)) - {None}):
                    candidates.append(((len(fields), sum(map(bool, row.cells)) > 1), table, row))
        except BadFile as fault:  # Perhaps only with this separator.
            faults.append(fault)
    if not candidates:
        no_header = f"none of the first {HEADER_WITHIN} rows is a header with the column 'user'"
        raise faults[0] if faults else BadFile(no_header)
    if len({table.source for _, table, _ in candidates if table.is_sheet}) > 1:
        raise BadFile("several sheets have users; choose one with --sheet")
    return max(candidates, key=lambda candidate: candidate[0])[1:]


def _field_of(heading: str) -> str | None:
    return _FIELD_BY_HEADING.get(normalize_heading(heading[:255]))


class _RowReader:
    """Turns the rows under a header into items. A column that is no known field is an attribute."""

    def __init__(self, table: Table, header: Row, time_zone: ZoneInfo | None) -> None:
        self._is_export = header.cells == _EXPORTED
        self._is_sheet, self._time_zone = table.is_sheet, time_zone
        # Spreadsheets separate with semicolons where the comma is the decimal sign.
        self._has_decimal_commas = not table.is_sheet and table.source.endswith("semicolons")
        self._headings = [composed(cell.strip()) for cell in header.cells]
        self._fields = list(map(_field_of, self._headings))
        names = [f or h for f, h in zip(self._fields, self._headings, strict=True) if h]
        if repeated := next((name for name in names if names.count(name) > 1), None):
            raise BadFile(f"the header has several columns for {repeated!r}; rename all but one")
        if _ADS.keys() & set(names) and "consent_at" not in names:
            raise BadFile("consent needs a column `consent_at`, with when each user answered")
        others = [name for name in names if name not in self._fields]
        self.description = ", ".join(filter(None, self._fields))
        if others:
            self.description += f"; as attributes {', '.join(others)}"

    def item(self, row: Row) -> dict[str, Any]:
        """Return a row's item. An empty cell changes nothing. Raises `ValueError`."""
        if row.hidden:
            raise ValueError("is hidden or filtered out; show it or delete it")
        if not self._is_sheet and any(map(str.strip, row.cells[len(self._headings) :])):
            raise ValueError(
                "has more cells than the header; put quotes around text with separators"
            )
        given: dict[str, Any] = {}
        attributes: dict[str, Any] = {}
        for heading, field, cell in zip(self._headings, self._fields, row.cells, strict=False):
            try:
                # An export's only change to a cell is one apostrophe in front.
                text = cell.removeprefix("'") if self._is_export else repair_cell(cell.strip())
                if text and field:
                    given[field] = self._value(field, text)
                elif text and heading:
                    attributes[heading] = _attribute(composed(text), self._has_decimal_commas)
            except ValueError as error:
                raise ValueError(f"{heading}: {error}") from None
        return _assembled(given, attributes)

    def _value(self, field: str, text: str) -> object:
        if field in _AS_JSON:
            try:
                return msgspec.json.decode(text, type=_AS_JSON[field])
            except (msgspec.MsgspecError, RecursionError):
                raise ValueError("must be JSON, as in an export") from None
        if field.startswith("ads_"):
            if (answer := _ANSWERS.get(text.casefold())) is None:
                raise ValueError("must be yes or no")
            return answer
        if field.endswith("_at"):
            return self._time(text)
        return strip_amount_format(text) if field == "phone" else text

    def _time(self, text: str) -> datetime:
        if date := _YEAR_FIRST.match(text):  # Spreadsheets drop zeros and change the separators.
            year, month, day, gap, short_hour = date.groups("")
            text = f"{year}-{month:0>2}-{day:0>2}{gap}{'0' * bool(short_hour)}{text[date.end() :]}"
        try:
            moment = datetime.fromisoformat(text)
        except ValueError:
            raise ValueError("must be a time such as 2026-01-31T09:00+09:00") from None
        if not (zone := moment.tzinfo or self._time_zone):
            raise ValueError("has no offset, such as +09:00; add it, or give --time-zone")
        return moment.replace(tzinfo=zone)


def _attribute(text: str, has_decimal_commas: bool) -> bool | float | str:
    """Read a number, true or false as such. Anything else stays text, as `007` does."""
    digits = text.replace(",", "") if _has_thousands(text) else text
    if has_decimal_commas and digits == text:
        digits = text.replace(",", ".")
    if has_decimal_commas and _is_ambiguous(text):
        raise ValueError(
            "may have decimals or thousands; remove any thousands separator, or save it as xlsx"
        )
    if _is_number(digits):
        return float(digits) if "." in digits else int(digits)
    return {"true": True, "false": False}.get(text.lower(), text)


def _assembled(given: dict[str, Any], attributes: dict[str, Any]) -> dict[str, Any]:
    """Return the item that a row's flat columns describe."""
    item = {name: given[name] for name in _EXPORTED if name in given}
    if attributes:
        item["attributes"] = item.get("attributes", {}) | attributes
    for kind in ("fcm", "apns", "webpush"):
        if kind in given:
            device = {kind: given[kind], "registered_at": given.get("registered_at")}
            device["provider"] = given.get("push_provider")
            item.setdefault("devices", []).append(device)
    for column, channel in _ADS.items():
        if column in given:
            if "consent_at" not in given:
                raise ValueError(f"consent_at: is empty, and {column} needs it")
            said = {"at": given["consent_at"], "source": given.get("consent_source")}
            answer = {"ads": given[column], "night": given.get("ads_night", False)}
            item.setdefault("consents", []).append({"channel": channel, **answer, **said})
    return item
