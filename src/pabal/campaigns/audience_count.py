"""The dry run of a campaign to an audience: counts its users, and checks each one's message.

The report is saved with its cursor after every batch, so any process can go on after a crash.
"""

from pabal.audiences.store import AudienceStore
from pabal.campaigns.audience_rows import UserGroup, reason_of
from pabal.campaigns.forecast import Forecaster, ForecastRow
from pabal.campaigns.previews import MessagePreview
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


class AudienceCounter:
    def __init__(self, wiring: Wiring, validator: Validator, forecaster: Forecaster) -> None:
        database = wiring.backends.database
        self._campaigns, self._audiences = CampaignStore(database), AudienceStore(database)
        self._messages = RowMessages(wiring, validator)
        self._settings, self._forecaster = wiring.settings, forecaster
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
        report.forecast = report.forecast or await self._forecaster.begin(plan)
        if not (batch := await renderer.batch_after(self._audiences, campaign.audience_cursor)):
            problem = _fault_in_text(report)
            stage = "invalid" if problem else "ready"
            return await self._campaigns.move_cursor(
                campaign, None, stage=stage, problem=problem, report=as_json(report)
            )
        preview = MessagePreview(self._settings, plan.request, plan.request.reach)
        rows = [row for group in batch.groups for row in self._add(plan, report, group, preview)]
        await self._forecaster.add(plan, report.forecast, rows)
        return await self._campaigns.move_cursor(campaign, batch.cursor, report=as_json(report))

    def _add(
        self, plan: CampaignPlan, report: Report, group: UserGroup, preview: MessagePreview
    ) -> list[ForecastRow]:
        """Count a group in the report, and return those of its users who can be sent to."""
        first, outcome, members = group
        row, count = report.rows + 1, len(members)
        report.rows += count
        if isinstance(outcome, InvalidField):
            report.bad += count
            _list_once(report.bad_rows, row, reason_of(outcome))
            return []
        target, request = outcome.targets[0], plan.request
        report.recipients += count
        if request.local_time:
            zone = first.time_zone or self._default_zone
            report.time_zones[zone] = report.time_zones.get(zone, 0) + count
        if skipped := target.skipped_fallbacks:
            report.skipped_fallbacks += count
            reason = "; ".join(f"{each.field}: {each.detail}" for each in skipped)
            _list_once(report.skipped_fallback_rows, row, reason)
        if len(report.samples) < SAMPLES:
            content = preview.as_sent(target.content)
            if all(sample.content != content for sample in report.samples):
                report.samples.append(Sample(row, {"user": first.to}, content))
        costs = preview.costs(target)
        own, *later = (cost * count for _, cost in costs)
        report.cost = _plus(report.cost, own)
        report.fallback_cost = _plus(report.fallback_cost, sum(later))
        return [("user", member.user, costs) for member in members]


def _fault_in_text(report: Report) -> str | None:
    """Return the one problem to show if every user was refused, and not for a missing value."""
    in_text = [each.reason for each in report.bad_rows if not each.reason.startswith("attributes")]
    if report.recipients or not in_text:
        return None
    return f"the message cannot be sent to anyone: {in_text[0]}"


def _list_once(listed: list[BadRow], row: int, reason: str) -> None:
    """List a reason with the first row that has it. An audience's rows name nobody."""
    if len(listed) < BAD_ROWS_LISTED and all(each.reason != reason for each in listed):
        listed.append(BadRow(row, reason))


def _plus(total: float, amount: int) -> float:
    return to_number(to_micros(total) + amount) if amount else total
