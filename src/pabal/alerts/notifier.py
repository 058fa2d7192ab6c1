"""Sends alert notifications to one receiver over HTTP, backing off when it fails."""

import logging
import time
from collections.abc import Iterable

import msgspec

from pabal.alerts.incidents import Incident, Notification
from pabal.alerts.readings import Condition, Healthy, Reading, Unhealthy, receiver_subject
from pabal.alerts.receivers import ReceiverRequest, request_for
from pabal.domain.outcomes import Outcome
from pabal.log.backoff import exponential_backoff
from pabal.providers.credentials import check_ca_file
from pabal.providers.http import Response, Transport
from pabal.settings import Settings
from pabal.settings.alerts import ReceiverSettings

logger = logging.getLogger(__name__)

_TIME_LIMIT = 10
_LONGEST_PAUSE = 15
_LONGEST_RETRY_AFTER = 300
# The notification itself is at fault, and retrying it would block every later one for ever.
_PERMANENT_REFUSALS = (400, 413, 422)


class AlertNotifier:
    """Sends notifications to one receiver, such as a Slack channel.

    If the receiver permanently refuses one, `reading` turns unhealthy, which raises an alert about
    the receiver. That alert stays open until the receiver accepts it.
    """

    def __init__(self, name: str, settings: Settings) -> None:
        self.name = name
        self.reading: Reading | None = None
        self._subject = receiver_subject(name)
        self._next_probe = 0.0
        self._settings = settings
        self._receiver = receiver = settings.alerts.receivers[name]
        self._transport = Transport(receiver.origin_and_path[0], receiver.ca_file)
        self._next_receiver: ReceiverSettings | None = None
        self._failures = 0
        self._not_before = 0.0

    def use(self, receiver: ReceiverSettings) -> None:
        """Use these settings from the next notification on. Raises `BadCredentials`."""
        check_ca_file(receiver.ca_file)
        self._next_receiver = receiver
        self._not_before = self._next_probe = 0.0

    async def send(self, notification: Notification) -> bool:
        """Send a notification, and return False if it must be retried.

        After a failure it returns False at once, without a request, until the backoff has passed.
        """
        if time.monotonic() < self._not_before:
            return False
        post, answer = await self.post(notification)
        if not isinstance(answer, Response):
            self._back_off(answer.code, None)
            return False
        if answer.status in _PERMANENT_REFUSALS:
            fields = {
                "receiver": self.name,
                "status": answer.status,
                "alert": notification.incident.id,
            }
            logger.error("a receiver permanently refused an alert", extra=fields)
        elif answer.status // 100 != 2 and answer.status not in post.also_done:
            self._back_off(f"status {answer.status}", answer.retry_after(time.time()))
            return False
        self._failures = 0
        self._update_reading(notification, answer.status)
        return True

    async def post(self, notification: Notification) -> tuple[ReceiverRequest, Response | Outcome]:
        """Make one request for a notification, and return it with its answer."""
        if receiver := self._next_receiver:
            self._transport.close()
            self._transport = Transport(receiver.origin_and_path[0], receiver.ca_file)
            self._receiver, self._next_receiver = receiver, None
        post = request_for(self._receiver, notification, self._settings)
        headers = [b"content-type: application/json"]
        if post.authorization:
            headers.append(f"authorization: {post.authorization}".encode())
        body, deadline = msgspec.json.encode(post.body), time.monotonic() + _TIME_LIMIT
        return post, await self._transport.post(post.path, body, deadline, headers=headers)

    async def probe(self, incidents: Iterable[Incident]) -> None:
        """Test a refusing receiver once each alert window, by sending it the alert about itself."""
        if isinstance(self.reading, Healthy) or time.monotonic() < self._next_probe:
            return
        for incident in incidents:
            if incident.subject == self._subject and incident.closed_at is None:
                await self.send(Notification(incident.opened_at, "opened", incident))

    def close(self) -> None:
        self._transport.close()

    def _update_reading(self, notification: Notification, status: int) -> None:
        """Update the receiver's own health from its answer to a notification."""
        is_own, condition = (
            notification.incident.subject == self._subject,
            Condition.RECEIVER_REFUSING,
        )
        if is_own and notification.event == "closed":
            # Otherwise a receiver that refuses every closing would raise alerts without end.
            return
        if is_own:
            self._next_probe = time.monotonic() + self._settings.alerts.window
        if status not in _PERMANENT_REFUSALS:
            if is_own:
                self.reading = Healthy(self._subject, condition)
        elif not (is_own and isinstance(self.reading, Unhealthy)):
            title = f"The receiver {self.name} refuses alerts"
            _, event, incident = notification
            detail = f"It answered {status} when this {event}: {incident.title}."
            self.reading = Unhealthy(self._subject, condition, title, detail)

    def _back_off(self, cause: str | None, asked: float | None) -> None:
        if not self._failures:
            fields = {"receiver": self.name, "cause": cause}
            logger.error("could not deliver an alert; it will be retried", extra=fields)
        self._failures += 1
        first = self._settings.alerts.interval / 5
        backoff = exponential_backoff(self._failures, first, _LONGEST_PAUSE)
        pause = max(backoff, min(asked or 0, _LONGEST_RETRY_AFTER))
        self._not_before = time.monotonic() + pause
