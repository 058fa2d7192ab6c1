"""Keeps people who were erased after a campaign was made out of it."""

from pabal.campaigns.chunks import Entry
from pabal.campaigns.rules import CampaignPlan
from pabal.campaigns.store import CampaignStore
from pabal.history.erasure import Recipient
from pabal.infra.sql.database import Database


async def erased_rows(plan: CampaignPlan, entries: list[Entry], database: Database) -> set[int]:
    rows: dict[Recipient, int] = {(e.kind, e.to): e.row for e in entries}
    if not rows:
        return set()
    erased = await CampaignStore(database).erased_since(
        plan.campaign.created_at, plan.request.app, rows
    )
    return {rows[recipient] for recipient in erased}
