"""Follows a provider's requests to slow down."""

from pabal.domain.outcomes import Outcome, Verdict

_DISTINCT_ADDRESSES = 5
_THROTTLED_SHARE = 0.2
_SHORT_PAUSE = 1.0
_LONGEST_PAUSE = 900.0


class Throttling:
    """Pauses a provider when its 429s concern the account, rather than one busy recipient.

    Few vendors say which it is, so several addresses and a fifth of a second's answers decide.
    """

    def __init__(self) -> None:
        self._paused_at = self.paused_until = 0.0
        self._second = 0
        self._answers = 0
        self._throttled: set[str] = set()

    def is_paused(self, now: float, urgent: bool) -> bool:
        """Return whether calls must wait. Short-lived urgent ones wait a second at most."""
        return now < self.paused_until and not (urgent and now >= self._paused_at + _SHORT_PAUSE)

    def record(self, outcome: Outcome, address: str, now: float) -> None:
        if int(now) != self._second:
            self._second, self._answers = int(now), 0
            self._throttled.clear()
        self._answers += 1
        if outcome.verdict is Verdict.THROTTLE and not outcome.recipient_only:
            self._throttled.add(address)
            if len(self._throttled) >= max(_DISTINCT_ADDRESSES, self._answers * _THROTTLED_SHARE):
                pause = min(outcome.retry_after or _SHORT_PAUSE, _LONGEST_PAUSE)
                self._paused_at, self.paused_until = now, max(self.paused_until, now + pause)
