"""What became of each row of a campaign's file, as CSV."""

from collections.abc import AsyncIterator

from pabal.campaigns.chunks import entries_of, outline_of
from pabal.campaigns.erased import erased_rows
from pabal.campaigns.rules import CampaignPlan
from pabal.campaigns.store import CampaignStore, Chunk
from pabal.channels.registry import DEVICE_KINDS
from pabal.domain.masking import masked
from pabal.history.store import HistoryStore
from pabal.infra.csv_export import csv_header, csv_rows
from pabal.infra.sql.database import Database

_READ_AT_ONCE = 250
_Line = tuple[int, str | None, str, str | None, str | None]


async def export(plan: CampaignPlan, database: Database) -> AsyncIterator[bytes]:
    """In the file's order. An erased person is not named."""
    yield csv_header(["row", "recipient", "status", "reason", "id"])
    row = 0
    while chunk := await CampaignStore(database).chunk_after(plan.campaign.id, row):
        yield csv_rows(sorted(await _lines(plan, chunk, database)))
        row = chunk.last_row


async def _lines(plan: CampaignPlan, chunk: Chunk, database: Database) -> list[_Line]:
    outline = outline_of(chunk)
    lines: dict[int, _Line] = {}
    for row, reason in outline.bad.items():
        lines[row] = row, None, "bad", reason, None
    for row, first in outline.merged.items():
        lines[row] = row, None, "merged", f"the same recipient as row {first}", None
    entries = entries_of(chunk)
    unsent = {e.row: masked(e.to) if e.kind in DEVICE_KINDS else e.to for e in entries}
    for row in outline.good:
        lines[row] = row, unsent.get(row), *_unrecorded(plan, row), None
    for row in await erased_rows(plan, entries, database):
        lines[row] = row, None, "erased", None, None
    # Rows past the checkpoint too, since a crash or a cancel can come between the log and it.
    for start in range(0, len(outline.good) if plan.started_ms else 0, _READ_AT_ONCE):
        rows = {plan.message_id(row): row for row in outline.good[start : start + _READ_AT_ONCE]}
        for message in await HistoryStore(database).timelines(min(rows), max(rows), len(rows)):
            row, [to] = rows[message.id], message.to.values()
            lines[row] = row, to, message.status.value, message.reason, message.id
    return list(lines.values())


def _unrecorded(plan: CampaignPlan, row: int) -> tuple[str, str | None]:
    """The status and reason of a good row that history does not have."""
    if row <= plan.campaign.last_row:
        return "queued", "not in history: it is behind, or the message was erased or is too old"
    if plan.campaign.stage in ("cancelled", "expired"):
        return plan.campaign.stage, "never queued"
    return "waiting", None
