"""Deletes history past its retention, in batches short enough not to delay the writer."""

from sqlalchemy import ColumnElement, Delete, Table, exists, func, select, union

from pabal.history.blocks import end_of
from pabal.history.retention import RetentionCutoff
from pabal.history.rows import HistoryRows
from pabal.history.stats import STEPS, kept_since
from pabal.history.tables import (
    BLOCK_TABLES,
    block_statuses,
    campaign_counts,
    campaign_opens,
    campaign_reasons,
    message_blocks,
    messages,
    rollups,
    sends,
    statuses,
    step_blocks,
    steps,
)
from pabal.infra.sql.columns import first_id_at

START = first_id_at(0)

_AT_ONCE = 2000
_BLOCKS_AT_ONCE = 100
_SECONDS_AT_ONCE = 600


def spared(retention: RetentionCutoff, table: Table = messages) -> ColumnElement[bool]:
    """Return the SQL form of `RetentionCutoff.spares`: old messages that must still be kept."""
    c = table.c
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


def delete_some_blocks(retention: RetentionCutoff, start: str, rows: HistoryRows) -> str | None:
    """Like `delete_some`, for blocks. One that must be kept loses its messages that need not."""
    end = first_id_at(retention.cutoff)
    firsts = (
        select(rows.backend.as_hex(key).label("id"))
        .where(key >= start, key < end)
        .order_by(key)
        .limit(_BLOCKS_AT_ONCE)
        .subquery()
        for key in (block_statuses.c.id, step_blocks.c.id)
    )
    keys = rows.ids(select(union(*map(select, firsts)).subquery()))[:_BLOCKS_AT_ONCE]
    if not keys:
        return None
    c = message_blocks.c
    is_kept = c.id.between(keys[0], keys[-1]), spared(retention, message_blocks)
    kept = rows.ids(select(rows.backend.as_hex(c.id)).where(*is_kept))
    for block in rows.blocks.load(kept).values():
        alive = {each.id for each in block.messages.events() if retention.spares(each)}
        if old := {*block.statuses, *block.steps.ids} - alive:
            block.remove(old)
            rows.blocks.replace(block)
    for table in BLOCK_TABLES:
        key = table.c.id
        rows.connection.execute(
            table.delete().where(key.between(start, keys[-1]), key.not_in(kept))
        )
    rows.blocks.flush()
    return end_of(keys[-1])


def delete_some_counts(retention: RetentionCutoff, rows: HistoryRows) -> bool:
    """Delete a batch of old statistics, and return whether there may be more."""
    connection = rows.connection
    cutoffs = {step: kept_since(step, retention) for step in STEPS}
    coarse = cutoffs[STEPS[-1]]
    for table in (campaign_counts, campaign_reasons, campaign_opens):
        connection.execute(table.delete().where(table.c.second < int(coarse)))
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
