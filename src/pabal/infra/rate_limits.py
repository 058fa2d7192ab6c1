"""Rate limits as values. The shared state enforces them across processes."""

from dataclasses import dataclass

from msgspec import Struct


class Charge(Struct, frozen=True, array_like=True):
    """A request's draw on a rate, in seconds.

    An account is the time by which all that it was charged is paid off. A request goes through
    if there is room for its first message, so a batch of any size can, and leaves a debt.
    """

    cost: float
    credit: float
    """How far ahead the account may be: a second's worth of messages, less the first."""

    @classmethod
    def of(cls, messages: int, rate: float) -> "Charge":
        return cls(messages / rate, max(1 - 1 / rate, 0))

    def wait(self, paid_at: float, now: float) -> float:
        """Seconds until it can go through, or 0."""
        return max(paid_at - now - self.credit, 0)

    def added_to(self, paid_at: float, now: float) -> float:
        return max(paid_at, now) + self.cost


_USABLE_CALLS = 0.95  # Calls do not reach the vendor as evenly as they leave.


RAMP_FLOOR = 1000.0
"""Messages a second that bulk and ad may always start at."""


RAMP_SECONDS = 60.0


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
