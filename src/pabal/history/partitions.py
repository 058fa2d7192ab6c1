"""Creates and drops history's partitions on PostgreSQL: one a day, by range of message ids.

Rows of a day that has no partition go to a default one, and are deleted row by row when they are
old. So no write depends on a partition being there.
"""

from datetime import UTC, datetime

from sqlalchemy import Connection, exists, select, text

from pabal.history.pruning import spared
from pabal.history.retention import PERIOD, RetentionCutoff
from pabal.history.rows import HistoryRows
from pabal.history.tables import messages, statuses, steps
from pabal.infra.sql.columns import first_id_at

_KEYS = (messages.c.id, statuses.c.id, steps.c.message_id)
_NAME = "%Y%m%d"
_MOST_SPARED = 20_000
_PARTITIONS = text(
    "SELECT substring(relname FROM '^messages_([0-9]{8})$') FROM pg_inherits"
    " JOIN pg_class ON oid = inhrelid WHERE inhparent = 'messages'::regclass"
)


def existing(rows: HistoryRows) -> list[int]:
    """Return the start time of each daily partition, oldest first."""
    names = filter(None, rows.connection.scalars(_PARTITIONS))
    return sorted(int(datetime.strptime(n, _NAME).replace(tzinfo=UTC).timestamp()) for n in names)


def make(start: int, rows: HistoryRows) -> None:
    """Create a day's partitions, unless they exist or the default one has rows of that day."""
    connection = rows.connection
    low, high = first_id_at(start), first_id_at(start + PERIOD)
    begun = select(*(exists().where(key >= low, key < high) for key in _KEYS))
    if start in existing(rows) or any(connection.execute(begun).one()):
        return
    _lock_tables(connection)
    for key in _KEYS:
        table = key.table.name
        connection.exec_driver_sql(
            f"CREATE TABLE {_partition(table, start)} PARTITION OF {table}"
            f" FOR VALUES FROM ('{low}') TO ('{high}')"
        )


def drop(start: int, retention: RetentionCutoff, rows: HistoryRows) -> None:
    """Drop a day's partitions, moving the messages that must be kept to the default partition.

    If very many must be kept, the partitions stay until a later call.
    """
    connection, key = rows.connection, messages.c.id
    within = key >= first_id_at(start), key < first_id_at(start + PERIOD)
    query = select(rows.backend.as_hex(key)).where(*within, spared(retention)).limit(_MOST_SPARED)
    kept = rows.ids(query)
    if len(kept) == _MOST_SPARED or start not in existing(rows):
        return
    _lock_tables(connection)
    for key in _KEYS:
        table = key.table.name
        partition = _partition(table, start)
        connection.exec_driver_sql(f"ALTER TABLE {table} DETACH PARTITION {partition}")
        connection.exec_driver_sql(
            f"INSERT INTO {table} SELECT * FROM {partition} WHERE {key.name} = ANY(%s::uuid[])",
            (kept,),
        )
        connection.exec_driver_sql(f"DROP TABLE {partition}")


def _partition(table: str, start: int) -> str:
    return f"{table}_{datetime.fromtimestamp(start, UTC):{_NAME}}"


def _lock_tables(connection: Connection) -> None:
    """Lock history's tables, or fail after 300 ms.

    Every other query waits behind this request, and a backup can hold its locks for hours.
    """
    connection.exec_driver_sql("SET LOCAL lock_timeout = '300ms'")
    connection.exec_driver_sql(f"LOCK TABLE ONLY {', ONLY '.join(k.table.name for k in _KEYS)}")
