"""Reads how far a campaign has got, and what has become of its messages."""

import time
from collections import Counter

from msgspec.structs import asdict

from pabal.campaigns.control import pauses_among
from pabal.campaigns.outcomes import outcomes_of
from pabal.campaigns.rules import Campaign, CampaignPlan, count_done
from pabal.campaigns.views import CampaignProgress, CampaignRequest, CampaignText, OutcomeCount
from pabal.domain.events import Status
from pabal.history.opens import OpenStore
from pabal.history.store import HistoryStore
from pabal.holds.rules import HoldsAndCancellations
from pabal.holds.views import hold_view
from pabal.infra.sql.database import Database
from pabal.templates.cache import TemplateCache

_MESSAGE_STATUSES = frozenset(Status)


class ProgressReader:
    def __init__(self, database: Database) -> None:
        self._history, self._opens = HistoryStore(database), OpenStore(database)
        self._templates = TemplateCache(database, with_archived=True)

    async def read(self, campaign: Campaign, holds: HoldsAndCancellations) -> CampaignProgress:
        plan, now = CampaignPlan(campaign), time.time()
        outcomes = await self._outcomes(plan, now) if plan.started_ms else []
        counts: Counter[Status] = Counter()
        for each in outcomes:
            if each.status in _MESSAGE_STATUSES:
                counts[Status(each.status)] += each.count
        return CampaignProgress(
            **asdict(plan.view(holds, now)),
            text=await self._text(plan.request),
            total=sum(each.count for each in outcomes),
            outcomes=outcomes,
            counts={status.value: count for status, count in counts.items()},
            done=count_done(counts),
            opened=await self._opens.count_in(campaign.id) if plan.started_ms else 0,
            pauses=list(map(hold_view, pauses_among(holds.holds, campaign))),
        )

    async def _outcomes(self, plan: CampaignPlan, now: float) -> list[OutcomeCount]:
        campaign, erased = plan.campaign, 0
        statuses = await self._history.campaign_counts(campaign.id)
        reasons = await self._history.campaign_reasons(campaign.id)
        missing = campaign.queued - campaign.left_out - sum(statuses.values())
        if missing > 0 and campaign.ended_at:  # Until then, history is usually just behind.
            ends = plan.message_id(0), plan.message_id(campaign.last_row)
            erased = min(missing, await self._history.count_erased(*ends))
        return outcomes_of(plan, statuses, reasons, erased, now)

    async def _text(self, request: CampaignRequest) -> CampaignText:
        templates = await self._templates.wordings([request.message_to([])])
        texts = next(iter(templates.values()), request)
        image, link = request.image or texts.image, request.link or texts.link
        return CampaignText(texts.title, texts.body, texts.html, image, link)
