"""Decides when readings open and close incidents, and which receivers still need notifying."""

from collections.abc import Iterable, Sequence
from hashlib import blake2b
from math import inf
from typing import Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from pabal.alerts.readings import Condition, Reading, Severity, Unhealthy
from pabal.settings.alerts import AlertSettings

Event = Literal["opened", "closed"]
KEEP_CLOSED = 50
_EVENTS: tuple[Event, ...] = ("opened", "closed")
_Key = tuple[str, str]
"""A subject and a condition."""


class Incident(Struct, frozen=True):
    """One period of trouble with one subject, such as a vendor or Redis. It raises one alert."""

    id: str
    subject: str
    severity: Severity
    title: str
    condition: str
    """The condition that opened it. It is plain text, since a newer release may know more."""
    opened_at: float
    seen_at: float
    """When one of its conditions was last unhealthy."""
    findings: dict[str, str] = {}
    """A description of each condition that has been unhealthy.

    All must recover before it closes.
    """
    effects: dict[str, str] = {}
    """Trouble with other subjects that this incident explains, by subject."""
    told: dict[str, int] = {}
    """How many notifications each receiver has been sent: 1 for the opening, 2 with the closing."""
    closed_at: float | None = None

    @property
    def details(self) -> list[str]:
        return [*self.findings.values(), *self.effects.values()]

    def runbook(self, settings: AlertSettings) -> str:
        return f"{settings.runbook_url}#{self.condition}"


class Notification(NamedTuple):
    """The news that an incident opened or closed, to be sent to a receiver."""

    at: float
    event: Event
    incident: Incident

    def mark_sent(self, receiver: str) -> Incident:
        """Return the incident with this notification recorded as sent, to pass to `merge`."""
        told = self.incident.told | {receiver: _EVENTS.index(self.event) + 1}
        return replace(self.incident, told=told)


def pending_for(receiver: str, incidents: Iterable[Incident]) -> list[Notification]:
    """Return the notifications that a receiver has not been sent yet, oldest first.

    A newly added receiver is not notified of incidents that have already closed.
    """
    notifications = []
    for incident in incidents:
        told = incident.told.get(receiver, 0 if incident.closed_at is None else len(_EVENTS))
        times = incident.opened_at, incident.closed_at
        due = list(zip(times, _EVENTS, strict=True))[told:]
        notifications += [Notification(at, event, incident) for at, event in due if at is not None]
    return sorted(notifications, key=lambda notification: notification.at)


def merge(*copies: Iterable[Incident]) -> list[Incident]:
    """Merge copies of the incident list, in any order, into one list with the oldest first.

    The most advanced version of each incident wins. Overlapping incidents on one subject become
    one, and only the last `KEEP_CLOSED` closed ones are kept.
    """
    by_id: dict[str, Incident] = {}
    for incident in (incident for copy in copies for incident in copy):
        known = by_id.get(incident.id, incident)
        told = known.told | {r: max(n, known.told.get(r, 0)) for r, n in incident.told.items()}
        by_id[incident.id] = replace(max(known, incident, key=_progress), told=told)
    merged = []
    busy_until: dict[str, float] = {}
    for incident in sorted(by_id.values(), key=lambda each: (each.opened_at, each.id)):
        # Leaders that were cut off from one another may each have opened their own.
        if incident.opened_at >= busy_until.get(incident.subject, -inf):
            busy_until[incident.subject] = incident.closed_at or inf
            merged.append(incident)
    old = sorted(each.closed_at for each in merged if each.closed_at)[:-KEEP_CLOSED]
    return [each for each in merged if not old or (each.closed_at or inf) > old[-1]]


def _progress(incident: Incident) -> tuple[float, float, int]:
    return incident.closed_at or 0, incident.seen_at, len(incident.effects)


class IncidentTracker:
    """Opens an incident once a condition has stayed unhealthy, and closes it after recovery.

    It remembers only how long each condition has been in its state, so a new leader can start with
    a new tracker.
    """

    def __init__(self, settings: AlertSettings) -> None:
        self._settings = settings
        self._bad_since: dict[_Key, float] = {}
        self._healthy_since: dict[_Key, float] = {}

    def advance(
        self, incidents: Sequence[Incident], readings: Sequence[Reading], now: float
    ) -> list[Incident]:
        """Apply one round's readings to the incidents, and return the updated list."""
        bad = [reading for reading in readings if isinstance(reading, Unhealthy)]
        bad.sort(key=lambda reading: list(Condition).index(reading.condition))
        self._time(readings, bad, now)
        troubled = {reading.subject for reading in bad}
        last = {incident.subject: incident for incident in incidents}
        opening: dict[str, Incident] = {}
        for reading in bad:
            if self._opens(reading, last, troubled, now):
                opening.setdefault(reading.subject, self._open(reading, now))
        return [
            incident if incident.closed_at else self._update(incident, bad, now)
            for incident in (*incidents, *opening.values())
        ]

    def _time(self, readings: Sequence[Reading], bad: Sequence[Unhealthy], now: float) -> None:
        bad_keys: set[_Key] = {reading[:2] for reading in bad}
        keys: set[_Key] = {reading[:2] for reading in readings}
        healthy_keys = keys - bad_keys
        self._healthy_since = {key: self._healthy_since.get(key, now) for key in healthy_keys}
        # An unhealthy period continues through rounds with no reading, until a healthy one.
        self._bad_since = dict.fromkeys(bad_keys, now) | {
            key: since for key, since in self._bad_since.items() if key not in healthy_keys
        }

    def _opens(
        self, reading: Unhealthy, last: dict[str, Incident], troubled: set[str], now: float
    ) -> bool:
        if reading.subject in last and last[reading.subject].closed_at is None:
            return False
        since = self._bad_since[reading[:2]]
        # What may be an effect waits longer, to let its cause show first.
        if now - since < self._settings.open_after * (2 if reading.causes else 1):
            return False
        return not any(
            cause in troubled or (cause in last and self._is_after_effect(last[cause], since, now))
            for cause in reading.causes
        )

    def _is_after_effect(self, cause: Incident, since: float, now: float) -> bool:
        """Return whether trouble that began at `since` is still explained by an earlier incident.

        After the cause ends, a backlog takes time to clear, and dead letters to leave the window.
        """
        end = cause.seen_at + 2 * self._settings.close_after
        return since <= end and now <= end + self._settings.window

    def _open(self, reading: Unhealthy, now: float) -> Incident:
        return Incident(
            id=blake2b(f"{reading.subject} {now}".encode(), digest_size=6).hexdigest(),
            subject=reading.subject,
            severity=reading.severity,
            title=reading.title,
            condition=reading.condition.value,
            opened_at=now,
            seen_at=now,
        )

    def _update(self, incident: Incident, bad: Sequence[Unhealthy], now: float) -> Incident:
        subject = incident.subject
        findings: dict[str, str] = {}
        effects: dict[str, str] = {}
        for reading in bad:
            if reading.subject == subject:
                findings.setdefault(reading.condition.value, reading.detail)
            elif subject in reading.causes:
                effects.setdefault(reading.subject, f"{reading.title}. {reading.detail}")
        if findings:
            return replace(
                incident,
                seen_at=now,
                findings=incident.findings | findings,
                effects=incident.effects | effects,
                told=dict.fromkeys(self._settings.receivers, 0) | incident.told,
            )
        healthy_since = max(self._healthy_since.get((subject, c), inf) for c in incident.findings)
        if now - healthy_since >= self._settings.close_after:
            return replace(incident, closed_at=now)
        return incident
