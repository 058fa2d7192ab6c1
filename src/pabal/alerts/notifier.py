"""Carries notices to one receiver."""

import logging
import time
from collections.abc import Iterable

import msgspec

from pabal.alerts.incidents import Incident, Notice
from pabal.alerts.readings import Bad, Condition, Reading, Well, receiver_subject
from pabal.alerts.receivers import post_for
from pabal.providers.http import Response, Transport
from pabal.settings import Settings

logger = logging.getLogger(__name__)

_TIME_LIMIT = 10
_LONGEST_PAUSE = 15
_LONGEST_RETRY_AFTER = 300
# The notice itself is at fault. To try it again would keep every later one back for ever.
_NEVER = (400, 413, 422)


class AlertNotifier:
    """A refused notice raises an alert about the receiver, which lasts until it takes that one."""

    def __init__(self, name: str, settings: Settings) -> None:
        self.name = name
        self.reading: Reading | None = None
        self._subject = receiver_subject(name)
        self._next_trial = 0.0
        self._settings = settings
        self._receiver = receiver = settings.alerts.receivers[name]
        self._transport = Transport(receiver.origin_and_path[0], receiver.ca_file)
        self._pause = 0.0
        self._not_before = 0.0

    async def carry(self, notice: Notice) -> bool:
        """Says whether it is done with. After a failure, refuses at once until a pause is over."""
        if time.monotonic() < self._not_before:
            return False
        post = post_for(self._receiver, notice, self._settings)
        headers = [b"content-type: application/json"]
        if post.authorization:
            headers.append(f"authorization: {post.authorization}".encode())
        body, deadline = msgspec.json.encode(post.body), time.monotonic() + _TIME_LIMIT
        answer = await self._transport.post(post.path, body, deadline, headers=headers)
        if not isinstance(answer, Response):
            self._back_off(answer.code, None)
            return False
        if answer.status in _NEVER:
            fields = {"receiver": self.name, "status": answer.status, "alert": notice.incident.id}
            logger.error("a receiver refused an alert for good", extra=fields)
        elif answer.status // 100 != 2 and answer.status not in post.also_done:
            self._back_off(f"status {answer.status}", answer.retry_after(time.time()))
            return False
        self._pause = 0
        self._conclude(notice, answer.status)
        return True

    async def try_again(self, incidents: Iterable[Incident]) -> None:
        """Once a window, offers a receiver that has refused the alert about itself."""
        if isinstance(self.reading, Well) or time.monotonic() < self._next_trial:
            return
        for incident in incidents:
            if incident.subject == self._subject and incident.closed_at is None:
                await self.carry(Notice(incident.opened_at, "opened", incident))

    def close(self) -> None:
        self._transport.close()

    def _conclude(self, notice: Notice, status: int) -> None:
        is_own, condition = notice.incident.subject == self._subject, Condition.RECEIVER_REFUSING
        if is_own and notice.event == "closed":
            return  # Or one that refuses every closing would raise alerts without end.
        if is_own:
            self._next_trial = time.monotonic() + self._settings.alerts.window
        if status not in _NEVER:
            if is_own:
                self.reading = Well(self._subject, condition)
        elif not (is_own and isinstance(self.reading, Bad)):
            title = f"The receiver {self.name} refuses alerts"
            detail = f"It answered {status} when this {notice.event}: {notice.incident.title}."
            self.reading = Bad(self._subject, condition, title, detail)

    def _back_off(self, cause: str | None, asked: float | None) -> None:
        if not self._pause:
            fields = {"receiver": self.name, "cause": cause}
            logger.error("an alert waits for its receiver", extra=fields)
        self._pause = min(2 * self._pause or self._settings.alerts.interval / 5, _LONGEST_PAUSE)
        pause = max(self._pause, min(asked or 0, _LONGEST_RETRY_AFTER))
        self._not_before = time.monotonic() + pause
