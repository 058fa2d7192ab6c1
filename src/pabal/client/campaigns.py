"""Creates, tests, starts and follows campaigns. No I/O."""

import json
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, TypedDict, Unpack

from pabal.client.calls import Api, Pause, Plan, checked_key
from pabal.client.operations import _path
from pabal.client.requests import AttachedFile, Channel, Lane, Variables
from pabal.client.results import read

_POLL_INTERVAL = 0.5


class CampaignOptions(TypedDict, total=False):
    """What a campaign says, to whom and when."""

    name: str | None
    app: str
    audience: Mapping[str, Any]
    title: str | None
    body: str | None
    html: str | None
    image: str | None
    link: str | None
    template: str | None
    template_version: int | None
    variables: Variables
    data: Mapping[str, str] | None
    category: str | None
    fallback: Sequence[Channel]
    ttl: int | None
    send_at: datetime | None
    local_time: datetime | None
    rate: float | None
    collapse_key: str | None
    fcm: Mapping[str, Any] | None
    apns: Mapping[str, Any] | None
    reply_to: str | None
    attachments: Sequence[AttachedFile] | None
    sheet: str | None
    encoding: str | None
    columns: Mapping[str, str]


@dataclass(frozen=True, slots=True)
class CampaignForecast:
    """How many will get it now, and by reason how many later and never, if nothing changes."""

    now: int
    later: dict[str, int]
    never: dict[str, int]
    cost: float
    seconds: float | None


@dataclass(frozen=True, slots=True)
class CampaignReport:
    """The dry run. `rows` is `recipients` + `merged` + `bad`."""

    rows: int
    recipients: int
    merged: int
    bad: int
    bad_rows: list[dict[str, Any]]
    samples: list[dict[str, Any]]
    cost: float
    fallback_cost: float
    forecast: CampaignForecast | None


@dataclass(frozen=True, slots=True)
class CampaignOutcome:
    status: str
    reason: str | None
    count: int


@dataclass(frozen=True, slots=True)
class CampaignSummary:
    id: str
    name: str | None
    state: str
    problem: str | None
    """Why it is `invalid`, `paused` or `expired`."""
    caller: str
    channel: str
    lane: str
    audience: dict[str, Any] | None
    report: CampaignReport | None
    queued: int
    created_at: datetime
    started_at: datetime | None
    send_at: datetime | None
    local_time: datetime | None
    expires_at: datetime | None
    ended_at: datetime | None


@dataclass(frozen=True, slots=True)
class CampaignStatus(CampaignSummary):
    total: int
    outcomes: list[CampaignOutcome]
    """They add up to `total`."""
    counts: dict[str, int]
    done: int
    opened: int


@dataclass(frozen=True, slots=True)
class CampaignPage:
    items: list[CampaignSummary]
    next: str | None


def create_campaign(
    api: Api,
    channel: Channel,
    *,
    lane: Lane,
    idempotency_key: str | None = None,
    **options: Unpack[CampaignOptions],
) -> Plan[CampaignStatus]:
    """Create a campaign, and wait until its `audience`, if any, is counted. Nothing is sent."""
    headers = {"Idempotency-Key": checked_key(idempotency_key) or secrets.token_urlsafe(16)}
    request = {"channel": channel, "lane": lane, **options}
    answer = yield from api.call("POST", _path("campaigns"), request, headers)
    return (yield from _once_checked(api, read(CampaignStatus, answer)))


def upload_campaign_file(api: Api, campaign_id: str, content: bytes) -> Plan[CampaignStatus]:
    """Give a campaign its CSV or xlsx file, and wait until it is `ready` or `invalid`."""
    headers = {"Content-Type": "application/octet-stream"}
    answer = yield from api.call("PUT", _path("campaigns", campaign_id, "file"), content, headers)
    return (yield from _once_checked(api, read(CampaignStatus, answer)))


def send_campaign_test(api: Api, campaign_id: str, users: Sequence[str]) -> Plan[list[str]]:
    """Send a campaign's message to up to 20 users now, and return the messages' ids."""
    path = _path("campaigns", campaign_id, "test")
    return list((yield from api.call("POST", path, {"users": users}, repeatable=False))["ids"])


def start_campaign(
    api: Api, campaign_id: str, *, skip_bad_rows: bool = False, send_again: bool = False
) -> Plan[CampaignStatus]:
    """Start a `ready` campaign, or raise `Conflict`. Starting it twice sends it once."""
    flags = {"skip_bad_rows": json.dumps(skip_bad_rows), "send_again": json.dumps(send_again)}
    return _act(api, campaign_id, "start", **flags)


def pause_campaign(api: Api, campaign_id: str) -> Plan[CampaignStatus]:
    """Pause a campaign, with its queued and retrying messages. They still expire."""
    return _act(api, campaign_id, "pause")


def resume_campaign(api: Api, campaign_id: str) -> Plan[CampaignStatus]:
    """Resume a campaign. Only an admin key lifts another caller's pause."""
    return _act(api, campaign_id, "resume")


def cancel_campaign(api: Api, campaign_id: str) -> Plan[CampaignStatus]:
    """Stop a campaign permanently, with its queued and retrying messages."""
    return _act(api, campaign_id, "cancel")


def delete_campaign(api: Api, campaign_id: str) -> Plan[None]:
    """Delete a campaign that has not started."""
    yield from api.call("DELETE", _path("campaigns", campaign_id), repeatable=False)


def get_campaign(api: Api, campaign_id: str) -> Plan[CampaignStatus]:
    """Return a campaign's state, dry run and outcomes."""
    return read(CampaignStatus, (yield from api.call("GET", _path("campaigns", campaign_id))))


def list_campaigns(api: Api, cursor: str | None = None) -> Plan[CampaignPage]:
    """Return a page of campaigns, newest first. Read on with its `next` until that is None."""
    return read(CampaignPage, (yield from api.call("GET", _path("campaigns", cursor=cursor))))


def export_campaign(api: Api, campaign_id: str) -> Plan[str]:
    """Return each row's outcome as CSV, in memory. `pabal campaign export` streams a large one."""
    text = yield from api.call("GET", _path("campaigns", campaign_id, "export"))
    return str(text).removeprefix("\ufeff")


def _act(api: Api, campaign_id: str, action: str, **query: str) -> Plan[CampaignStatus]:
    path = _path("campaigns", campaign_id, action, **query)
    return read(CampaignStatus, (yield from api.call("POST", path)))


def _once_checked(api: Api, campaign: CampaignStatus) -> Plan[CampaignStatus]:
    while campaign.state == "checking":
        yield Pause(_POLL_INTERVAL)
        campaign = yield from get_campaign(api, campaign.id)
    return campaign
