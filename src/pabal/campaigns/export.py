"""Exports the outcome of each row of a campaign's file as CSV."""

import time
from collections.abc import AsyncIterator

from pabal.campaigns.chunks import Chunk, entries_of, outline_of
from pabal.campaigns.outcomes import current_outcome
from pabal.campaigns.rules import CampaignPlan
from pabal.campaigns.store import CampaignStore
from pabal.channels.registry import DEVICE_KINDS
from pabal.domain.masking import masked
from pabal.history.store import HistoryStore
from pabal.infra.csv_export import csv_header, csv_rows

_READ_AT_ONCE = 250
_Line = tuple[int, str | None, str, str | None, str | None]


async def export(
    plan: CampaignPlan, campaigns: CampaignStore, history: HistoryStore
) -> AsyncIterator[bytes]:
    """Yield the CSV piece by piece, in the file's row order. Erased people are not named."""
    yield csv_header(["row", "recipient", "status", "reason", "id"])
    row = 0
    while chunk := await campaigns.chunk_after(plan.campaign.id, row):
        yield csv_rows(sorted(await _lines(plan, chunk, campaigns, history)))
        row = chunk.last_row


async def _lines(
    plan: CampaignPlan, chunk: Chunk, campaigns: CampaignStore, history: HistoryStore
) -> list[_Line]:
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
    for row in await campaigns.erased_rows(plan, entries):
        lines[row] = row, None, "erased", None, None
    # Rows past the checkpoint too, since a crash or a cancel can come between the log and it.
    for start in range(0, len(outline.good) if plan.started_ms else 0, _READ_AT_ONCE):
        rows = {plan.message_id(row): row for row in outline.good[start : start + _READ_AT_ONCE]}
        for message in await history.timelines(min(rows), max(rows), len(rows)):
            row, [to] = rows[message.id], message.to.values()
            outcome = current_outcome(plan, message.status, message.reason, time.time())
            lines[row] = row, to, *outcome, message.id
    return list(lines.values())


def _unrecorded(plan: CampaignPlan, row: int) -> tuple[str, str | None]:
    """Return the status and reason to show for a valid row that has no message in history."""
    if row <= plan.campaign.last_row:
        return "queued", "not in history: it is behind, or the message was erased or is too old"
    if plan.campaign.stage in ("cancelled", "expired"):
        return plan.campaign.stage, "never queued"
    return "waiting", None
