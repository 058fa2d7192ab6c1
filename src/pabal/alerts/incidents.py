"""From readings to incidents: when one opens, what belongs to it and when it closes. No I/O."""

from collections.abc import Iterable, Sequence
from hashlib import blake2b
from math import inf
from typing import Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from pabal.alerts.readings import Bad, Condition, Reading, Severity
from pabal.settings.alerts import AlertSettings

Event = Literal["opened", "closed"]
KEEP_CLOSED = 50
_EVENTS: tuple[Event, ...] = ("opened", "closed")
_Key = tuple[str, str]
"""A subject and a condition."""


class Incident(Struct, frozen=True):
    id: str
    subject: str
    severity: Severity
    title: str
    condition: str
    """The one that opened it. Text, since a newer release may know more of them."""
    opened_at: float
    seen_at: float
    """When one of its conditions was last bad."""
    findings: dict[str, str] = {}
    """By condition. Each must be seen well before it closes."""
    effects: dict[str, str] = {}
    """By subject: the trouble that it explains."""
    told: dict[str, int] = {}
    """By receiver: of its opening and its closing, how many have been sent."""
    closed_at: float | None = None

    @property
    def details(self) -> list[str]:
        return [*self.findings.values(), *self.effects.values()]

    def runbook(self, settings: AlertSettings) -> str:
        return f"{settings.runbook_url}#{self.condition}"


class Notice(NamedTuple):
    at: float
    event: Event
    incident: Incident

    def told_to(self, receiver: str) -> Incident:
        """The incident afterwards, to `merge`."""
        told = self.incident.told | {receiver: _EVENTS.index(self.event) + 1}
        return replace(self.incident, told=told)


def owed_to(receiver: str, incidents: Iterable[Incident]) -> list[Notice]:
    """In the order to send them. A new receiver is not told of what has already closed."""
    notices = []
    for incident in incidents:
        told = incident.told.get(receiver, 0 if incident.closed_at is None else len(_EVENTS))
        times = incident.opened_at, incident.closed_at
        due = list(zip(times, _EVENTS, strict=True))[told:]
        notices += [Notice(at, event, incident) for at, event in due if at is not None]
    return sorted(notices, key=lambda notice: notice.at)


def merge(*copies: Iterable[Incident]) -> list[Incident]:
    """All that any copy knows, oldest first. The order of the copies does not matter."""
    by_id: dict[str, Incident] = {}
    for incident in (incident for copy in copies for incident in copy):
        known = by_id.get(incident.id, incident)
        told = known.told | {r: max(n, known.told.get(r, 0)) for r, n in incident.told.items()}
        by_id[incident.id] = replace(max(known, incident, key=_progress), told=told)
    merged = []
    busy_until: dict[str, float] = {}
    for incident in sorted(by_id.values(), key=lambda each: (each.opened_at, each.id)):
        # Judges that were cut off from one another have each opened their own.
        if incident.opened_at >= busy_until.get(incident.subject, -inf):
            busy_until[incident.subject] = incident.closed_at or inf
            merged.append(incident)
    old = sorted(each.closed_at for each in merged if each.closed_at)[:-KEEP_CLOSED]
    return [each for each in merged if not old or (each.closed_at or inf) > old[-1]]


def _progress(incident: Incident) -> tuple[float, float, int]:
    return incident.closed_at or 0, incident.seen_at, len(incident.effects)


class Tracker:
    """Remembers only for how long each condition has been bad or well, so it can start afresh."""

    def __init__(self, settings: AlertSettings) -> None:
        self._settings = settings
        self._bad_since: dict[_Key, float] = {}
        self._well_since: dict[_Key, float] = {}

    def advance(
        self, incidents: Sequence[Incident], readings: Sequence[Reading], now: float
    ) -> list[Incident]:
        bad = [reading for reading in readings if isinstance(reading, Bad)]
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

    def _time(self, readings: Sequence[Reading], bad: Sequence[Bad], now: float) -> None:
        bad_keys: set[_Key] = {reading[:2] for reading in bad}
        keys: set[_Key] = {reading[:2] for reading in readings}
        well_keys = keys - bad_keys
        self._well_since = {key: self._well_since.get(key, now) for key in well_keys}
        # Trouble that comes and goes, and is never seen well in between, is one trouble.
        self._bad_since = dict.fromkeys(bad_keys, now) | {
            key: since for key, since in self._bad_since.items() if key not in well_keys
        }

    def _opens(
        self, reading: Bad, last: dict[str, Incident], troubled: set[str], now: float
    ) -> bool:
        if reading.subject in last and last[reading.subject].closed_at is None:
            return False
        since = self._bad_since[reading[:2]]
        # What may be an effect waits longer, to let its cause show first.
        if now - since < self._settings.open_after * (2 if reading.causes else 1):
            return False
        return not any(
            cause in troubled or (cause in last and self._is_aftermath(last[cause], since, now))
            for cause in reading.causes
        )

    def _is_aftermath(self, cause: Incident, since: float, now: float) -> bool:
        """A backlog takes time to clear, and dead letters to leave the window."""
        end = cause.seen_at + 2 * self._settings.close_after
        return since <= end and now <= end + self._settings.window

    def _open(self, reading: Bad, now: float) -> Incident:
        return Incident(
            id=blake2b(f"{reading.subject} {now}".encode(), digest_size=6).hexdigest(),
            subject=reading.subject,
            severity=reading.severity,
            title=reading.title,
            condition=reading.condition.value,
            opened_at=now,
            seen_at=now,
        )

    def _update(self, incident: Incident, bad: Sequence[Bad], now: float) -> Incident:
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
        well_since = max(self._well_since.get((subject, c), inf) for c in incident.findings)
        if now - well_since >= self._settings.close_after:
            return replace(incident, closed_at=now)
        return incident
