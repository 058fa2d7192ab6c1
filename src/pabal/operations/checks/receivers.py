"""Finds the alert receivers that depend on Opsgenie's API, which Atlassian is ending."""

from datetime import date

from pabal.operations.findings import Finding, fault, warning
from pabal.settings import Settings
from pabal.settings.alerts import OpsgenieSettings

OPSGENIE_ENDS = date(2027, 4, 5)


def check_receivers(settings: Settings, today: date) -> list[Finding]:
    level, ends = (warning, "ends") if today < OPSGENIE_ENDS else (fault, "ended")
    return [
        level(
            f"alerts.receivers.{name}",
            f"Opsgenie's API {ends} on {OPSGENIE_ENDS}; from then on nobody is paged through it",
            'Move to Jira Service Management (type = "jira") or PagerDuty (type = "pagerduty"),'
            " with a key from there and no url.",
        )
        for name, receiver in settings.alerts.receivers.items()
        if isinstance(receiver, OpsgenieSettings) and "/jsm/ops/" not in receiver.url
    ]
