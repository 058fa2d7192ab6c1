"""The `[alerts]` table: when an alert opens and closes, and who is told."""

import re
from pathlib import Path
from typing import Annotated

from msgspec import Meta

from pabal.infra.field_errors import matching
from pabal.providers.http import check_origin
from pabal.settings.table import Name, Positive, Seconds, SettingsTable

_URL = re.compile(r"(?P<origin>https?://[^/?#]*)(?P<path>(/[!\"$-~]*)?)")
_Secret = Annotated[str, matching(r"^[!-~]+\Z", "ASCII with no spaces, and not empty")]
_RoutingKey = Annotated[
    str, matching(r"^[A-Za-z0-9]{32}\Z", "an integration key of 32 letters and digits")
]
_Link = Annotated[str, matching(r"^[^\s#|<>]+\Z", "a URL or path with no space or # | < >")]


class _Receiver(SettingsTable, frozen=True, kw_only=True, tag_field="type"):
    """What every `[alerts.receivers.NAME]` table has."""

    url: str
    ca_file: Path | None = None

    def __post_init__(self) -> None:
        origin, _ = self.origin_and_path
        check_origin("url", origin if self.has_secret else origin.replace("http:", "https:", 1))
        if self.ca_file and not self.ca_file.is_file():
            raise ValueError("ca_file is not a file")

    @property
    def has_secret(self) -> bool:
        """Whether requests carry a secret, and so must use https unless they go to loopback."""
        return True

    @property
    def origin_and_path(self) -> tuple[str, str]:
        if not (parts := _URL.fullmatch(self.url)):
            raise ValueError("url must read https://host[:port]/path, in ASCII without spaces")
        return parts["origin"], parts["path"] or "/"


class OpsgenieSettings(_Receiver, frozen=True, kw_only=True, tag="opsgenie"):
    """An Opsgenie account that receives alerts."""

    api_key: _Secret
    url: str = "https://api.opsgenie.com"
    """All that comes before `/v2/alerts`."""
    team: Annotated[str, Meta(min_length=1, max_length=100)] | None = None


class JiraSettings(OpsgenieSettings, frozen=True, kw_only=True, tag="jira"):
    """An API integration in Jira Service Management, which takes Opsgenie's requests."""

    url: str = "https://api.atlassian.com/jsm/ops/integration"


class PagerDutySettings(_Receiver, frozen=True, kw_only=True, tag="pagerduty"):
    """A PagerDuty service that receives alerts through the Events API v2."""

    routing_key: _RoutingKey
    url: str = "https://events.pagerduty.com"
    """All that comes before `/v2/enqueue`."""


class SlackSettings(_Receiver, frozen=True, kw_only=True, tag="slack"):
    """A Slack incoming webhook that receives alerts. Its URL is itself the secret."""


class WebhookSettings(_Receiver, frozen=True, kw_only=True, tag="webhook"):
    """Any HTTP endpoint that receives alerts as JSON."""

    token: _Secret | None = None

    @property
    def has_secret(self) -> bool:
        return self.token is not None


ReceiverSettings = (
    JiraSettings | PagerDutySettings | OpsgenieSettings | SlackSettings | WebhookSettings
)


class OldestMessage(SettingsTable, frozen=True):
    """For each lane, the seconds that a message may wait before an alert opens."""

    realtime: Seconds = 60
    bulk: Seconds = 3600
    ad: Seconds = 7200


class AlertSettings(SettingsTable, frozen=True):
    """The thresholds of the alert rules, and their receivers. Times are in seconds."""

    name: Name | None = None
    """Tells this installation's alerts from another's. By default, the topics' prefix."""
    runbook_url: Annotated[_Link, Meta(max_length=500)] = "docs/operations/runbook.md"
    interval: Annotated[float, Meta(ge=0.1, le=60)] = 5
    open_after: Seconds = 15
    close_after: Seconds = 30
    window: Seconds = 300
    """How far back calls, receipts, evictions and dead letters count."""
    oldest_message: OldestMessage = OldestMessage()
    stall: Seconds = 120
    success_rate: Annotated[float, Meta(ge=0, le=1)] = 0.8
    sample: Positive = 20
    dead_letters: Positive = 100
    receivers: dict[Name, ReceiverSettings] = {}

    def __post_init__(self) -> None:
        if self.window <= self.close_after:
            raise ValueError("window must be longer than close_after, or no recovery would count")
