"""Accounts for every recipient of a started campaign, by status and reason. No I/O."""

from collections import Counter
from collections.abc import Mapping

from pabal.campaigns.rules import CampaignPlan
from pabal.campaigns.views import OutcomeCount
from pabal.domain.events import Status
from pabal.domain.final_outcomes import FinalOutcome
from pabal.history.timeline import UNDER_WAY

NEVER_QUEUED = "never_queued"

_WAITING = (Status.SCHEDULED, Status.RETRYING)
_MAY_HAVE_ARRIVED = (Status.SENT, Status.DELIVERED, Status.UNKNOWN)

StatusAndReason = tuple[str, str | None]


def current_outcome(
    plan: CampaignPlan, status: Status, reason: str | None, now: float
) -> StatusAndReason:
    """Return a message's status and reason, given what has become of its campaign.

    History learns that a waiting message was cancelled or has expired only once it is due.
    """
    if status in _WAITING and plan.campaign.stage == "cancelled":
        return Status.CANCELLED.value, FinalOutcome.DISCARDED.reason
    if status in _WAITING and now >= plan.expires_at:
        return Status.EXPIRED.value, FinalOutcome.TTL_ELAPSED.reason
    return status.value, reason


def outcomes_of(
    plan: CampaignPlan,
    statuses: Mapping[Status, int],
    reasons: Mapping[tuple[Status, str], int],
    erased: int,
    now: float,
) -> list[OutcomeCount]:
    """Return counts that add up to the campaign's recipients, largest first.

    `statuses`, `reasons` and `erased` are history's counts of the campaign's messages.
    """
    campaign = plan.campaign
    counts: Counter[StatusAndReason] = Counter()
    left = Counter(statuses)
    for (status, reason), total in reasons.items():
        count = max(min(total, left[status]), 0)  # The two were read a moment apart.
        counts[current_outcome(plan, status, reason, now)] += count
        left[status] -= count
    for status, count in left.items():
        counts[current_outcome(plan, status, None, now)] += count
    counts["erased", None] = campaign.left_out + erased
    counts["queued", None] = max(campaign.queued - counts.total(), 0)
    if not plan.is_queued:
        rest = (campaign.stage, NEVER_QUEUED) if campaign.ended_at else ("waiting", None)
        counts[rest] = max(plan.report.recipients - counts.total(), 0)
    return [OutcomeCount(*key, count) for key, count in counts.most_common() if count]


def has_only_expired(statuses: Mapping[Status, int]) -> bool:
    """Return whether an ending campaign reached nobody, and some messages ran out of time."""
    ran_out = any(statuses.get(status) for status in (Status.EXPIRED, *UNDER_WAY))
    return ran_out and not any(statuses.get(status) for status in _MAY_HAVE_ARRIVED)
