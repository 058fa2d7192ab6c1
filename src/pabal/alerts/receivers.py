"""Builds the request for each kind of alert receiver. No I/O."""

from datetime import UTC, datetime
from html import escape
from typing import Annotated, Any, NamedTuple
from urllib.parse import quote

from msgspec import Meta, Struct

from pabal.alerts.incidents import Incident, Notification
from pabal.alerts.readings import Severity
from pabal.settings import Settings
from pabal.settings.alerts import (
    OpsgenieSettings,
    PagerDutySettings,
    ReceiverSettings,
    SlackSettings,
    WebhookSettings,
)

_PRIORITIES = {"critical": "P1", "warning": "P3"}
_OPSGENIE_MESSAGE, _OPSGENIE_DESCRIPTION, _SLACK_TEXT = 130, 15_000, 3000
_PAGERDUTY_SUMMARY, _PAGERDUTY_DETAILS = 1024, 15_000


class AlertView(Struct):
    id: str
    subject: Annotated[str, Meta(description="What is at fault, such as `vendor:solapi`.")]
    condition: Annotated[str, Meta(description="What opened it, such as `receipts-failing`.")]
    severity: Severity
    title: str
    details: list[str]
    runbook: Annotated[str, Meta(description="Its entry, under the setting alerts.runbook_url.")]
    opened_at: datetime
    closed_at: datetime | None

    @classmethod
    def of(cls, incident: Incident, settings: Settings) -> "AlertView":
        opened_at, closed_at = incident.opened_at, incident.closed_at
        return cls(
            incident.id,
            incident.subject,
            incident.condition,
            incident.severity,
            incident.title,
            incident.details,
            incident.runbook(settings.alerts),
            datetime.fromtimestamp(opened_at, UTC),
            None if closed_at is None else datetime.fromtimestamp(closed_at, UTC),
        )


class ReceiverRequest(NamedTuple):
    """An HTTP POST to an alert receiver."""

    path: str
    body: dict[str, Any]
    authorization: str | None = None
    also_done: tuple[int, ...] = ()
    """Statuses besides 2xx after which there is nothing more to do."""


def request_for(
    receiver: ReceiverSettings, notification: Notification, settings: Settings
) -> ReceiverRequest:
    """Return the request that delivers a notification to this receiver."""
    name = settings.alerts.name or settings.topics.prefix
    alert = AlertView.of(notification.incident, settings)
    if notification.event == "opened":
        alert.closed_at = None  # It may have closed while the receiver was unavailable.
    match receiver:
        case OpsgenieSettings():
            return _to_opsgenie(receiver, name, alert)
        case PagerDutySettings():
            return _to_pagerduty(receiver, name, alert)
        case SlackSettings():
            return _to_slack(receiver, name, alert)
        case WebhookSettings(token=token):
            body = {"event": notification.event, "installation": name, "alert": alert}
            return ReceiverRequest(receiver.origin_and_path[1], body, token and f"Bearer {token}")


def _alias(name: str, alert: AlertView) -> str:
    # By subject, so that leaders who are cut off from one another still share one alert.
    return f"{name}:{alert.subject}"


def _to_opsgenie(receiver: OpsgenieSettings, name: str, alert: AlertView) -> ReceiverRequest:
    path, key = receiver.origin_and_path[1].rstrip("/"), f"GenieKey {receiver.api_key}"
    alias = _alias(name, alert)
    if alert.closed_at:
        path += f"/v2/alerts/{quote(alias, safe='')}/close?identifierType=alias"
        return ReceiverRequest(
            path, {"source": "Pabal", "note": "Recovered."}, key, also_done=(404,)
        )
    # Opsgenie reads a description as HTML.
    lines = [escape(line, quote=False) for line in (f"Runbook: {alert.runbook}", *alert.details)]
    body: dict[str, Any] = {
        "message": f"[{name}] {alert.title}"[:_OPSGENIE_MESSAGE],
        "alias": alias,
        "description": "\n".join(lines)[:_OPSGENIE_DESCRIPTION],
        "entity": alert.subject,
        "source": "Pabal",
        "priority": _PRIORITIES[alert.severity],
        "tags": ["pabal"],
    }
    if receiver.team:
        body["responders"] = [{"type": "team", "name": receiver.team}]
    return ReceiverRequest(f"{path}/v2/alerts", body, key)


def _to_pagerduty(receiver: PagerDutySettings, name: str, alert: AlertView) -> ReceiverRequest:
    path = f"{receiver.origin_and_path[1].rstrip('/')}/v2/enqueue"
    event: dict[str, Any] = {"routing_key": receiver.routing_key, "dedup_key": _alias(name, alert)}
    if alert.closed_at:
        return ReceiverRequest(path, event | {"event_action": "resolve"})
    details = "\n".join(alert.details)[:_PAGERDUTY_DETAILS]
    event["payload"] = {
        "summary": f"[{name}] {alert.title}"[:_PAGERDUTY_SUMMARY],
        "source": name,
        "severity": alert.severity,
        "timestamp": alert.opened_at,
        "component": alert.subject,
        "class": alert.condition,
        "custom_details": {"details": details, "runbook": alert.runbook},
    }
    if alert.runbook.startswith(("https://", "http://")):
        event["links"] = [{"href": alert.runbook, "text": "Runbook"}]
    return ReceiverRequest(path, event | {"event_action": "trigger", "client": "Pabal"})


def _to_slack(receiver: SlackSettings, name: str, alert: AlertView) -> ReceiverRequest:
    state = "Recovered" if alert.closed_at else alert.severity.capitalize()
    headline = escape(f"{state}: [{name}] {alert.title}", quote=False)
    texts: list[dict[str, Any]] = [{"type": "mrkdwn", "text": f"*{headline}*", "verbatim": True}]
    if not alert.closed_at:
        details = escape("\n".join(alert.details), quote=False)[:_SLACK_TEXT]
        link = escape(alert.runbook, quote=False)
        link = f"<{link}|Runbook>" if link.startswith("http") else f"Runbook: {link}"
        # Vendors' codes are among the details, and plain text can neither link nor mention.
        texts.append({"type": "plain_text", "text": details, "emoji": False})
        texts.append({"type": "mrkdwn", "text": link, "verbatim": True})
    blocks = [{"type": "section", "text": text} for text in texts]
    return ReceiverRequest(receiver.origin_and_path[1], {"text": headline, "blocks": blocks})
