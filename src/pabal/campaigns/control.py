"""Starts, pauses, resumes and cancels campaigns. Each action is safe to repeat or to race."""

import secrets
import time
from collections.abc import Collection

from msgspec.structs import replace

from pabal.campaigns.guards import REPEAT_WINDOW, check_send_at, is_repeat
from pabal.campaigns.local_time import check_not_past
from pabal.campaigns.rules import UNSTARTED, Campaign, CampaignPlan, CampaignStage
from pabal.campaigns.store import CampaignStore
from pabal.domain import ids
from pabal.domain.messages import InvalidField
from pabal.holds.rules import Hold, HoldsAndCancellations, Selector
from pabal.holds.store import HoldStore
from pabal.infra.sql.database import Database
from pabal.settings import Settings
from pabal.settings.table import DAY
from pabal.settings.time_zone import default_time_zone


class CampaignConflict(Exception):
    """The campaign's state does not allow the requested action."""

    def __init__(self, code: str, detail: str) -> None:
        super().__init__(detail)
        self.code = code


class CampaignControl:
    """Changes a campaign's state. Pausing and cancelling work by placing holds on its messages."""

    def __init__(self, settings: Settings, database: Database) -> None:
        self._settings = settings
        self._holds = HoldStore(database)
        self._campaigns = CampaignStore(database)

    async def active_holds(self) -> HoldsAndCancellations:
        """Read the holds that are in force from the database."""
        holds = HoldsAndCancellations()
        holds.set_holds(await self._holds.in_force())
        return holds

    async def start(
        self, campaign: Campaign, skip_bad_rows: bool, top_rate: float | None, send_again: bool
    ) -> None:
        """Start a campaign, fixing its message ids, expiry and rate. Does nothing if it has
        started.

        `top_rate` is the API key's rate limit. Raises `CampaignConflict` if the campaign is not
        ready or is an unconfirmed repeat, and `InvalidField` if its time has passed or it could not
        finish before it expires.
        """
        if campaign.started_ms and campaign.stage != "cancelled":
            return
        plan, now = CampaignPlan(campaign), time.time()
        _check_sendable(plan, skip_bad_rows, now)
        check_send_at(plan.request.send_at, now)
        if local := plan.request.local_time:
            zones = plan.report.time_zones or [default_time_zone(self._settings)]
            check_not_past(local, zones, now)
        ttl = plan.request.ttl or self._settings.lanes[plan.request.lane].ttl
        rate = min(filter(None, (plan.request.rate, top_rate)), default=None)
        started = CampaignPlan(replace(campaign, started_ms=int(now * 1000), ttl=ttl, rate=rate))
        _check_in_time(started, now)
        if not send_again:
            await self._check_no_repeat(started, now)
        if not await self._campaigns.start(
            campaign,
            started_ms=started.started_ms,
            first_serial=ids.Serials(secrets.randbits).take(0, ttl),
            ttl=ttl,
            rate=rate,
            due_at=started.begins_at,
            lease_until=0.0,
            keep_until=None,
        ):
            latest = await self._campaigns.get(campaign.id)
            if not (latest and latest.started_ms):
                await self._check_not_running(campaign)
                raise CampaignConflict(
                    "not_ready", "The campaign changed while it was being started."
                )

    async def pause(self, campaign: Campaign, by: str, why: str = "paused") -> None:
        """Place a hold on a running campaign in the name of `by`, unless they already have one."""
        _check_running(campaign)
        if not any(hold.placed_by == by for hold in await self._holds_on(campaign)):
            await self._holds.place(Selector(campaign=campaign.id), why, by, time.time())

    async def resume(
        self, campaign: Campaign, by: str, is_admin: bool, only: Collection[str] | None = None
    ) -> None:
        """Release the pauses that `by` placed on the campaign, or all of them for an admin.

        `only` limits it to the pauses with these ids.
        Raises `CampaignConflict` if another hold, such as an operator's, still stops it.
        """
        _check_running(campaign)
        for hold in await self._holds_on(campaign):
            if (is_admin or hold.placed_by == by) and (only is None or hold.id in only):
                await self._holds.end(hold.id, "released", by, time.time())
        if other := CampaignPlan(campaign).hold(await self.active_holds()):
            raise CampaignConflict(
                "held", f"The hold {other.id} of {other.placed_by} still stops it."
            )

    async def cancel(self, campaign: Campaign, by: str) -> None:
        """End a campaign permanently, and discard its messages that have not been sent."""
        while campaign.stage in UNSTARTED and not await self.end(campaign, "cancelled"):
            if (latest := await self._campaigns.get(campaign.id)) is None:
                return
            campaign = latest
        if campaign.stage in (*UNSTARTED, "cancelled"):
            return
        _check_running(campaign)
        holds = self._holds
        # A discard applies only to messages accepted before it, and clocks differ between
        # processes.
        now = max(time.time(), CampaignPlan(campaign).started_ms / 1000 + 0.001)
        placed = await holds.place(Selector(campaign=campaign.id), "cancelled", by, now)
        for hold in (placed, *await self._holds_on(campaign)):
            await holds.end(hold.id, "discarded", by, now)
        await self.end(campaign, "cancelled")

    async def end(self, campaign: Campaign, stage: CampaignStage) -> bool:
        """Move a campaign to a final stage. Return False if it has changed since it was read."""
        values = CampaignPlan(campaign).end_values(
            stage, time.time(), self._settings.history.days * DAY
        )
        return await self._campaigns.change(campaign, **values)

    async def release_all(self, campaign: Campaign) -> None:
        """Release every pause on a campaign that has nothing left to send."""
        for hold in await self._holds_on(campaign):
            await self._holds.end(hold.id, "released", hold.placed_by, time.time())

    async def _holds_on(self, campaign: Campaign) -> list[Hold]:
        return pauses_among(await self._holds.in_force(), campaign)

    async def _check_no_repeat(self, plan: CampaignPlan, now: float) -> None:
        """Raise `CampaignConflict` if any caller sends these recipients this text within a day."""
        ours = plan.campaign
        for other in await self._campaigns.started_with(ours.file, now - REPEAT_WINDOW):
            if other.id != ours.id and is_repeat(plan, CampaignPlan(other)):
                await self._check_not_running(ours)
                which = f"Campaign {other.id}" if other.caller == ours.caller else "A campaign"
                raise CampaignConflict(
                    "already_sent",
                    f"{which} has the same text and recipients within a day of this one."
                    " To send it again, start with `send_again`.",
                )

    async def _check_not_running(self, campaign: Campaign) -> None:
        """Raise `CampaignConflict` if the caller is already sending the same request and file.

        This stops a command that is run again, after its terminal was lost, from sending twice.
        """
        same = campaign.caller, campaign.asked, campaign.file
        for other in await self._campaigns.sending():
            if (other.caller, other.asked, other.file) == same and other.id != campaign.id:
                detail = (
                    f"Campaign {other.id} is still sending the same text to the same recipients."
                )
                raise CampaignConflict("already_running", detail)


def pauses_among(holds: Collection[Hold], campaign: Campaign) -> list[Hold]:
    """Return the active holds that select this campaign and nothing else."""
    ours = Selector(campaign=campaign.id)
    return [hold for hold in holds if hold.selector == ours and hold.state == "holding"]


def _check_running(campaign: Campaign) -> None:
    if campaign.stage in UNSTARTED:
        raise CampaignConflict("not_started", "The campaign has not started.")
    if campaign.stage != "sending":
        raise CampaignConflict("already_ended", f"The campaign is already {campaign.stage}.")


def _check_sendable(plan: CampaignPlan, skip_bad_rows: bool, now: float) -> None:
    state, problem = plan.state(HoldsAndCancellations(), now)
    if state != "ready":
        why = {"draft": "has no file yet", "checking": "is still checking its recipients"}
        detail = f"The campaign {why.get(state, f'is {state}')}{f': {problem}' if problem else ''}."
        raise CampaignConflict("not_ready", detail)
    report = plan.report
    if not report.recipients:
        raise CampaignConflict("no_recipients", "There is nobody to whom it can be sent.")
    if report.bad and not skip_bad_rows:
        first = report.bad_rows[0]
        raise CampaignConflict(
            "bad_rows",
            f"Bad rows: {report.bad:,}, the first being row {first.row} ({first.reason})."
            " Fix them, or start with `skip_bad_rows`.",
        )


def _check_in_time(plan: CampaignPlan, now: float) -> None:
    left = plan.expires_at - max(now, plan.begins_at)
    if left <= 0:
        raise InvalidField("send_at", "is so long ago that the messages have expired")
    if (rate := plan.campaign.rate) and (takes := plan.report.recipients / rate) > left:
        reason = f"at {rate:g} a second it takes {takes:,.0f} s, but expires in {left:,.0f} s"
        raise InvalidField("rate", f"{reason}; raise the rate or the ttl")
