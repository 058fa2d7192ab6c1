"""The SQL back end on a SQLite file.

Python's driver releases the GIL for every row, and beside a busy event loop it takes 5 ms to get it
back. So each statement moves many rows, in one VALUES list or one JSON document, and `executemany`
and `fetchall` are avoided.
"""

import sqlite3
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cache
from itertools import chain, islice
from pathlib import Path
from typing import Any

import msgspec
from sqlalchemy import (
    Column,
    ColumnClause,
    ColumnElement,
    Connection,
    Float,
    Select,
    Table,
    TableClause,
    Text,
    bindparam,
    case,
    func,
    literal_column,
    select,
)
from sqlalchemy.dialects import sqlite

from pabal.infra.sql.backend import Among, Columns, StoredRow, adding_totals, overwriting
from pabal.infra.sql.columns import as_json, is_binary

_ROWS_PER_STATEMENT = 500
_SECONDS_TO_CONNECT = 4
_WAL_BYTES_KEPT = 64 << 20
_JSON_TYPES = {bool: ("true", "false"), float: ("integer", "real"), str: ("text",)}
_decode = msgspec.json.Decoder(list[list[Any]]).decode


class Sqlite:
    """The `SqlBackend` for a SQLite file, which it creates readable by its owner only."""

    driver_url = "sqlite://"
    has_one_writer = True
    has_partitions = False

    def __init__(self, path: Path) -> None:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        # An existing file is not opened: closing it would drop this process's locks on it.
        with suppress(FileExistsError):
            path.resolve().touch(mode=0o600, exist_ok=False)
        # SQLite itself would create the file readable by all. Its side files copy its mode.
        self._uri = f"{path.resolve().as_uri()}?mode=rw"

    def connect(self) -> sqlite3.Connection:
        connection = sqlite3.connect(
            self._uri,
            uri=True,
            timeout=_SECONDS_TO_CONNECT,
            isolation_level=None,
            check_same_thread=False,
            cached_statements=16,  # Bulk inserts are large, and of many lengths.
        )
        try:
            _use_write_ahead_log(connection)
            connection.execute("PRAGMA synchronous = FULL")
            connection.execute("PRAGMA secure_delete = ON")  # What is erased must not linger.
            connection.execute(f"PRAGMA journal_size_limit = {_WAL_BYTES_KEPT}")
        except sqlite3.Error:
            connection.close()
            raise
        return connection

    def interrupter(
        self, connection: sqlite3.Connection
    ) -> AbstractContextManager[Callable[[], None]]:
        return nullcontext(connection.interrupt)

    def begin(
        self, connection: Connection, *, writes: bool, time_limit: float, by_key: bool = False
    ) -> None:
        if writes:
            connection.exec_driver_sql(f"PRAGMA busy_timeout = {time_limit * 1000:.0f}")
            connection.exec_driver_sql("BEGIN IMMEDIATE")

    def prepare_migration(self, connection: Connection) -> None:
        """Do nothing, since a writing transaction already has the file to itself."""

    def lock(self, connection: Connection, name: str) -> None:
        """Do nothing, since a writing transaction already has the file to itself."""

    def lock_history(self, connection: Connection, shard: int | None = None) -> None:
        """Do nothing, since a writing transaction already has the file to itself."""

    def as_hex(self, column: Column[Any]) -> ColumnElement[str]:
        return _as_hex(column)

    def among(self, key: Column[str], message_ids: Collection[str]) -> Among:
        packed = bytes.fromhex("".join(message_ids))
        return _among(key), {"ids": packed, "places": as_json(list(range(1, len(packed), 16)))}

    def one_of(self, key: Column[int], values: list[int]) -> ColumnElement[bool]:
        return key.in_(select(func.json_each(as_json(values)).table_valued("value")))

    def one_of_binary(self, key: Column[bytes], values: list[bytes]) -> ColumnElement[bool]:
        packed, length = b"".join(values), max(map(len, values), default=1)
        places = func.json_each(as_json(list(range(1, len(packed) + 1, length))))
        return key.in_(select(func.substr(packed, places.table_valued("value").c.value, length)))

    def json_member(self, document: Column[str], name: str, kind: type) -> ColumnElement[Any]:
        path = f'$."{name}"'
        is_of_kind = func.json_type(document, path).in_(_JSON_TYPES[kind])
        return case((is_of_kind, func.json_extract(document, path)))

    def select_by_ids(
        self, connection: Connection, columns: Columns, message_ids: Collection[str]
    ) -> Sequence[StoredRow]:
        condition, parameters = self.among(columns[0], message_ids)
        return _decode(connection.execute(_selecting(columns, condition), parameters).scalar_one())

    def rows_with_terms(self, table: Table, terms: Collection[int]) -> Select[str]:
        index = TableClause(f"{table.name}_index", ColumnClause("id"))
        is_listed = literal_column(index.name, Text).match(" OR ".join(map(str, terms)))
        return select(_as_hex(index.c.id)).where(is_listed)

    def upsert(self, table: Table) -> sqlite.Insert:
        return sqlite.insert(table)

    def insert_new(self, connection: Connection, table: Table, rows: Iterable[StoredRow]) -> None:
        _insert(connection, table, rows, "ON CONFLICT DO NOTHING")

    def insert(self, connection: Connection, table: Table, rows: Iterable[StoredRow]) -> None:
        _insert(connection, table, rows, "")

    def overwrite(self, connection: Connection, table: Table, rows: Iterable[StoredRow]) -> None:
        _insert(connection, table, rows, f"ON CONFLICT {overwriting(table)}")

    def add_counts(self, connection: Connection, table: Table, rows: Iterable[StoredRow]) -> None:
        _insert(connection, table, rows, f"ON CONFLICT {adding_totals(table)}")

    def select_all(
        self, connection: Connection, query: Select[*tuple[Any, ...]]
    ) -> Sequence[StoredRow]:
        return _decode(connection.execute(_as_document(query)).scalar_one())

    def select_among(
        self,
        connection: Connection,
        columns: Sequence[Column[Any]],
        key: Column[int],
        values: list[int],
    ) -> Sequence[StoredRow]:
        return self.select_all(connection, select(*columns).where(self.one_of(key, values)))


def _as_hex(column: ColumnElement[Any]) -> ColumnElement[str]:
    return func.lower(func.hex(column), type_=Text)


@cache
def _among(key: Column[str]) -> ColumnElement[bool]:
    # JSON cannot carry bytes, so it gives the places at which to cut up one long value.
    place = func.json_each(bindparam("places")).table_valued("value").c.value
    return key.in_(select(func.substr(bindparam("ids"), place, 16)))


@cache
def _selecting(columns: Columns, condition: ColumnElement[bool]) -> Select[Any]:
    selected = [_as_hex(column) if is_binary(column) else column for column in columns]
    return _as_document(select(*selected).where(condition))


def _as_document(query: Select[*tuple[Any, ...]]) -> Select[Any]:
    return select(func.json_group_array(func.json_array(*map(_in_full, query.subquery().columns))))


def _insert(
    connection: Connection, table: Table, rows: Iterable[StoredRow], on_conflict: str
) -> None:
    names = ", ".join(f'"{column.name}"' for column in table.columns)
    placeholders = f"({','.join('?' * len(table.columns))})"
    remaining = iter(rows)
    while some := list(islice(remaining, _ROWS_PER_STATEMENT)):
        values = ",".join([placeholders] * len(some))
        connection.exec_driver_sql(
            f"INSERT INTO {table.name} ({names}) VALUES {values} {on_conflict}",
            tuple(chain.from_iterable(some)),
        )


def _use_write_ahead_log(connection: sqlite3.Connection) -> None:
    """Switch to WAL mode, retrying: if two processes switch at once, SQLite fails one of them."""
    deadline = time.monotonic() + _SECONDS_TO_CONNECT
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
        time.sleep(0.01)


def _in_full(column: ColumnElement[Any]) -> ColumnElement[Any]:
    """Select a float with all its digits, which SQLite's JSON would round to 15."""
    if isinstance(column.type, Float):
        return func.json(case((column.is_not(None), func.printf("%!.20e", column))))
    return column
