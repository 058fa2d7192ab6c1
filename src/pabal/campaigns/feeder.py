"""Appends the rows of started campaigns to the log, resuming from a checkpoint.

Rows are appended before the checkpoint moves, so a crash loses none. A row always gets the same
message id, so de-duplication stops one that is appended twice from being sent twice. The lease only
saves two processes from doing the same work.

An audience has no stored rows at the start. Its next users are numbered and stored as a chunk just
before they are appended, so a repeat gives the same ids even if the audience has changed since.
"""

import asyncio
import logging
import math
import secrets
import time

from pabal.audiences.store import AudienceStore
from pabal.campaigns.back_pressure import QueueHeadroom
from pabal.campaigns.chunks import RowToSend, entries_of
from pabal.campaigns.control import CampaignControl
from pabal.campaigns.outcomes import has_only_expired
from pabal.campaigns.quiet_hours import holds_too_many
from pabal.campaigns.row_messages import RowMessages
from pabal.campaigns.rules import END_OF_AUDIENCE, Campaign, CampaignPlan, CampaignStage, count_done
from pabal.campaigns.store import CampaignStore
from pabal.delivery.intake.accepting import Intake, Origin
from pabal.delivery.intake.validation import Validator
from pabal.domain.events import Status
from pabal.domain.messages import LANES, InvalidField
from pabal.framework.wiring import Wiring
from pabal.history.store import HistoryStore
from pabal.holds.rules import HoldsAndCancellations
from pabal.keys.rules import is_person
from pabal.keys.store import KeyStore
from pabal.log import RecordRefused

logger = logging.getLogger(__name__)

POLL_INTERVAL = 0.5
_LEASE = 5
_PACE_STEP = 0.2
"""A campaign with a rate is appended in batches of this many seconds' worth."""
_WAIT_FOR_ROOM = 0.1
_WAIT_FOR_HISTORY = 30
"""Seconds after its expiry for which a campaign waits to learn how its last messages ended."""
_NO_KEY = "paused, as its caller has no live key"


class Feeder:
    """Queues the messages of running campaigns at their rates, and ends those that are done."""

    def __init__(self, wiring: Wiring, validator: Validator) -> None:
        settings, backends = wiring.settings, wiring.backends
        self._name = secrets.token_hex(8)
        self._campaigns = CampaignStore(backends.database)
        self._history = HistoryStore(backends.database)
        self._keys = KeyStore(backends.database)
        self._audiences = AudienceStore(backends.database)
        self._messages = RowMessages(wiring, validator)
        self._intake = Intake(settings, backends)
        self._control = CampaignControl(settings, backends.database)
        self._headroom = QueueHeadroom(settings, self._history)
        self._callers: set[str] = set()
        self._callers_read_at = 0.0

    async def feed(self) -> None:
        """Give each running campaign a turn, repeatedly, until none has anything due soon."""
        while campaigns := await self._campaigns.sending():
            holds = await self._control.active_holds()
            due = min(
                [await self._advance(CampaignPlan(campaign), holds) for campaign in campaigns]
            )
            if (pause := due - time.time()) > POLL_INTERVAL:
                return
            await asyncio.sleep(max(pause, 0))

    async def _advance(self, plan: CampaignPlan, holds: HoldsAndCancellations) -> float:
        """End, pause or feed one campaign, and return when it next needs a turn (or infinity)."""
        campaign, hold, now = plan.campaign, plan.hold(holds), time.time()
        if hold and hold.state == "discarded":
            await self._end(plan, "cancelled")
        elif now >= plan.expires_at and not plan.is_queued:
            await self._end(plan, "expired")
        elif plan.is_queued and (
            now >= plan.expires_at + _WAIT_FOR_HISTORY or await self._is_settled(plan)
        ):
            counts = await self._history.campaign_counts(campaign.id)
            await self._end(plan, "expired" if has_only_expired(counts) else "finished")
        elif not (is_person(campaign.caller) or await self._has_key(campaign.caller, now)):
            await self._control.pause(campaign, campaign.caller, _NO_KEY)
        elif not hold and not plan.is_queued:
            if now < campaign.due_at:
                return campaign.due_at
            if not await self._waits_for_quiet_hours(plan) and await self._hold_lease(plan, now):
                return await self._feed_batch(plan, now)
        return math.inf

    async def _end(self, plan: CampaignPlan, stage: CampaignStage) -> None:
        await self._control.release_all(plan.campaign)
        await self._control.end(plan.campaign, stage)

    async def _is_settled(self, plan: CampaignPlan) -> bool:
        """Return whether every queued message has been sent, has failed or has been erased."""
        campaign = plan.campaign
        counts = await self._history.campaign_counts(campaign.id)
        done = count_done(counts)
        missing = campaign.queued - campaign.left_out - done
        if missing > 0 and done == sum(counts.values()):  # History is behind, or has erased them.
            ends = plan.message_id(0), plan.message_id(campaign.last_row)
            missing -= await self._history.count_erased(*ends)
        return missing <= 0

    async def _has_key(self, caller: str, now: float) -> bool:
        if caller not in self._callers or now > self._callers_read_at + POLL_INTERVAL:
            live = [key for key in await self._keys.list() if key.is_live(now)]
            self._callers = {key.name for key in live if key.scopes & {"send", "admin"}}
            self._callers_read_at = now
        return caller in self._callers

    async def _waits_for_quiet_hours(self, plan: CampaignPlan) -> bool:
        if plan.request.lane != "ad" or plan.request.local_time or not (rate := plan.campaign.rate):
            return False
        counts = await self._history.campaign_counts(plan.campaign.id)
        return holds_too_many(rate, counts.get(Status.SCHEDULED, 0), count_done(counts))

    async def _hold_lease(self, plan: CampaignPlan, now: float) -> bool:
        """Take or renew the lease to feed this campaign, and return whether this process has it."""
        campaign = plan.campaign
        left = campaign.lease_until - now
        if campaign.worker == self._name and left > _LEASE / 2:
            return True
        if campaign.worker != self._name and left > 0:
            return False
        return await self._campaigns.lease(campaign, self._name, now, now + _LEASE)

    async def _feed_batch(self, plan: CampaignPlan, now: float) -> float:
        """Append the campaign's next rows, move its checkpoint, and return when more are due."""
        campaign, rate = plan.campaign, plan.campaign.rate
        chunk = await self._campaigns.chunk_after(campaign.id, campaign.last_row)
        if chunk is None:  # A file has none only if it has been deleted since it was read.
            return math.inf if plan.request.audience is None else await self._read_on(plan, now)
        waiting = [entry for entry in entries_of(chunk) if entry.row > campaign.last_row]
        entries = waiting[: math.ceil(rate * _PACE_STEP)] if rate else waiting
        if entries and not await self._headroom.reserve(plan, len(entries)):
            return now + _WAIT_FOR_ROOM
        erased = await self._campaigns.erased_rows(plan, entries)
        try:
            await self._append(plan, [entry for entry in entries if entry.row not in erased])
        except (InvalidField, RecordRefused) as error:  # The settings have changed since the check.
            return await self._pause_refused(campaign, entries[0].row, error)
        # Time lost in a pause or an outage is not made up for with a burst.
        due_at = max(campaign.due_at, now - _PACE_STEP) + len(entries) / rate if rate else now
        await self._campaigns.checkpoint(
            campaign,
            chunk.last_row if len(entries) == len(waiting) else entries[-1].row,
            queued=campaign.queued + len(entries),
            left_out=campaign.left_out + len(erased),
            due_at=due_at,
        )
        return due_at

    async def _read_on(self, plan: CampaignPlan, now: float) -> float:
        """Store the audience's next users as a chunk, and return when the campaign is next due."""
        campaign = plan.campaign
        try:
            renderer = await self._messages.renderer(plan.request)
        except InvalidField as error:
            return await self._pause_refused(campaign, campaign.last_row + 1, error)
        batch = await renderer.batch_after(self._audiences, campaign.audience_cursor)
        if batch and (refusal := batch.new_refusal(plan.report)):
            return await self._pause_refused(campaign, campaign.last_row + 1, refusal)
        chunk = batch.chunk(campaign.last_row) if batch and batch.groups else None
        await self._campaigns.move_cursor(
            campaign, batch.cursor if batch else END_OF_AUDIENCE, chunk
        )
        return now

    async def _pause_refused(self, campaign: Campaign, row: int, error: Exception) -> float:
        logger.error(
            "paused a campaign whose messages are now refused", extra={"campaign": campaign.id}
        )
        why = f"paused at row {row}, as Pabal now refuses its messages: {error}"
        await self._control.pause(campaign, campaign.caller, why)
        return math.inf

    async def _append(self, plan: CampaignPlan, entries: list[RowToSend]) -> None:
        if entries:
            requests = await self._messages.requests(plan, entries)
            serials = (plan.serial(entry.row) for entry in entries)
            await self._intake.append(_origin_of(plan), requests, serials)


def _origin_of(plan: CampaignPlan) -> Origin:
    """Return the caller, start time and TTL that all of a campaign's messages share."""
    campaign = plan.campaign
    return Origin(
        campaign.caller,
        plan.started_ms,
        (campaign.ttl or 0,) * len(LANES),
        campaign.id,
        reach=plan.request.reach,
    )
