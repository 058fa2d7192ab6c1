"""Builds the messages for a campaign's stored rows. The same rows give the same messages."""

import asyncio
from collections.abc import Iterable, Iterator
from itertools import groupby

from msgspec.structs import replace

from pabal.campaigns.audience_rows import AudienceRenderer
from pabal.campaigns.chunks import RowToSend
from pabal.campaigns.guards import validation_digest
from pabal.campaigns.rules import CampaignPlan
from pabal.campaigns.views import CampaignRequest
from pabal.delivery.intake.contents import texts_of
from pabal.delivery.intake.preparing import RequestPreparer
from pabal.delivery.intake.validation import Validator, ValidRequest
from pabal.framework.wiring import Wiring
from pabal.infra.sql.database import Workload
from pabal.infra.times import utc_datetime
from pabal.settings.time_zone import default_time_zone
from pabal.templates.cache import TemplateCache
from pabal.users.store import UserStore

_ROWS_BETWEEN_YIELDS = 50


class RowMessages:
    """Its methods raise `InvalidField` if the settings no longer allow the campaign."""

    def __init__(self, wiring: Wiring, validator: Validator) -> None:
        database = wiring.backends.database
        self._validator = validator
        self._templates = TemplateCache(database, with_archived=True)
        self._preparer = RequestPreparer(validator, self._templates, database)
        self._renderer = RequestPreparer(validator.for_accepted(), self._templates, database)
        self._validation_digest = validation_digest(wiring.settings)
        self._users = UserStore(database, Workload.FOLLOW_UP_READS)
        self._default_zone = default_time_zone(wiring.settings)

    async def renderer(self, request: CampaignRequest) -> AudienceRenderer:
        templates = await self._templates.wordings([request.message_to([])])
        return AudienceRenderer(request, templates, self._validator)

    async def requests(self, plan: CampaignPlan, entries: list[RowToSend]) -> list[ValidRequest]:
        """Return requests whose recipients are the rows, in order."""
        request = plan.request
        if request.audience is None:
            valid = await self._of_file(plan, entries)
        else:
            valid = await (await self.renderer(request)).requests(entries)
        if request.local_time is None:
            return valid
        zones = await self._time_zones(request, entries)
        times = map(plan.local_send_time, (entry.row for entry in entries), zones)
        return list(_scheduled(valid, times))

    async def _of_file(self, plan: CampaignPlan, entries: list[RowToSend]) -> list[ValidRequest]:
        """Render the rows. Validate them again only if the dry run could have seen otherwise."""
        request = plan.request
        message = request.message_to([])
        texts = texts_of(message, await self._templates.wordings([message]))
        is_unchanged = plan.campaign.checked_with == self._validation_digest
        preparer = (
            self._renderer if is_unchanged and not texts.depends_on_reader else self._preparer
        )
        valid: list[ValidRequest] = []
        for start in range(0, len(entries), _ROWS_BETWEEN_YIELDS):
            some = entries[start : start + _ROWS_BETWEEN_YIELDS]
            message = request.message_to([entry.recipient() for entry in some])
            valid += await preparer.prepare([message])
            await asyncio.sleep(0)
        return valid

    async def _time_zones(self, request: CampaignRequest, entries: list[RowToSend]) -> list[str]:
        """Return each row's time zone. That of a user in a file is looked up now."""
        if request.audience is not None:
            return [entry.time_zone or self._default_zone for entry in entries]
        wanted = {(request.app, entry.to) for entry in entries if entry.kind == "user"}
        profiles = await self._users.profiles(wanted)
        zones = {("user", user): profile.time_zone for (_, user), profile in profiles.items()}
        return [zones.get((entry.kind, entry.to)) or self._default_zone for entry in entries]


def _scheduled(requests: Iterable[ValidRequest], times: Iterator[float]) -> Iterator[ValidRequest]:
    """Split requests so that their recipients, still in order, are each sent at one of `times`."""
    for valid in requests:
        for at, targets in groupby(valid.targets, lambda _: next(times)):
            request = replace(valid.request, send_at=utc_datetime(at))
            yield replace(valid, request=request, targets=list(targets))
