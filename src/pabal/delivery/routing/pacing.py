"""How fast a provider may be called: its own rate, and the vendor's requests to slow down."""

from dataclasses import dataclass

from pabal.domain.outcomes import Outcome, Verdict
from pabal.infra.rate_limits import Charge

_DISTINCT_ADDRESSES = 5
_THROTTLED_SHARE = 0.2
_SHORT_PAUSE = 1.0
_LONGEST_PAUSE = 900.0
_USABLE_CALLS = 0.95  # Calls do not reach the vendor as evenly as they leave.

RAMP_FLOOR = 1000.0
"""Messages a second that bulk and ad may always start at."""
RAMP_SECONDS = 60.0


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
        """Urgent messages try again after a second, since they would not outlive a long pause."""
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


@dataclass(frozen=True, slots=True)
class RateLimit:
    """Two token buckets: one for every lane, and a slower one that all but realtime need too.

    The slower one refills at a rate that ramps between `ramp_floor` and `others_rate`. It rises by
    `ramp_slope` each second in full use, holds in half use, and falls as fast when idle.
    """

    rate: float
    realtime_share: float

    @property
    def burst(self) -> float:
        return max(2.0, self.rate / 10)

    @property
    def others_rate(self) -> float:
        return self.rate * (1 - self.realtime_share)

    @property
    def ramp_floor(self) -> float:
        return min(RAMP_FLOOR, self.others_rate)

    @property
    def ramp_slope(self) -> float:
        return (self.others_rate - self.ramp_floor) / RAMP_SECONDS

    @property
    def reserve(self) -> float:
        """Tokens that the others leave in the common bucket, so that realtime is served first."""
        return max(1.0, self.burst / 4)


@dataclass(frozen=True, slots=True)
class CallLimit:
    """A vendor's limit of so many API calls in any so many seconds, whatever each call carries.

    `realtime_share` of them is for `realtime` alone, and the rest for the other lanes alone. A busy
    lane would use every call that it may, in ever smaller batches, so neither borrows.
    """

    calls: int
    seconds: float
    realtime_share: float = 0.0

    def __post_init__(self) -> None:
        if not (self.calls > 0 and self.seconds > 0 and 0 <= self.realtime_share < 1):
            raise ValueError("calls and seconds must be positive, and realtime_share under 1")

    def spacing(self, urgent: bool) -> Charge:
        """The seconds between calls, and a credit that lets a fifth of them go in a burst."""
        share = self.realtime_share if urgent else 1 - self.realtime_share
        calls = self.calls * share * _USABLE_CALLS
        burst = max(calls / 5, 1)
        interval = self.seconds / max(calls - burst, calls / 2)
        return Charge(interval, (burst - 1) * interval)
