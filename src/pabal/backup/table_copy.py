"""Copies every table of the embedded database to PostgreSQL.

The tables are those that the databases themselves list, so one that a later migration adds is
copied too. One that has no counterpart stops the copy.
"""

import json
import sqlite3
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from sqlalchemy import JSON, Boolean, Connection, MetaData, Table, func, inspect, select

from pabal.backup.files import BackupError
from pabal.infra.sql.backend import SqlBackend, StoredRow
from pabal.infra.sql.schema import VERSION_TABLE


def row_counts(source: sqlite3.Connection) -> dict[str, int]:
    """Count the rows of each table that holds data. Full-text indexes follow from the others."""
    listed = source.execute("SELECT name, sql FROM sqlite_master WHERE type = 'table'").fetchall()
    indexes = [name for name, sql in listed if sql.startswith("CREATE VIRTUAL")]
    return {
        name: source.execute(f'SELECT count(*) FROM "{name}"').fetchone()[0]
        for name, _ in sorted(listed)
        if not name.startswith(("sqlite_", VERSION_TABLE, *indexes))
    }


def require_unused(initial_rows: Mapping[str, int], target: Connection) -> None:
    """Raise `BackupError` if any table has more rows than the migrations put in it."""
    for name, table in _tables(initial_rows, target).items():
        some = select(table).limit(initial_rows[name] + 1).subquery()
        if target.execute(select(func.count()).select_from(some)).scalar_one() > initial_rows[name]:
            raise BackupError(
                f"the cluster's database is in use: {name} has rows; use an empty one"
            )


def copy_tables(
    source: sqlite3.Connection, backend: SqlBackend, target: Connection
) -> dict[str, int]:
    """Replace the target's rows with the source's, and return the number in each table."""
    counts = row_counts(source)
    for name, table in _tables(counts, target).items():
        target.execute(table.delete())
        backend.insert(target, table, _rows(source, table))
        if target.execute(select(func.count()).select_from(table)).scalar_one() != counts[name]:
            raise BackupError(f"{name} changed while it was being copied; try again")
        for column in table.columns:
            sequence = func.pg_get_serial_sequence(name, column.name)
            if column.server_default is not None and target.scalar(select(sequence)):
                target.execute(select(func.setval(sequence, func.max(column))))
        target.exec_driver_sql(f'ANALYZE "{name}"')
    return counts


def _tables(names: Mapping[str, object], target: Connection) -> dict[str, Table]:
    if missing := names.keys() - inspect(target).get_table_names():
        raise BackupError(f"the cluster's database has no table {min(missing)}")
    metadata = MetaData()
    metadata.reflect(target, only=list(names))
    return {table.name: table for table in metadata.sorted_tables}


def _rows(source: sqlite3.Connection, table: Table) -> Iterator[StoredRow]:
    """Read a table's rows as `SqlBackend.insert` takes them. SQLite has no boolean or JSON type."""
    rows = source.execute(f'SELECT * FROM "{table.name}"')
    names = [name for name, *_ in rows.description]
    if sorted(names) != sorted(table.columns.keys()):
        raise BackupError(f"{table.name} has other columns in the cluster's database")
    fields = [(names.index(column.name), _conversion(column.type)) for column in table.columns]
    return (
        [row[i] if convert is None or row[i] is None else convert(row[i]) for i, convert in fields]
        for row in rows
    )


def _conversion(column_type: object) -> Callable[[Any], object] | None:
    if isinstance(column_type, Boolean):
        return bool
    return json.loads if isinstance(column_type, JSON) else None
