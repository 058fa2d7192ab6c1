"""Opens and closes a test alert at each alert receiver."""

import asyncio
import secrets
import time
from contextlib import closing

from msgspec.structs import replace

from pabal.alerts.incidents import Incident, Notification
from pabal.alerts.notifier import AlertNotifier
from pabal.domain.outcomes import Outcome
from pabal.operations.findings import Finding, fault, ok, warning
from pabal.operations.trial.advice import fix_for, quoted
from pabal.settings import Settings
from pabal.settings.credentials import credentials_in

_TITLE = "This is a test from pabal doctor"


async def try_receivers(settings: Settings, open_for: float) -> list[Finding]:
    """Raise a critical test alert everywhere, and close it `open_for` seconds later."""
    if not settings.alerts.receivers:
        return [warning("send.alerts", "not tried", "Add an [alerts.receivers.NAME] table.")]
    trials = (_try(settings, name, open_for) for name in settings.alerts.receivers)
    return await asyncio.gather(*trials)


async def _try(settings: Settings, name: str, open_for: float) -> Finding:
    check, now, alert_id = f"send.alerts.{name}", time.time(), secrets.token_hex(6)
    details = {"test": "Nothing is wrong, and this alert closes by itself."}
    opened = Incident(alert_id, f"test:{alert_id}", "critical", _TITLE, "test", now, now, details)
    with closing(AlertNotifier(name, settings)) as notifier:

        async def failure_of(notification: Notification) -> Finding | None:
            _, answer = await notifier.post(notification)
            failed = f"the test alert was not {notification.event}"
            if isinstance(answer, Outcome):
                return fault(check, f"{failed}: {answer.code}", fix_for(answer))
            if answer.status // 100 == 2:
                return None
            said = quoted(answer, credentials_in(settings.alerts.receivers[name]).values())
            return fault(check, f"{failed}: {said}", f"Check the key and url of {name}.")

        if failure := await failure_of(Notification(now, "opened", opened)):
            return failure
        await asyncio.sleep(open_for)
        closed = replace(opened, closed_at=time.time())
        if failure := await failure_of(Notification(now, "closed", closed)):
            return failure
    return ok(check, "a test alert was accepted, and then closed; see whether it reached someone")
