"""The circuit breaker: evaluates a provider by its answers to one lane of one process."""

from collections import deque
from math import inf

from pabal.domain.outcomes import Outcome, Verdict

_FAULTS = (Verdict.RETRY, Verdict.UNKNOWN, Verdict.ACCOUNT)
_MEMORY = 20
_FAULTS_IN_A_ROW = 3
_PROBE_INTERVAL = 1.0
_GOOD_PROBES = 3
_RETURN_TIME = 10.0


def ramp(elapsed: float, duration: float) -> float:
    """Return the share of its traffic that a recovered provider has back, from 0.1 up to 1."""
    return min(1.0, 0.1 + 0.9 * max(elapsed, 0) / duration)


class Breaker:
    """A circuit breaker, which opens on three faults in a row or half of the last twenty calls.

    While open it lets one message a second through. Three good answers in a row close it.
    """

    def __init__(self) -> None:
        self.is_open = False
        self._changed_at = -inf
        self._faults: deque[bool] = deque(maxlen=_MEMORY)
        self._streak = 0  # Of faults while closed, and of good answers while open.
        self._probe_at = 0.0

    def share(self, now: float) -> float:
        return 0.0 if self.is_open else ramp(now - self._changed_at, _RETURN_TIME)

    def wants_probe(self, now: float) -> bool:
        return self.is_open and now >= self._probe_at

    def chosen(self, now: float) -> None:
        """Note that a call is starting, so that the next probe waits its interval."""
        self._probe_at = now + _PROBE_INTERVAL

    def record(self, outcome: Outcome, began: float, now: float) -> bool:
        """Count a call's outcome, and return whether that opened or closed the breaker."""
        if began < self._changed_at or outcome.verdict is Verdict.THROTTLE:
            return False
        is_fault = outcome.verdict in _FAULTS and not outcome.recipient_only
        self._streak = self._streak + 1 if is_fault != self.is_open else 0
        if self.is_open:
            if not is_fault:
                self._probe_at = now
            flips = self._streak >= _GOOD_PROBES
        else:
            self._faults.append(is_fault)
            flips = is_fault and (
                self._streak >= _FAULTS_IN_A_ROW or sum(self._faults) >= _MEMORY / 2
            )
        if flips:
            self.is_open, self._changed_at, self._streak = not self.is_open, now, 0
            self._probe_at = now + _PROBE_INTERVAL
            self._faults.clear()
        return flips
