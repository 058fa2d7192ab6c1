"""What PostgreSQL and SQLite each do in their own way."""

from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

from sqlalchemy import Column, ColumnElement, Connection, Select, Table
from sqlalchemy.dialects import postgresql, sqlite

StoredRow = Sequence[Any]
"""Values as the database holds them: no column type has converted them, or will."""

Columns = tuple[Column[Any], ...]
Among = tuple[ColumnElement[bool], dict[str, Any]]
"""A condition and its parameters. Building a statement anew takes longer than running it."""


def adding_totals(table: Table) -> str:
    key = ", ".join(f'"{column.name}"' for column in table.primary_key)
    return f"({key}) DO UPDATE SET total = {table.name}.total + excluded.total"


class StoreUnavailable(Exception):
    """The database failed or did not answer in time. The text is safe to log.

    Its cause is a `ConnectionError` if no transaction could begin.
    """


class SqlBackend(Protocol):
    """Every method may block, unless it only builds something."""

    driver_url: str
    has_one_writer: bool
    has_partitions: bool

    def connect(self) -> Any:
        """A new connection of the driver's."""

    def interrupter(self, connection: Any) -> AbstractContextManager[Callable[[], None]]:
        """A function with which another thread frees one stuck on this driver's connection."""

    def begin(self, connection: Connection, *, writes: bool, time_limit: float) -> None:
        """Opens a transaction. It fails, with nothing changed, on a connection that has died."""

    def prepare_migration(self, connection: Connection) -> None:
        """Keeps other migrations out until this writing transaction ends."""

    def take_turn(self, connection: Connection, shard: int | None = None) -> None:
        """Keeps others from changing this shard of history, or any, until the transaction ends."""

    def as_hex(self, column: Column[Any]) -> ColumnElement[str]:
        """A message's id, or bytes, in lower case. NULL may come back empty."""

    def among(self, key: Column[str], message_ids: Collection[str]) -> Among:
        """A condition on any number of ids."""

    def one_of(self, key: Column[int], values: list[int]) -> ColumnElement[bool]:
        """A condition on any number of integers."""

    def select_by_ids(
        self, connection: Connection, columns: Columns, message_ids: Collection[str]
    ) -> Sequence[StoredRow]:
        """The rows whose first column is among the ids, in any order. Bytes come `as_hex`."""

    def upsert(self, table: Table) -> postgresql.Insert | sqlite.Insert:
        """An INSERT that takes an ON CONFLICT clause."""

    def insert_new(self, connection: Connection, table: Table, rows: Iterable[StoredRow]) -> None:
        """Adds whole rows in bulk. Of rows with one primary key, the first ever written stays."""

    def insert(self, connection: Connection, table: Table, rows: Iterable[StoredRow]) -> None:
        """Adds whole rows in bulk, the quickest way. None may be there already."""

    def add_counts(self, connection: Connection, table: Table, rows: Iterable[StoredRow]) -> None:
        """Adds each row's `total` to that of the row with its key. No two may share a key."""

    def select_all(
        self, connection: Connection, query: Select[*tuple[Any, ...]]
    ) -> Sequence[StoredRow]:
        """Many rows of text and numbers, in any order."""

    def select_among(
        self,
        connection: Connection,
        columns: Sequence[Column[Any]],
        key: Column[int],
        values: list[int],
    ) -> Sequence[StoredRow]:
        """Text and number `columns` of the rows whose `key` is among any number of `values`."""
