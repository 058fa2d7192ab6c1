"""Rate limits as values. The shared state enforces them across processes."""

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
