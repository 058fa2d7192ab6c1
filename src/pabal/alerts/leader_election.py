"""Which process judges, and what the boards say. No I/O."""

from collections.abc import Mapping, Sequence
from typing import TypeVar

from pabal.alerts.reports import ProcessReport, lifetime
from pabal.alerts.shared_state import Candidacy, Entry
from pabal.settings.alerts import AlertSettings

_Posted = TypeVar("_Posted", ProcessReport, Candidacy)


class LeaderElection:
    """The candidate that has run the longest without a break is the judge.

    One that can reach no board sees no other, and judges: an alert twice is better than none.
    """

    def __init__(self, process: str, boards: Sequence[str], settings: AlertSettings) -> None:
        self.candidacy = Candidacy(process, 0, None)
        self._lifetime = lifetime(settings)
        self._settling = 2 * settings.interval
        self._unheard = set(boards)
        self._entries: dict[str, Sequence[Entry]] = {}
        self._reached: set[str] = set()
        self._eldest_since: float | None = None

    @property
    def is_cut_off(self) -> bool:
        return not self._reached

    def hear(self, board: str, entries: Sequence[Entry] | None) -> None:
        """With None, the board could not be reached."""
        self._unheard.discard(board)
        if entries is None:
            self._reached.discard(board)
        else:
            self._reached.add(board)
            self._entries[board] = entries

    def stand(self, now: float) -> bool:
        """Renews the candidacy, once a round. Says whether this process is the judge."""
        me, since = self.candidacy.process, self.candidacy.since
        if since is None or now - self.candidacy.at > self._lifetime:
            since, self._eldest_since = now, None  # It was frozen, and another has taken over.
        self.candidacy = Candidacy(me, now, since)
        rivals = self._living(Candidacy, now).values()
        if self._unheard or any(r.since and (r.since, r.process) < (since, me) for r in rivals):
            self._eldest_since = None
            return False
        # An elder that started a moment ago needs a round or two to be seen.
        self._eldest_since = self._eldest_since or now
        return now - self._eldest_since >= self._settling

    def reports(self, now: float) -> list[ProcessReport]:
        """Of the other living processes."""
        return list(self._living(ProcessReport, now).values())

    def _living(self, kind: type[_Posted], now: float) -> Mapping[str, _Posted]:
        posted = [e for entries in self._entries.values() for e in entries if isinstance(e, kind)]
        return {
            entry.process: entry
            for entry in sorted(posted, key=lambda entry: entry.at)
            if entry.process != self.candidacy.process and now - entry.at <= self._lifetime
        }
