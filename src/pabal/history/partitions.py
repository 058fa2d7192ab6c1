"""Creates and drops history's partitions on PostgreSQL: one a day, by range of message ids.

Rows of a day that has no partition go to a default one, and are deleted row by row when they are
old. So no write depends on a partition being there.
"""

import math
from datetime import UTC, datetime
from typing import NamedTuple

from sqlalchemy import Column, Connection, exists, select, text

from pabal.history.pruning import spared
from pabal.history.retention import PERIOD, RetentionCutoff
from pabal.history.rows import HistoryRows
from pabal.history.tables import BLOCK_TABLES, messages, statuses, steps
from pabal.infra.sql.columns import first_id_at

_NAME = "%Y%m%d"
_MOST_SPARED = 20_000
_PARTITIONS = text(
    "SELECT substring(relname FROM '_([0-9]{8})$') FROM pg_inherits"
    " JOIN pg_class ON oid = inhrelid WHERE inhparent = CAST(:table AS regclass)"
)


class PartitionedTables(NamedTuple):
    """Tables whose partitions come and go together. The first holds the messages."""

    keys: tuple[Column[str], ...]
    messages_a_row: int

    def existing(self, rows: HistoryRows) -> list[int]:
        """Return the start time of each daily partition, oldest first."""
        names = rows.connection.scalars(_PARTITIONS, {"table": self.keys[0].table.name})
        days = (datetime.strptime(name, _NAME).replace(tzinfo=UTC) for name in names if name)
        return sorted(int(day.timestamp()) for day in days)

    def make(self, start: int, rows: HistoryRows) -> None:
        """Create a day's partitions, unless they exist or the default one has rows of that day."""
        connection = rows.connection
        low, high = first_id_at(start), first_id_at(start + PERIOD)
        begun = select(*(exists().where(key >= low, key < high) for key in self.keys))
        if start in self.existing(rows) or any(connection.execute(begun).one()):
            return
        self._lock(connection)
        for key in self.keys:
            table = key.table.name
            connection.exec_driver_sql(
                f"CREATE TABLE {_partition(table, start)} PARTITION OF {table}"
                f" FOR VALUES FROM ('{low}') TO ('{high}')"
            )

    def drop(self, start: int, retention: RetentionCutoff, rows: HistoryRows) -> None:
        """Drop a day's partitions, moving the messages that must be kept to the default partition.

        If very many must be kept, the partitions stay until a later call.
        """
        connection, key = rows.connection, self.keys[0]
        most = math.ceil(_MOST_SPARED / self.messages_a_row)
        within = key >= first_id_at(start), key < first_id_at(start + PERIOD)
        query = select(rows.backend.as_hex(key)).where(*within, spared(retention, key.table))
        kept = rows.ids(query.limit(most))
        if len(kept) == most or start not in self.existing(rows):
            return
        self._lock(connection)
        for key in self.keys:
            table = key.table.name
            partition = _partition(table, start)
            connection.exec_driver_sql(f"ALTER TABLE {table} DETACH PARTITION {partition}")
            connection.exec_driver_sql(
                f"INSERT INTO {table} SELECT * FROM {partition} WHERE {key.name} = ANY(%s::uuid[])",
                (kept,),
            )
            connection.exec_driver_sql(f"DROP TABLE {partition}")

    def _lock(self, connection: Connection) -> None:
        """Lock the tables, or fail after 300 ms.

        Every other query waits behind this request, and a backup can hold its locks for hours.
        """
        connection.exec_driver_sql("SET LOCAL lock_timeout = '300ms'")
        tables = ", ".join(f"ONLY {key.table.name}" for key in self.keys)
        connection.exec_driver_sql(f"LOCK TABLE {tables}")


GROUPS = (
    PartitionedTables((messages.c.id, statuses.c.id, steps.c.message_id), messages_a_row=1),
    PartitionedTables(tuple(table.c.id for table in BLOCK_TABLES), messages_a_row=256),
)


def _partition(table: str, start: int) -> str:
    return f"{table}_{datetime.fromtimestamp(start, UTC):{_NAME}}"
