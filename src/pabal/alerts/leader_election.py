"""Elects the one process that evaluates the alert rules. No I/O."""

from collections.abc import Mapping, Sequence
from typing import TypeVar

from pabal.alerts.reports import ProcessReport, lifetime
from pabal.alerts.shared_state import Candidacy, Entry
from pabal.settings.alerts import AlertSettings

_Posted = TypeVar("_Posted", ProcessReport, Candidacy)


class LeaderElection:
    """Chooses as leader the candidate that has run the longest without interruption.

    A candidate that can reach no copy of the shared state sees no rival, and so leads: a duplicate
    alert is better than none.
    """

    def __init__(self, process: str, copies: Sequence[str], settings: AlertSettings) -> None:
        self.candidacy = Candidacy(process, 0, None)
        self._lifetime = lifetime(settings)
        self._settling = 2 * settings.interval
        self._not_yet_read = set(copies)
        self._entries: dict[str, Sequence[Entry]] = {}
        self._reached: set[str] = set()
        self._oldest_since: float | None = None

    @property
    def is_cut_off(self) -> bool:
        """Whether no copy of the shared state could be reached at the last attempt."""
        return not self._reached

    def record_read(self, copy: str, entries: Sequence[Entry] | None) -> None:
        """Record what was read from one copy of the shared state, or None if it was unavailable."""
        self._not_yet_read.discard(copy)
        if entries is None:
            self._reached.discard(copy)
        else:
            self._reached.add(copy)
            self._entries[copy] = entries

    def renew(self, now: float) -> bool:
        """Renew this process's candidacy, and return whether it is the leader.

        Call it each round.
        """
        me, since = self.candidacy.process, self.candidacy.since
        if since is None or now - self.candidacy.at > self._lifetime:
            since, self._oldest_since = now, None  # It was frozen, and another has taken over.
        self.candidacy = Candidacy(me, now, since)
        rivals = self._live_entries(Candidacy, now).values()
        if self._not_yet_read or any(
            r.since and (r.since, r.process) < (since, me) for r in rivals
        ):
            self._oldest_since = None
            return False
        # An older candidate that has only just started needs a round or two to be seen.
        self._oldest_since = self._oldest_since or now
        return now - self._oldest_since >= self._settling

    def reports(self, now: float) -> list[ProcessReport]:
        """Return the latest report of every other live process."""
        return list(self._live_entries(ProcessReport, now).values())

    def _live_entries(self, kind: type[_Posted], now: float) -> Mapping[str, _Posted]:
        posted = [e for entries in self._entries.values() for e in entries if isinstance(e, kind)]
        return {
            entry.process: entry
            for entry in sorted(posted, key=lambda entry: entry.at)
            if entry.process != self.candidacy.process and now - entry.at <= self._lifetime
        }
