"""/v1/campaigns: create a campaign, upload its file, read the dry run, then start it."""

import asyncio
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import blake2b

from msgspec.json import encode
from msgspec.structs import replace
from starlette.requests import ClientDisconnect
from starlette.responses import Response, StreamingResponse

from pabal.attachments.store import AttachmentStore
from pabal.campaigns.attachments import keep_attachments
from pabal.campaigns.control import CampaignConflict, CampaignControl
from pabal.campaigns.dry_run_process import DryRunJob
from pabal.campaigns.export import export
from pabal.campaigns.file_forecast import FileForecast
from pabal.campaigns.forecast import Forecaster
from pabal.campaigns.guards import check_send_at
from pabal.campaigns.local_time import LAST_ZONE, check_not_past
from pabal.campaigns.progress import ProgressReader
from pabal.campaigns.rules import AUDIENCE_FILE, Campaign, CampaignPlan, stored_request
from pabal.campaigns.store import CampaignStore
from pabal.campaigns.test_send import TestSender
from pabal.campaigns.uploads import KEEP_UNSTARTED, FileTooLarge, TooManyUploads, Uploads
from pabal.campaigns.views import CampaignProgress, CampaignRequest, Campaigns, TestSendRequest
from pabal.categories.catalog import CategoryCatalog
from pabal.channels.destinations import TextDestinations
from pabal.delivery.intake.accepting import Intake
from pabal.delivery.intake.admission import Admission
from pabal.delivery.intake.api import Ids
from pabal.delivery.intake.contents import texts_of
from pabal.delivery.intake.preparing import RequestPreparer
from pabal.delivery.intake.validation import Validator
from pabal.domain.messages import UNRESTRICTED, InvalidField
from pabal.framework.http.bodies import declared_length
from pabal.framework.http.endpoints import Call, Endpoint
from pabal.framework.http.problems import Problem
from pabal.framework.http.route_group import RouteGroup
from pabal.framework.wiring import Wiring
from pabal.history.store import HistoryStore
from pabal.infra import csv_export
from pabal.infra.request_fields import Parameter, parameter
from pabal.infra.spreadsheets.table import MAX_FILE_BYTES
from pabal.keys.auth import Keyring
from pabal.keys.store import ApiKey
from pabal.templates.cache import TemplateCache
from pabal.templates.placeholders import as_texts
from pabal.templates.store import TemplateStore
from pabal.usage.budgets import BudgetFollower

_PAGE = 50
_WAIT_FOR_CHECK = 10
_POLL_INTERVAL = 0.1


class CampaignRoutes(RouteGroup):
    """The routes of campaigns. A caller sees only its own, and an admin key sees all."""

    def __init__(
        self,
        wiring: Wiring,
        keyring: Keyring,
        validator: Validator,
        templates: TemplateCache,
        admission: Admission,
        intake: Intake,
        forecaster: Forecaster,
    ) -> None:
        super().__init__(wiring)
        self._test_sends = TestSender(self.database, validator, templates, admission, intake)
        self._keyring = keyring
        self._forecaster = forecaster
        self._preparer = RequestPreparer(validator, templates, self.database)
        self._progress_reader = ProgressReader(self.database)
        self._validator = validator
        self._templates = templates
        self._categories = wiring.shared(CategoryCatalog)
        self._template_store = TemplateStore(self.database)
        self._campaigns = CampaignStore(self.database)
        self._history = HistoryStore(self.database)
        self._control = CampaignControl(self.settings, self.database)
        self._budgets = wiring.shared(BudgetFollower)
        self._default_countries = TextDestinations(self.settings).default_countries
        self._attachments = AttachmentStore(self.database)
        self._uploads = Uploads(self.database)
        wiring.stack.push_async_callback(self._uploads.close)

    def endpoints(self) -> list[Endpoint]:
        every, one, shown = "/v1/campaigns", "/v1/campaigns/{id}", CampaignProgress
        key = {"Idempotency-Key": "A repeat gives the same campaign, for as long as it is kept."}
        cursor = {"cursor": "The `next` of the page before."}
        skip = {
            "skip_bad_rows": Parameter(
                bool, "With `true`, the good rows are sent though some are bad."
            ),
            "send_again": Parameter(
                bool, "With `true`, it is sent though the same was within a day."
            ),
        }
        pauses = {"pauses": "Lift only these of its `pauses`: ids, separated by commas."}
        file, csv = "application/octet-stream", csv_export.MEDIA_TYPE
        return [
            Endpoint("POST", every, self.create_campaign, "send", 201, CampaignRequest, shown, key),
            Endpoint("GET", every, self.list_campaigns, "send", 200, None, Campaigns, query=cursor),
            Endpoint("GET", one, self.get_campaign, "send", 200, None, shown),
            Endpoint("DELETE", one, self.delete_campaign, "send", 204),
            Endpoint("PUT", f"{one}/file", self.upload_file, "send", 202, None, shown, upload=file),
            Endpoint(
                "POST", f"{one}/start", self.start_campaign, "send", 200, None, shown, query=skip
            ),
            Endpoint("POST", f"{one}/test", self.test_campaign, "send", 202, TestSendRequest, Ids),
            Endpoint("POST", f"{one}/pause", self.pause_campaign, "send", 200, None, shown),
            Endpoint(
                "POST",
                f"{one}/resume",
                self.resume_campaign,
                "send",
                200,
                None,
                shown,
                query=pauses,
            ),
            Endpoint("POST", f"{one}/cancel", self.cancel_campaign, "send", 200, None, shown),
            Endpoint("GET", f"{one}/export", self.export_campaign, "send", 200, media_type=csv),
        ]

    async def create_campaign(self, call: Call) -> CampaignProgress:
        """Create a campaign, which is kept for a day unless started.

        A template's version is fixed now. A large audience is still `checking` in the response.
        Poll until it is `ready`.
        """
        request: CampaignRequest = call.body
        self.app_of(call, request.app)
        _check_request(request)
        await self._permit(call, request)
        if request.template and request.template_version is None:
            latest = await self._template_store.get(request.template, app=request.app)
            request = replace(request, template_version=latest.version if latest else None)
        message = request.message_to([])
        templates = await self._templates.wordings([message])
        self._validator.message(message, templates)
        if not texts_of(message, templates).is_liquid:
            request = replace(request, variables=as_texts(request.variables))
        request = await keep_attachments(self._attachments, self.settings, request)

        key = call.request.headers.get("idempotency-key")
        seed = secrets.token_hex() if key is None else parameter(key, "Idempotency-Key")
        caller, asked, now = call.key.name, _digest(replace(call.body, name=None)), time.time()
        ours = Campaign(
            _digest([caller, seed]), caller, stored_request(request, call.key.reach), asked, now
        )
        if request.audience is not None:
            ours = replace(ours, stage="checking", file=AUDIENCE_FILE)
        if not await self._campaigns.get(ours.id):  # A retry may come after the time.
            check_send_at(request.send_at, now)
        await self._campaigns.add(replace(ours, keep_until=now + KEEP_UNSTARTED))
        stored = await self._find(call, ours.id)
        if stored.asked != asked:
            reason = "was already used for a different request"
            raise InvalidField("Idempotency-Key", reason, "idempotency_key_reused")
        while (stored.stage, stored.file) == ("checking", AUDIENCE_FILE):
            if time.time() > now + _WAIT_FOR_CHECK:
                break
            await asyncio.sleep(_POLL_INTERVAL)
            stored = await self._find(call, ours.id)
        return await self._progress(stored)

    async def test_campaign(self, call: Call) -> Ids:
        """Send its message to a few users now, apart from the campaign. Consent still applies."""
        plan = CampaignPlan(await self._find(call))
        return Ids(await self._test_sends.send(plan, call.body.users, call.key))

    async def upload_file(self, call: Call) -> CampaignProgress:
        """Upload or replace its CSV or xlsx file. Nothing is sent: `report` is the dry run.

        A large file is still `checking` in the response. Poll until it is `ready` or `invalid`.
        """
        campaign = await self._find(call)
        request = CampaignPlan(campaign).request
        await keep_attachments(self._attachments, self.settings, request)
        if request.audience is not None:
            raise InvalidField("audience", "takes the place of a file")
        job = DryRunJob(
            self.settings,
            request,
            await self._templates.wordings([request.message_to([])]),
            request.reach,
        )
        forecast = FileForecast(
            CampaignPlan(campaign), self._forecaster, self._preparer, self.settings
        )
        with _errors_as_problems():
            if declared_length(call.request) > MAX_FILE_BYTES:
                raise FileTooLarge
            check = await self._uploads.receive(campaign, call.request.stream(), job, forecast)
        if check:
            await asyncio.wait([check], timeout=_WAIT_FOR_CHECK)
        return await self.get_campaign(call)

    async def start_campaign(self, call: Call) -> CampaignProgress:
        """Start sending the campaign. Starting it again changes nothing."""
        campaign, limits = await self._find(call), call.key.limits
        skip, again = (
            parameter(call.request.query_params.get(name, "false"), name, bool)
            for name in ("skip_bad_rows", "send_again")
        )
        request = CampaignPlan(campaign).request
        await self._permit(call, request)
        if not (campaign.started_ms or request.reach.test):
            await keep_attachments(self._attachments, self.settings, request)
            await self._budgets.require(campaign.caller, request.channel, request.send_at)
        with _errors_as_problems():
            top_rate = limits.rate if limits else None
            await self._control.start(campaign, skip, top_rate, again)
        return await self.get_campaign(call)

    async def pause_campaign(self, call: Call) -> CampaignProgress:
        """Pause it within 2 seconds, including queued and retrying messages. They still expire."""
        with _errors_as_problems():
            await self._control.pause(await self._find(call), call.key.name)
        return await self.get_campaign(call)

    async def resume_campaign(self, call: Call) -> CampaignProgress:
        """Resume a paused campaign. Only an admin key can lift another caller's pause."""
        campaign = await self._find(call)
        await self._permit(call, CampaignPlan(campaign).request)
        named = call.request.query_params.get("pauses")
        only = None if named is None else named.split(",")
        with _errors_as_problems():
            await self._control.resume(campaign, call.key.name, call.key.is_admin, only)
        return await self.get_campaign(call)

    async def cancel_campaign(self, call: Call) -> CampaignProgress:
        """Cancel it permanently within 2 seconds, including queued and retrying messages."""
        with _errors_as_problems():
            await self._control.cancel(await self._find(call), call.key.name)
        return await self.get_campaign(call)

    async def delete_campaign(self, call: Call) -> None:
        """Delete a campaign that has not started, with its rows."""
        if not await self._campaigns.delete_unstarted((await self._find(call)).id):
            raise Problem(409, "already_started", "The campaign has started or been cancelled.")

    async def get_campaign(self, call: Call) -> CampaignProgress:
        """Get a campaign's dry run and progress. Only an admin key reads other callers'."""
        return await self._progress(await self._find(call))

    async def list_campaigns(self, call: Call) -> Campaigns:
        """List the caller's campaigns, or everyone's for an admin key, newest first."""
        cursor = call.request.query_params.get("cursor")
        below = await self._find(call, cursor) if cursor else None
        found = await self._newest(call.key, below, _PAGE + 1)
        holds, now = await self._control.active_holds(), time.time()
        views = [CampaignPlan(campaign).view(holds, now) for campaign in found[:_PAGE]]
        return Campaigns(views, views[-1].id if len(found) > _PAGE else None)

    async def export_campaign(self, call: Call) -> Response:
        """Export each row of the file as CSV, with its recipient, status, reason and message id."""
        campaign = await self._find(call)
        name = {"Content-Disposition": f'attachment; filename="campaign-{campaign.id}.csv"'}
        lines = export(CampaignPlan(campaign), self._campaigns, self._history)
        return StreamingResponse(lines, headers=name, media_type=csv_export.MEDIA_TYPE)

    async def _find(self, call: Call, campaign_id: str | None = None) -> Campaign:
        campaign = await self._campaigns.get(campaign_id or call.request.path_params["id"])
        if campaign and self._is_open_to(call.key, campaign):
            return campaign
        raise Problem(404, "not_found", "There is no such campaign.", "id")

    async def _newest(self, key: ApiKey, below: Campaign | None, limit: int) -> list[Campaign]:
        """Return up to `limit` of the campaigns that the key may use, newest first."""
        caller = None if key.manages_apps else key.name
        found: list[Campaign] = []
        while len(found) < limit and (page := await self._campaigns.newest(caller, below, limit)):
            found += [campaign for campaign in page if self._is_open_to(key, campaign)]
            below = page[-1]
        return found[:limit]

    async def _permit(self, call: Call, request: CampaignRequest) -> None:
        """Check that the key may use its channels and lane, and that its category exists.

        Nothing is charged to its rate limit, because the feeder paces the campaign to that rate.
        """
        if request.category:
            await self._categories.require(request.app, request.category)
        channels = request.channel, *request.fallback
        await self._keyring.permit(call.key, [(channel, request.lane, 0) for channel in channels])

    async def _progress(self, campaign: Campaign) -> CampaignProgress:
        return await self._progress_reader.read(campaign, await self._control.active_holds())

    def _is_open_to(self, key: ApiKey, campaign: Campaign) -> bool:
        """Return whether the key may read and control a campaign: one that it could have created.

        An admin key with no limit on its reach also controls campaigns to other countries.
        """
        request = CampaignPlan(campaign).request
        is_own = key.manages_apps or campaign.caller == key.name
        reaches = key.reach.covers(request.reach, self._default_countries) or (
            key.is_admin and key.reach == UNRESTRICTED
        )
        return is_own and key.may_use(request.app) and reaches


def _check_request(request: CampaignRequest) -> None:
    """Apply the rules that a campaign has beyond those of a message. Raises `InvalidField`."""
    if request.lane == "realtime":
        raise InvalidField("lane", "must be bulk or ad, so that no login code waits behind it")
    if request.audience is not None:
        request.audience.check("audience")
    if request.local_time:
        if request.send_at:
            raise InvalidField("send_at", "cannot be given with local_time")
        check_not_past(request.local_time, [LAST_ZONE], time.time())


@contextmanager
def _errors_as_problems() -> Iterator[None]:
    try:
        yield
    except CampaignConflict as conflict:
        raise Problem(409, conflict.code, str(conflict)) from None
    except FileTooLarge:
        detail = f"The file is over {MAX_FILE_BYTES:,} bytes."
        raise Problem(413, "body_too_large", detail) from None
    except TooManyUploads:
        raise Problem.try_again("busy", "Too many files are being checked now.") from None
    except (ClientDisconnect, TimeoutError):
        raise Problem(400, "upload_cut_short", "The file did not arrive whole.") from None


def _digest(value: object) -> str:
    return blake2b(encode(value, order="sorted"), digest_size=8).hexdigest()
