"""The store's back end on PostgreSQL."""

import os
import re
import socket
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

import msgspec
import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from psycopg.errors import error_from_result
from psycopg.pq import ExecStatus
from sqlalchemy import (
    Boolean,
    Column,
    ColumnElement,
    Connection,
    CursorResult,
    Double,
    Select,
    Table,
    Text,
    any_,
    bindparam,
    case,
    cast,
    func,
    literal_column,
    select,
    type_coerce,
)
from sqlalchemy.dialects import postgresql
from sqlalchemy.exc import DBAPIError
from sqlalchemy.types import NullType, UserDefinedType

from pabal.domain.ids import accepted_at
from pabal.infra.sql.backend import (
    Among,
    Columns,
    StoredRow,
    StoreUnavailable,
    adding_totals,
    overwriting,
)
from pabal.infra.sql.columns import MessageKey, as_json, is_binary

# With a bare @ or / in a password, libpq takes part of it for the host, and quotes that in errors.
_UNAMBIGUOUS_URL = re.compile(r"postgres(ql)?://([^@/]*@)?[^@?]*(\?.*)?")
_DEFAULTS = {
    "fallback_application_name": "pabal",
    "connect_timeout": "3",
    "keepalives_idle": "10",
    "keepalives_interval": "3",
    "keepalives_count": "3",
}
# Set for each transaction, not each session, because poolers share sessions. The second frees
# the locks of a process that froze half-way. Compiling a query takes longer than ours run.
# Under a stricter isolation level, two writers of one row would fail rather than take turns.
_BEGIN = (
    "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL statement_timeout = {ms};"
    " SET LOCAL idle_in_transaction_session_timeout = {ms}; SET LOCAL jit = off"
)
# Asked for a thousand keys, the planner reads the whole table if it has under a million rows or
# so, or no statistics yet, as during an import. That takes many times as long.
_BEGIN_BY_KEY = f"{_BEGIN}; SET LOCAL enable_seqscan = off"
_MIGRATION_LOCK = int.from_bytes(b"pabal")
_LONGEST_RANGE_SCAN = 86_400
"""Seconds. Ids that are further apart lie in several daily partitions, and are looked up singly."""
_NO_ID = "0" * 32
_HISTORY_LOCK = int.from_bytes(b"pabal.h")


class _ArrayText(UserDefinedType[str]):
    """An array, sent as text with no type. Were it cast from text, each row would parse it anew."""

    cache_ok = True

    def __init__(self, element: str) -> None:
        self.element = element

    def get_col_spec(self, **_: Any) -> str:
        return f"{self.element}[]"


class _Connection(psycopg.Connection):
    """A connection that can begin and commit with one blocking call each.

    psycopg's own calls give up the GIL several times in a round trip. Beside a busy event loop,
    taking it back costs more than the round trip itself.
    """

    def run_command(self, command: str) -> None:
        """Run statements that have no parameters and return no rows."""
        result = self.pgconn.exec_(command.encode())
        if result.status != ExecStatus.COMMAND_OK:
            raise error_from_result(result)

    def commit(self) -> None:
        self.run_command("COMMIT")


class Postgres:
    """The `SqlBackend` for a PostgreSQL server, through psycopg."""

    driver_url = "postgresql+psycopg://"
    has_one_writer = False
    has_partitions = True

    def __init__(self, url: str) -> None:
        self._conninfo = make_conninfo(**_DEFAULTS | _parse(url) | {"client_encoding": "utf8"})

    def connect(self) -> psycopg.Connection:
        # Prepared statements trouble poolers, and keep plans that were made for empty tables.
        return _Connection.connect(self._conninfo, prepare_threshold=None)

    @contextmanager
    def interrupter(self, connection: psycopg.Connection) -> Iterator[Callable[[], None]]:
        # A cancel request needs a server that answers; hanging up does not. The descriptor is a
        # copy, since libpq may close its own at any moment and the number be used again.
        with socket.socket(fileno=os.dup(connection.fileno())) as duplicate:

            def shut_down() -> None:
                with suppress(OSError):
                    duplicate.shutdown(socket.SHUT_RDWR)

            yield shut_down

    def begin(
        self, connection: Connection, *, writes: bool, time_limit: float, by_key: bool = False
    ) -> None:
        command = (_BEGIN_BY_KEY if by_key else _BEGIN).format(ms=round(time_limit * 1000))
        driver: Any = connection.connection.dbapi_connection
        connection.begin()  # Or SQLAlchemy would commit only if it had run a statement itself.
        try:
            driver.run_command(command)
        except psycopg.Error:
            # Again, since only a failure that SQLAlchemy sees makes it drop stale connections.
            connection.exec_driver_sql(command)

    def prepare_migration(self, connection: Connection) -> None:
        encoding = connection.scalar(select(func.current_setting("server_encoding")))
        if encoding != "UTF8":
            raise StoreUnavailable(f"the database's encoding must be UTF8, not {encoding}")
        connection.execute(select(func.pg_advisory_xact_lock(_MIGRATION_LOCK)))

    def lock(self, connection: Connection, name: str) -> None:
        key = func.hashtextextended(f"pabal.{name}", 0)
        connection.execute(select(func.pg_advisory_xact_lock(key)))

    def lock_history(self, connection: Connection, shard: int | None = None) -> None:
        locks = f"pg_advisory_xact_lock({_HISTORY_LOCK})"
        if shard is not None:
            locks = (
                f"pg_advisory_xact_lock_shared({_HISTORY_LOCK}),"
                f" pg_advisory_xact_lock({_HISTORY_LOCK + 1 + shard})"
            )
        connection.exec_driver_sql(f"SELECT {locks}")

    def as_hex(self, column: Column[Any]) -> ColumnElement[str]:
        return _as_hex(column)

    def among(self, key: Column[str], message_ids: Collection[str]) -> Among:
        low, high = min(message_ids, default=_NO_ID), max(message_ids, default=_NO_ID)
        condition = _among(
            key, is_spread=accepted_at(high) - accepted_at(low) > _LONGEST_RANGE_SCAN
        )
        return condition, {"ids": ",".join(message_ids).join("{}"), "low": low, "high": high}

    def one_of(self, key: Column[int], values: list[int]) -> ColumnElement[bool]:
        return key == any_(cast(_array_text(values), _ArrayText("bigint")))

    def one_of_binary(self, key: Column[bytes], values: list[bytes]) -> ColumnElement[bool]:
        listed = func.unnest(func.string_to_array(",".join(map(bytes.hex, values)), ","))
        return key == any_(func.array(select(func.decode(listed, "hex")).scalar_subquery()))

    def json_member(self, document: Column[str], name: str, kind: type) -> ColumnElement[Any]:
        member = cast(document, postgresql.JSONB).op("->")(cast(name, Text))
        text = cast(document, postgresql.JSONB).op("->>", return_type=Text)(cast(name, Text))
        by_kind: dict[type, tuple[str, ColumnElement[Any]]] = {
            bool: ("boolean", cast(text, Boolean)),
            float: ("number", cast(text, Double)),
            str: ("string", cast(text, Text).collate("C")),
        }
        json_type, value = by_kind[kind]
        return case((func.jsonb_typeof(member) == json_type, value))

    def select_by_ids(
        self, connection: Connection, columns: Columns, message_ids: Collection[str]
    ) -> Sequence[StoredRow]:
        condition, parameters = self.among(columns[0], message_ids)
        return _plain_rows(connection.execute(_selecting(columns, condition), parameters))

    def rows_with_terms(self, table: Table, terms: Collection[int]) -> Select[str]:
        indexed = literal_column("string_to_array(terms, ',')::integer[]", NullType())
        wanted = cast(_array_text(list(terms)), _ArrayText("integer"))
        return select(_as_hex(table.c.id)).where(indexed.bool_op("&&")(wanted))

    def upsert(self, table: Table) -> postgresql.Insert:
        return postgresql.insert(table)

    def insert_new(self, connection: Connection, table: Table, rows: Iterable[StoredRow]) -> None:
        # COPY is quicker, but needs a staging table to pass over rows that are already there.
        _insert_as_json(connection, table, rows, "DO NOTHING")

    def insert(self, connection: Connection, table: Table, rows: Iterable[StoredRow]) -> None:
        cursor: psycopg.Cursor = connection.connection.cursor()  # type: ignore[assignment]
        statement = f"COPY {table.name} ({_names(table)}) FROM STDIN (FORMAT BINARY)"
        try:
            with cursor, cursor.copy(statement) as copy:
                copy.set_types(_copied_types(table))
                for row in rows:
                    copy.write_row(row)
        except psycopg.Error as error:
            raise DBAPIError.instance(None, None, error, psycopg.Error) from None

    def overwrite(self, connection: Connection, table: Table, rows: Iterable[StoredRow]) -> None:
        _insert_as_json(connection, table, rows, overwriting(table))

    def add_counts(self, connection: Connection, table: Table, rows: Iterable[StoredRow]) -> None:
        _insert_as_json(connection, table, rows, adding_totals(table))

    def select_all(
        self, connection: Connection, query: Select[*tuple[Any, ...]]
    ) -> Sequence[StoredRow]:
        return _plain_rows(connection.execute(_unconverted(query)))

    def select_among(
        self,
        connection: Connection,
        columns: Sequence[Column[Any]],
        key: Column[int],
        values: list[int],
    ) -> Sequence[StoredRow]:
        query = _selecting_among(tuple(columns), key)
        return _plain_rows(connection.execute(query, {"keys": _array_text(values)}))


def _array_text(values: list[int]) -> str:
    return as_json(values)[1:-1].join("{}")


def _plain_rows(result: CursorResult[*tuple[Any, ...]]) -> Sequence[StoredRow]:
    """Fetch a result as the driver's tuples, which are cheaper than SQLAlchemy's rows."""
    with result:
        return result.cursor.fetchall()


def _as_hex(column: Column[Any]) -> ColumnElement[str]:
    raw = func.uuid_send(column) if isinstance(column.type, MessageKey) else column
    return func.encode(raw, "hex", type_=Text)


@cache
def _among(key: Column[str], *, is_spread: bool) -> ColumnElement[bool]:
    # Behind a subquery the planner cannot weigh each id, nor choose to read a whole period.
    array = select(cast(bindparam("ids"), _ArrayText("uuid"))).scalar_subquery()
    if is_spread:
        return key.in_(select(func.unnest(array)))  # Each id goes to its own period.
    within = key.between(bindparam("low"), bindparam("high"))
    return within & (key == any_(cast(array, _ArrayText("uuid"))))


@cache
def _selecting(columns: Columns, condition: ColumnElement[bool]) -> Select[*tuple[Any, ...]]:
    selected = [_as_hex(column) if is_binary(column) else column for column in columns]
    return _unconverted(select(*selected).where(condition))


@cache
def _selecting_among(columns: Columns, key: Column[int]) -> Select[*tuple[Any, ...]]:
    array = cast(bindparam("keys"), _ArrayText("bigint"))
    return _unconverted(select(*columns).where(key == any_(array)))


def _unconverted(query: Select[*tuple[Any, ...]]) -> Select[*tuple[Any, ...]]:
    return select(*(type_coerce(column, NullType()) for column in query.subquery().columns))


def _parse(url: str) -> dict[str, Any]:
    if _UNAMBIGUOUS_URL.fullmatch(url):
        with suppress(psycopg.ProgrammingError, UnicodeError):  # Their texts quote the URL.
            return conninfo_to_dict(url)
    raise ValueError(
        "the database URL must be like postgresql://user:password@host:5432/name, with libpq's"
        " parameters only, and with any @, / or % in the password percent-encoded"
    )


def _names(table: Table) -> str:
    return ", ".join(f'"{column.name}"' for column in table.columns)


@cache
def _copied_types(table: Table) -> list[str]:
    """Return the column types for a binary COPY. A UUID is sent as its 16 bytes."""
    dialect = postgresql.dialect()  # type: ignore[no-untyped-call]
    return [c.type.compile(dialect).lower().replace("uuid", "bytea") for c in table.columns]


def _insert_as_json(
    connection: Connection, table: Table, rows: Iterable[StoredRow], on_conflict: str
) -> None:
    """Insert the rows as one JSON parameter, which encodes far faster than an array per column."""
    fields = {
        column: _field(index, column.type.compile(connection.dialect))
        for index, column in enumerate(table.columns)
    }
    # Writers that all take their locks in key order cannot deadlock.
    order = ", ".join([*(fields[column] for column in table.primary_key), "position"])
    connection.exec_driver_sql(
        f"INSERT INTO {table.name} ({_names(table)}) SELECT {', '.join(fields.values())}"
        " FROM jsonb_array_elements(%s::jsonb) WITH ORDINALITY AS given (fields, position)"
        f" ORDER BY {order} ON CONFLICT {on_conflict}",
        (msgspec.json.encode(list(rows)).decode(),),
    )


def _field(index: int, kind: str) -> str:
    field = f"(fields ->> {index})"
    return f"decode({field}, 'base64')" if kind == "BYTEA" else f"{field}::{kind}"
