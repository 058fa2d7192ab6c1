"""Adds to the dry run of a file what the checking process cannot know: it has no database."""

from msgspec.structs import replace

from pabal.campaigns.chunks import RowToSend, entries_of
from pabal.campaigns.forecast import Forecaster
from pabal.campaigns.previews import CheckedChunk, MessagePreview
from pabal.campaigns.rules import CampaignPlan
from pabal.campaigns.views import Forecast, Report, Sample
from pabal.delivery.intake.preparing import RequestPreparer
from pabal.domain.messages import InvalidField
from pabal.settings import Settings


class FileForecast:
    """Follows one file's check, chunk by chunk."""

    def __init__(
        self,
        plan: CampaignPlan,
        forecaster: Forecaster,
        preparer: RequestPreparer,
        settings: Settings,
    ) -> None:
        self._plan, self._forecaster, self._preparer = plan, forecaster, preparer
        self._preview = MessagePreview(settings, plan.request, plan.request.reach)
        self._forecast: Forecast | None = None
        self._samples: list[Sample] = []

    async def report(self, checked: CheckedChunk) -> Report:
        """Return the chunk's report with the forecast, and with samples in their users' locales."""
        self._forecast = self._forecast or await self._forecaster.begin(self._plan)
        entries = entries_of(checked.chunk)
        rows = [(e.kind, e.to, costs) for e, costs in zip(entries, checked.costs, strict=True)]
        await self._forecaster.add(self._plan, self._forecast, rows)
        for sample in checked.report.samples[len(self._samples) :]:
            entry = next(entry for entry in entries if entry.row == sample.row)
            self._samples.append(await self._localized(sample, entry))
        return replace(checked.report, forecast=self._forecast, samples=self._samples)

    async def _localized(self, sample: Sample, entry: RowToSend) -> Sample:
        request = self._plan.request
        try:
            [valid] = await self._preparer.prepare([request.message_to([entry.recipient()])])
        except InvalidField:  # The template has been archived since the check began.
            return sample
        return replace(sample, content=self._preview.as_sent(valid.targets[0].content))
