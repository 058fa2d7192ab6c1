"""On PostgreSQL each day of history is a partition, by range of ids, and is dropped whole.

Rows outside every period go to a default partition, and are deleted one by one in their time.
So no write ever depends on a period being there.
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
    """When each begins, oldest first."""
    names = filter(None, rows.connection.scalars(_PARTITIONS))
    return sorted(int(datetime.strptime(n, _NAME).replace(tzinfo=UTC).timestamp()) for n in names)


def make(start: int, rows: HistoryRows) -> None:
    """Unless it is there, or its rows have already begun to go to the default partition."""
    connection = rows.connection
    low, high = first_id_at(start), first_id_at(start + PERIOD)
    begun = select(*(exists().where(key >= low, key < high) for key in _KEYS))
    if start in existing(rows) or any(connection.execute(begun).one()):
        return
    _shut_out_readers(connection)
    for key in _KEYS:
        table = key.table.name
        connection.exec_driver_sql(
            f"CREATE TABLE {_partition(table, start)} PARTITION OF {table}"
            f" FOR VALUES FROM ('{low}') TO ('{high}')"
        )


def drop(start: int, horizon: RetentionCutoff, rows: HistoryRows) -> None:
    """Moves what is spared to the default partition. If that is much, the period stays for now."""
    connection, key = rows.connection, messages.c.id
    within = key >= first_id_at(start), key < first_id_at(start + PERIOD)
    query = select(rows.backend.as_hex(key)).where(*within, spared(horizon)).limit(_MOST_SPARED)
    kept = rows.ids(query)
    if len(kept) == _MOST_SPARED or start not in existing(rows):
        return
    _shut_out_readers(connection)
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


def _shut_out_readers(connection: Connection) -> None:
    """Gives up soon, since all others queue behind it: a backup holds its locks for hours."""
    connection.exec_driver_sql("SET LOCAL lock_timeout = '300ms'")
    connection.exec_driver_sql(f"LOCK TABLE ONLY {', ONLY '.join(k.table.name for k in _KEYS)}")
