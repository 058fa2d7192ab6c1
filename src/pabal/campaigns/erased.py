"""Keeps people who were erased after a campaign was made out of it."""

from pabal.campaigns.chunks import Entry
from pabal.campaigns.rules import CampaignPlan
from pabal.erasure.store import Recipient
from pabal.framework.store import Store


async def erased_rows(plan: CampaignPlan, entries: list[Entry], store: Store) -> set[int]:
    rows: dict[Recipient, int] = {(e.kind, e.to): e.row for e in entries}
    if not rows:
        return set()
    erased = await store.campaigns.erased_since(plan.campaign.created_at, plan.request.app, rows)
    return {rows[recipient] for recipient in erased}
