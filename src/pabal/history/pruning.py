"""Deletes history past its retention, in batches short enough not to delay the writer."""

from sqlalchemy import ColumnElement, Delete, exists, func, select

from pabal.history.retention import RetentionCutoff
from pabal.history.rows import HistoryRows
from pabal.history.stats import STEPS, kept_since
from pabal.history.tables import campaign_counts, messages, rollups, sends, statuses, steps
from pabal.infra.sql.columns import first_id_at

START = first_id_at(0)

_AT_ONCE = 2000
_SECONDS_AT_ONCE = 600


def spared(retention: RetentionCutoff) -> ColumnElement[bool]:
    """Return the SQL form of `RetentionCutoff.spares`: old messages that must still be kept."""
    c = messages.c
    is_due_later = func.coalesce(c.send_at, 0) >= retention.cutoff
    return c.long_lived & ((c.expires_at > retention.now) | is_due_later)


def delete_some(retention: RetentionCutoff, start: str, rows: HistoryRows) -> str | None:
    """Delete a batch of old messages from id `start` on. Return the next start, or None if done."""
    backend, connection, end = rows.backend, rows.connection, first_id_at(retention.cutoff)
    ahead = select(backend.as_hex(statuses.c.id)).where(statuses.c.id >= start, statuses.c.id < end)
    stop: str | None = connection.scalar(ahead.order_by(statuses.c.id).offset(_AT_ONCE).limit(1))
    for key in (messages.c.id, steps.c.message_id, statuses.c.id):
        is_expired = (
            ~spared(retention) if key.table is messages else ~exists().where(messages.c.id == key)
        )
        connection.execute(key.table.delete().where(key >= start, key < (stop or end), is_expired))
    return stop


def delete_some_counts(retention: RetentionCutoff, rows: HistoryRows) -> bool:
    """Delete a batch of old statistics, and return whether there may be more."""
    connection = rows.connection
    cutoffs = {step: kept_since(step, retention) for step in STEPS}
    coarse = cutoffs[STEPS[-1]]
    connection.execute(campaign_counts.delete().where(campaign_counts.c.second < int(coarse)))
    deletions = [
        _oldest(rollups.delete(), rollups.c.start, step * 360, cutoff, rollups.c.step == step)
        for step, cutoff in cutoffs.items()
    ]
    deletions.append(_oldest(sends.delete(), sends.c.second, _SECONDS_AT_ONCE, retention.cutoff))
    return sum(connection.execute(deletion).rowcount for deletion in deletions) > 0


def _oldest(
    delete: Delete, time: ColumnElement[int], span: int, cutoff: float, *of: ColumnElement[bool]
) -> Delete:
    first = select(func.min(time)).where(*of).correlate(None).scalar_subquery()
    return delete.where(*of, time < int(cutoff), time < first + span)
