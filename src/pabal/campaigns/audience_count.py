"""The dry run of a campaign to an audience: counts its users, and checks each one's message.

The report is saved with its cursor after every batch, so any process can go on after a crash.
"""

from pabal.audiences.store import AudienceStore
from pabal.campaigns.audience_rows import UserGroup, reason_of
from pabal.campaigns.row_messages import RowMessages
from pabal.campaigns.rules import Campaign, CampaignPlan
from pabal.campaigns.store import CampaignStore
from pabal.campaigns.views import BAD_ROWS_LISTED, SAMPLES, BadRow, Report, Sample
from pabal.delivery.intake.validation import Validator
from pabal.domain.messages import InvalidField
from pabal.domain.money import to_micros, to_number
from pabal.framework.wiring import Wiring
from pabal.infra.sql.columns import as_json
from pabal.settings.time_zone import default_time_zone
from pabal.usage.pricing import PriceList


class AudienceCounter:
    def __init__(self, wiring: Wiring, validator: Validator) -> None:
        database = wiring.backends.database
        self._campaigns, self._audiences = CampaignStore(database), AudienceStore(database)
        self._messages = RowMessages(wiring, validator)
        self._prices = PriceList(wiring.settings)
        self._default_zone = default_time_zone(wiring.settings)

    async def count(self) -> None:
        """Give each uncounted audience a turn, repeatedly. It yields to another process's work."""
        while any([await self._step(each) for each in await self._campaigns.counting()]):
            pass

    async def _step(self, campaign: Campaign) -> bool:
        """Count one more batch, and return whether that was saved."""
        plan = CampaignPlan(campaign)
        try:
            renderer = await self._messages.renderer(plan.request)
        except InvalidField as error:
            return await self._campaigns.change(campaign, stage="invalid", problem=reason_of(error))
        report = plan.report
        report.source = "the audience"
        if not (batch := await renderer.batch_after(self._audiences, campaign.audience_cursor)):
            return await self._campaigns.move_cursor(
                campaign, None, stage="ready", report=as_json(report)
            )
        for group in batch.groups:
            self._add(plan, report, group)
        return await self._campaigns.move_cursor(campaign, batch.cursor, report=as_json(report))

    def _add(self, plan: CampaignPlan, report: Report, group: UserGroup) -> None:
        first, outcome, members = group
        row, count = report.rows + 1, len(members)
        report.rows += count
        if isinstance(outcome, InvalidField):
            report.bad += count
            _list_once(report.bad_rows, row, reason_of(outcome))
            return
        target, request = outcome.targets[0], plan.request
        report.recipients += count
        if request.local_time:
            zone = first.time_zone or self._default_zone
            report.time_zones[zone] = report.time_zones.get(zone, 0) + count
        if skipped := target.skipped_fallbacks:
            report.skipped_fallbacks += count
            reason = "; ".join(f"{each.field}: {each.detail}" for each in skipped)
            _list_once(report.skipped_fallback_rows, row, reason)
        if len(report.samples) < SAMPLES and all(
            s.content != target.content for s in report.samples
        ):
            report.samples.append(Sample(row, {"user": first.to}, target.content))
        if not request.reach.test:
            cost_of, lane = self._prices.highest_cost, request.lane
            own = cost_of(request.channel, lane, target.content)
            later = sum(cost_of(each.channel, lane, each.content) for each in target.fallback)
            report.cost = _plus(report.cost, own * count)
            report.fallback_cost = _plus(report.fallback_cost, later * count)


def _list_once(listed: list[BadRow], row: int, reason: str) -> None:
    """List a reason with the first row that has it. An audience's rows name nobody."""
    if len(listed) < BAD_ROWS_LISTED and all(each.reason != reason for each in listed):
        listed.append(BadRow(row, reason))


def _plus(total: float, amount: int) -> float:
    return to_number(to_micros(total) + amount) if amount else total
