"""The interface over the operations that differ between PostgreSQL and SQLite."""

from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

from sqlalchemy import Column, ColumnElement, Connection, Select, Table
from sqlalchemy.dialects import postgresql, sqlite

StoredRow = Sequence[Any]
"""A row's raw values, as the database holds them. Column types do not convert them."""

Columns = tuple[Column[Any], ...]
Among = tuple[ColumnElement[bool], dict[str, Any]]
"""A cached condition and its parameters. Building it anew would take longer than running it."""


def adding_totals(table: Table) -> str:
    """Return the ON CONFLICT clause that adds a new row's `total` to the stored row's."""
    key = ", ".join(f'"{column.name}"' for column in table.primary_key)
    return f"({key}) DO UPDATE SET total = {table.name}.total + excluded.total"


def overwriting(table: Table) -> str:
    """Return the ON CONFLICT clause that replaces the stored row with the new one."""
    key = ", ".join(f'"{column.name}"' for column in table.primary_key)
    others = (f'"{c.name}" = excluded."{c.name}"' for c in table.columns if not c.primary_key)
    return f"({key}) DO UPDATE SET {', '.join(others)}"


class StoreUnavailable(Exception):
    """The database failed or did not answer in time. The text is safe to log.

    Its cause is a `ConnectionError` if no transaction could begin.
    """


class SqlBackend(Protocol):
    """One kind of database. Methods that open or take a connection block."""

    driver_url: str
    has_one_writer: bool
    has_partitions: bool

    def connect(self) -> Any:
        """Open a new driver connection."""

    def interrupter(self, connection: Any) -> AbstractContextManager[Callable[[], None]]:
        """Provide a function with which another thread can abort a call on this connection."""

    def begin(
        self, connection: Connection, *, writes: bool, time_limit: float, by_key: bool = False
    ) -> None:
        """Opens a transaction. It fails, with nothing changed, on a connection that has died.

        With `by_key`, its queries use an index wherever there is one.
        """

    def prepare_migration(self, connection: Connection) -> None:
        """Keeps other migrations out until this writing transaction ends."""

    def lock(self, connection: Connection, name: str) -> None:
        """Keep out other writers that lock the same name, until the transaction ends."""

    def lock_history(self, connection: Connection, shard: int | None = None) -> None:
        """Lock one shard of history, or all, against other writers until the transaction ends."""

    def as_hex(self, column: Column[Any]) -> ColumnElement[str]:
        """Select a message id or binary column as lower-case hex. NULL may come back empty."""

    def among(self, key: Column[str], message_ids: Collection[str]) -> Among:
        """Build the condition that `key` is one of these message ids, however many they are."""

    def one_of(self, key: Column[int], values: list[int]) -> ColumnElement[bool]:
        """Build the condition that `key` is one of these integers, however many they are."""

    def one_of_binary(self, key: Column[bytes], values: list[bytes]) -> ColumnElement[bool]:
        """Build the condition that `key` is one of these values, which all have one length."""

    def json_member(self, document: Column[str], name: str, kind: type) -> ColumnElement[Any]:
        """Select a member of a JSON object if it is a `bool`, `float` or `str`, or else NULL.

        Every number counts as a `float`. Texts compare by code point. `name` must have no quote.
        """

    def select_by_ids(
        self, connection: Connection, columns: Columns, message_ids: Collection[str]
    ) -> Sequence[StoredRow]:
        """Return the rows whose first column is among the ids, in any order. Bytes come as hex."""

    def rows_with_terms(self, table: Table, terms: Collection[int]) -> Select[str]:
        """Select the hex `id` of rows whose `terms` list any of these, by an inverted index."""

    def upsert(self, table: Table) -> postgresql.Insert | sqlite.Insert:
        """An INSERT that takes an ON CONFLICT clause."""

    def insert_new(self, connection: Connection, table: Table, rows: Iterable[StoredRow]) -> None:
        """Adds whole rows in bulk. Of rows with one primary key, the first ever written stays."""

    def insert(self, connection: Connection, table: Table, rows: Iterable[StoredRow]) -> None:
        """Insert whole rows in bulk, the quickest way. It fails if a key already exists."""

    def overwrite(self, connection: Connection, table: Table, rows: Iterable[StoredRow]) -> None:
        """Add whole rows in bulk, each replacing any row with its key. No two may share a key."""

    def add_counts(self, connection: Connection, table: Table, rows: Iterable[StoredRow]) -> None:
        """Adds each row's `total` to that of the row with its key. No two may share a key."""

    def select_all(
        self, connection: Connection, query: Select[*tuple[Any, ...]]
    ) -> Sequence[StoredRow]:
        """Run a query for text and number columns, and return its raw rows in any order."""

    def select_among(
        self,
        connection: Connection,
        columns: Sequence[Column[Any]],
        key: Column[int],
        values: list[int],
    ) -> Sequence[StoredRow]:
        """Text and number `columns` of the rows whose `key` is among any number of `values`."""
