"""A stored campaign, and the message ids, expiry and state that follow from it. No I/O."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Literal, cast

from msgspec import Struct
from msgspec.json import decode, encode
from msgspec.structs import asdict, replace

from pabal.campaigns.local_time import FIRST_ZONE, LONGEST_SPREAD, next_occurrence
from pabal.campaigns.views import CampaignRequest, CampaignState, CampaignView, Report
from pabal.domain import ids
from pabal.domain.events import Status
from pabal.domain.messages import UNRESTRICTED, Content, Message, Reach
from pabal.history.timeline import UNDER_WAY
from pabal.holds.rules import Hold, HoldsAndCancellations
from pabal.infra.times import optional_utc_datetime

_INTERRUPTED = "the check was interrupted; upload the file again"
_NONE_SENT = "its messages expired before any was sent"
_NOT_ALL_QUEUED = "it expired before every recipient was queued"
_UNKNOWN_APP = "(restricted key: upgrade every process, then resume)"
"""Stored as the app of a test or `only_to` key's campaign.

Pabal 0.1 would ignore those limits and send for real. This way it pauses the campaign instead.
"""

AUDIENCE_FILE = "audience"
"""Stands in for a file's digest, so that a campaign to an audience also runs once at a time."""
END_OF_AUDIENCE = 2**63 - 1
"""The `audience_cursor` once every user has been queued."""


CampaignStage = Literal[
    "draft", "checking", "invalid", "ready", "sending", "finished", "cancelled", "expired"
]


UNSTARTED: tuple[CampaignStage, ...] = ("draft", "checking", "invalid", "ready")


class Campaign(Struct, frozen=True):
    """A campaign as it is stored: one row of the `campaigns` table."""

    id: str
    caller: str
    request: str
    """The `CampaignRequest`, as JSON."""
    asked: str
    """A digest of the request as the caller sent it, to recognise a repeat."""
    created_at: float
    stage: CampaignStage = "draft"
    file: str | None = None
    """A digest of the uploaded file."""
    report: str | None = None
    """The dry run's `Report`, as JSON."""
    problem: str | None = None
    started_ms: int | None = None
    first_serial: int | None = None
    ttl: int | None = None
    rate: float | None = None
    last_row: int = 0
    """The checkpoint: every row up to this one is in the log."""
    queued: int = 0
    left_out: int = 0
    """How many of the rows counted in `queued` were skipped because their recipient was erased."""
    due_at: float = 0.0
    """When the next rows may go."""
    worker: str | None = None
    """The process that is checking or feeding the campaign, until `lease_until`."""
    lease_until: float = 0.0
    ended_at: float | None = None
    keep_until: float | None = None
    audience_cursor: int | None = None
    """The digest of the last user of the audience who has been counted or, once started, read."""
    checked_with: str | None = None
    """The `validation_digest` of the process that checked its file."""


class CampaignPlan:
    """A stored campaign with its JSON decoded, and the values derived from it.

    Its times and message ids are meaningful only once the campaign has started.
    """

    def __init__(self, campaign: Campaign) -> None:
        self.campaign = campaign
        # A later release may have stored fields that this one would refuse from a caller.
        stored = decode(campaign.request, type=_StoredRequest)
        self.request = replace(stored, app=stored.real_app or stored.app)
        self.report = decode(campaign.report, type=Report) if campaign.report else Report()
        self.started_ms = campaign.started_ms or 0
        send_at = self.request.send_at
        self.begins_at = send_at.timestamp() if send_at else self.started_ms / 1000
        self.expires_at = self.begins_at + (campaign.ttl or 0)
        if (local := self.request.local_time) and self.started_ms:
            self.begins_at = self._first_local_time(local)
            takes = self._pacing_delay(self.report.rows)
            self.expires_at = self.begins_at + LONGEST_SPREAD + takes + (campaign.ttl or 0)

    def local_send_time(self, row: int, zone: str) -> float:
        """Return when a row of a campaign with `local_time` is due."""
        assert self.request.local_time
        at = next_occurrence(self.request.local_time, zone, self.begins_at)
        return at + self._pacing_delay(row)

    def _first_local_time(self, local: datetime) -> float:
        """Return the earliest time at which any recipient can be due."""
        started = self.started_ms / 1000
        if zones := self.report.time_zones:
            return min(next_occurrence(local, zone, started) for zone in zones)
        return max(started, next_occurrence(local, FIRST_ZONE, 0))

    def _pacing_delay(self, row: int) -> float:
        """Return the whole seconds by which the rate delays a row. The scheduler has no rate."""
        return row // self.campaign.rate if self.campaign.rate else 0

    @property
    def is_queued(self) -> bool:
        """Whether every recipient has been appended to the log."""
        if self.request.audience is not None:
            return self.campaign.audience_cursor == END_OF_AUDIENCE
        return self.campaign.queued >= self.report.recipients

    def serial(self, row: int) -> int:
        return (self.campaign.first_serial or 0) + row

    def message_id(self, row: int) -> str:
        """Return the id of a row's message, which is the same however often the row is queued."""
        return ids.message_id(self.started_ms, self.serial(row))

    def hold(self, holds: HoldsAndCancellations) -> Hold | None:
        """Return any hold on the campaign itself, or on its lane, caller or template."""
        is_sending = self.campaign.stage == "sending"
        return holds.matching_hold(self.typical_message()) if is_sending else None

    def typical_message(self) -> Message:
        """Return what the campaign's messages have in common, with no recipient or content."""
        campaign, request = self.campaign, self.request
        return Message(
            *(1, self.message_id(0), campaign.caller, request.channel, request.lane),
            *("user", "", Content(), self.expires_at, request.app),
            template=request.template,
            category=request.category,
            campaign=campaign.id,
        )

    def end_values(self, stage: CampaignStage, now: float, keep_for: float) -> dict[str, object]:
        """Return the column values that end the campaign.

        Samples name people, so they are dropped.
        """
        report = self.campaign.report and encode(replace(self.report, samples=[])).decode()
        return {"stage": stage, "report": report, "ended_at": now, "keep_until": now + keep_for}

    def state(self, holds: HoldsAndCancellations, now: float) -> tuple[CampaignState, str | None]:
        """Return the state that callers see, with the reason if something has gone wrong."""
        campaign = self.campaign
        if (
            campaign.stage == "checking"
            and campaign.file != AUDIENCE_FILE
            and now > campaign.lease_until
        ):
            return "invalid", _INTERRUPTED
        if hold := self.hold(holds):
            if hold.state == "discarded":
                return "cancelled", None
            return "paused", f"{hold.note or 'held'} (hold {hold.id}, by {hold.placed_by})"
        if campaign.stage == "sending" and now < self.begins_at:
            return "scheduled", None
        if campaign.stage == "expired":
            return "expired", _NONE_SENT if self.is_queued else _NOT_ALL_QUEUED
        return cast(CampaignState, campaign.stage), campaign.problem

    def view(self, holds: HoldsAndCancellations, now: float) -> CampaignView:
        campaign, request = self.campaign, self.request
        state, problem = self.state(holds, now)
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
            category=request.category,
            rate=campaign.rate or request.rate,
            report=self.report if campaign.report and state != "invalid" else None,
            queued=campaign.queued,
            created_at=datetime.fromtimestamp(campaign.created_at, UTC),
            started_at=optional_utc_datetime(self.started_ms / 1000),
            send_at=request.send_at,
            local_time=request.local_time,
            audience=request.audience,
            expires_at=optional_utc_datetime(self.started_ms and self.expires_at),
            ended_at=optional_utc_datetime(campaign.ended_at),
        )


class _StoredRequest(CampaignRequest, frozen=True, forbid_unknown_fields=False):
    reach: Reach = UNRESTRICTED
    """That of the key that created the campaign, whichever key starts it."""
    real_app: str | None = None
    """The campaign's app, where `app` is `_UNKNOWN_APP`."""


def stored_request(request: CampaignRequest, reach: Reach) -> str:
    """Return the JSON for `Campaign.request`."""
    stored = _StoredRequest(**asdict(request), reach=reach)
    if reach.test or reach.only_to:
        stored = replace(stored, app=_UNKNOWN_APP, real_app=request.app)
    return encode(stored).decode()


def count_done(counts: Mapping[Status, int]) -> int:
    """Return how many of these messages have been sent or never will be."""
    return sum(count for status, count in counts.items() if status not in UNDER_WAY)
