"""Finds the running and scheduled campaigns that a hold covers."""

from pabal.campaigns.rules import CampaignPlan
from pabal.campaigns.store import CampaignStore
from pabal.holds.rules import Hold, HoldsAndCancellations, UnsentCampaign


async def find_unsent_campaigns(
    store: CampaignStore, hold: Hold, in_force: HoldsAndCancellations
) -> list[UnsentCampaign]:
    """Return the campaigns that discarding this hold would cancel."""
    alone = HoldsAndCancellations()
    alone.set_holds([hold])
    found = []
    for plan in map(CampaignPlan, await store.sending()):
        stopping = plan.hold(in_force)
        if plan.hold(alone) and not (stopping and stopping.state == "discarded"):
            unqueued = max(plan.report.recipients - plan.campaign.queued, 0)
            found.append(UnsentCampaign(plan.campaign.id, plan.request.name, unqueued))
    return found
