"""What follows from a stored campaign: its ids, its expiry and its state. No I/O."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import cast

from msgspec.json import decode, encode
from msgspec.structs import replace

from pabal.campaigns.store import Campaign, Stage
from pabal.campaigns.views import CampaignRequest, CampaignState, CampaignView, Report
from pabal.delivery.intake.accepting import Origin
from pabal.domain import ids
from pabal.domain.events import Status
from pabal.domain.messages import LANES, Content, Message
from pabal.history.timeline import UNDER_WAY
from pabal.holds.rules import Hold, HoldsAndCancellations
from pabal.infra.times import optional_utc_datetime

_INTERRUPTED = "the check was interrupted; upload the file again"


class CampaignPlan:
    """Its times and ids mean something only once the campaign has started."""

    def __init__(self, campaign: Campaign) -> None:
        self.campaign = campaign
        # A later release may have stored fields that this one would refuse from a caller.
        self.request = decode(campaign.request, type=_StoredRequest)
        self.report = decode(campaign.report, type=Report) if campaign.report else Report()
        self.started_ms = campaign.started_ms or 0
        send_at = self.request.send_at
        self.begins_at = send_at.timestamp() if send_at else self.started_ms / 1000
        self.expires_at = self.begins_at + (campaign.ttl or 0)

    @property
    def origin(self) -> Origin:
        ttls = (self.campaign.ttl or 0,) * len(LANES)
        return Origin(self.campaign.caller, self.started_ms, ttls, self.campaign.id)

    @property
    def is_queued(self) -> bool:
        return self.campaign.queued >= self.report.recipients

    def serial(self, row: int) -> int:
        return (self.campaign.first_serial or 0) + row

    def message_id(self, row: int) -> str:
        return ids.message_id(self.started_ms, self.serial(row))

    def hold(self, stops: HoldsAndCancellations) -> Hold | None:
        """Any that catches its messages, be it on the campaign, its lane, caller or template."""
        campaign, request = self.campaign, self.request
        if campaign.stage != "sending":
            return None
        typical = Message(
            *(1, self.message_id(0), campaign.caller, request.channel, request.lane),
            *("user", "", Content(), self.expires_at),
            template=request.template,
            campaign=campaign.id,
        )
        return stops.catching(typical)

    def ending(self, stage: Stage, now: float, keep_for: float) -> dict[str, object]:
        """The values that end it. The samples go, since they name people."""
        report = self.campaign.report and encode(replace(self.report, samples=[])).decode()
        return {"stage": stage, "report": report, "ended_at": now, "keep_until": now + keep_for}

    def state(self, stops: HoldsAndCancellations, now: float) -> tuple[CampaignState, str | None]:
        """With the problem, if there is one."""
        campaign = self.campaign
        if campaign.stage == "checking" and now > campaign.lease_until:
            return "invalid", _INTERRUPTED
        if hold := self.hold(stops):
            if hold.state == "discarded":
                return "cancelled", None
            return "paused", f"{hold.note or 'held'} (hold {hold.id}, by {hold.placed_by})"
        if campaign.stage == "sending" and now < self.begins_at:
            return "scheduled", None
        return cast(CampaignState, campaign.stage), campaign.problem

    def view(self, stops: HoldsAndCancellations, now: float) -> CampaignView:
        campaign, request = self.campaign, self.request
        state, problem = self.state(stops, now)
        return CampaignView(
            id=campaign.id,
            name=request.name,
            state=state,
            problem=problem,
            caller=campaign.caller,
            channel=request.channel,
            lane=request.lane,
            template=request.template,
            template_version=request.template_version,
            rate=campaign.rate or request.rate,
            report=self.report if campaign.report and state != "invalid" else None,
            queued=campaign.queued,
            created_at=datetime.fromtimestamp(campaign.created_at, UTC),
            started_at=optional_utc_datetime(self.started_ms / 1000),
            send_at=request.send_at,
            expires_at=optional_utc_datetime(self.started_ms and self.expires_at),
            ended_at=optional_utc_datetime(campaign.ended_at),
        )


class _StoredRequest(CampaignRequest, frozen=True, forbid_unknown_fields=False):
    pass


def count_done(counts: Mapping[Status, int]) -> int:
    return sum(count for status, count in counts.items() if status not in UNDER_WAY)
