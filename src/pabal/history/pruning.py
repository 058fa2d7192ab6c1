"""Clears out what is past the horizon, in steps short enough not to hold up the writer."""

from sqlalchemy import ColumnElement, Delete, exists, func, select

from pabal.history.retention import RetentionCutoff
from pabal.history.rows import HistoryRows
from pabal.history.stats import STEPS, kept_since
from pabal.history.tables import campaign_counts, messages, rollups, sends, statuses, steps
from pabal.infra.sql.columns import first_id_at

START = first_id_at(0)

_AT_ONCE = 2000
_SECONDS_AT_ONCE = 600


def spared(horizon: RetentionCutoff) -> ColumnElement[bool]:
    """As `RetentionCutoff.spares` has it."""
    c = messages.c
    is_due_later = func.coalesce(c.send_at, 0) >= horizon.cutoff
    return c.long_lived & ((c.expires_at > horizon.now) | is_due_later)


def delete_some(horizon: RetentionCutoff, start: str, rows: HistoryRows) -> str | None:
    """Deletes row by row from the id `start` on. Returns where to go on, or None at the end."""
    backend, connection, end = rows.backend, rows.connection, first_id_at(horizon.cutoff)
    ahead = select(backend.as_hex(statuses.c.id)).where(statuses.c.id >= start, statuses.c.id < end)
    stop: str | None = connection.scalar(ahead.order_by(statuses.c.id).offset(_AT_ONCE).limit(1))
    for key in (messages.c.id, steps.c.message_id, statuses.c.id):
        doomed = (
            ~spared(horizon) if key.table is messages else ~exists().where(messages.c.id == key)
        )
        connection.execute(key.table.delete().where(key >= start, key < (stop or end), doomed))
    return stop


def delete_some_counts(horizon: RetentionCutoff, rows: HistoryRows) -> bool:
    """Says whether there may be more."""
    connection = rows.connection
    cutoffs = {step: kept_since(step, horizon) for step in STEPS}
    coarse = cutoffs[STEPS[-1]]
    connection.execute(campaign_counts.delete().where(campaign_counts.c.second < int(coarse)))
    deletions = [
        _oldest(rollups.delete(), rollups.c.start, step * 360, cutoff, rollups.c.step == step)
        for step, cutoff in cutoffs.items()
    ]
    deletions.append(_oldest(sends.delete(), sends.c.second, _SECONDS_AT_ONCE, horizon.cutoff))
    return sum(connection.execute(deletion).rowcount for deletion in deletions) > 0


def _oldest(
    delete: Delete, time: ColumnElement[int], span: int, cutoff: float, *of: ColumnElement[bool]
) -> Delete:
    first = select(func.min(time)).where(*of).correlate(None).scalar_subquery()
    return delete.where(*of, time < int(cutoff), time < first + span)
