"""The rules of sending: whether to call the vendor, and what to do with its answer."""

from collections.abc import Callable
from dataclasses import dataclass

from msgspec.structs import replace

from pabal.domain.endings import Ending
from pabal.domain.messages import Message
from pabal.domain.outcomes import Outcome, Verdict

_FINAL_VERDICTS = {
    Verdict.SENT: Ending.SENT,
    Verdict.PERMANENT: Ending.REJECTED,
    Verdict.DEAD: Ending.DEAD_ADDRESS,
    Verdict.ACCOUNT: Ending.ACCOUNT_REFUSED,
}


@dataclass(frozen=True, slots=True)
class Wait:
    until: float


def decide(message: Message, now: float) -> Ending | None:
    """Why the message must be dropped, or None to send it. Asked just before every call."""
    return Ending.TTL_ELAPSED if now >= message.expires_at else None


@dataclass(frozen=True, slots=True)
class RetryPolicy:
    attempts: int
    first_delay: float
    max_delay: float
    random: Callable[[], float]

    def after(self, outcome: Outcome, message: Message, attempt: int, now: float) -> Ending | Wait:
        """What follows the message's `attempt`-th call, counting from 1."""
        if ending := _FINAL_VERDICTS.get(outcome.verdict):
            return ending
        if outcome.verdict is Verdict.UNKNOWN and message.lane == "ad":
            return Ending.UNANSWERED  # A missed advertisement does less harm than a repeated one.
        due = now + self._delay(attempt, outcome.retry_after or 0.0)
        if due >= message.expires_at:
            return Ending.TTL_ELAPSED
        return Ending.OUT_OF_ATTEMPTS if attempt >= self.attempts else Wait(due)

    def _delay(self, attempt: int, demanded: float) -> float:
        back_off = min(self.first_delay * 2.0 ** min(attempt - 1, 64), self.max_delay)
        # Jitter only adds, so no wait is shorter than the vendor or the operator asked.
        return max(back_off, demanded) + back_off * self.random() / 2


class Blame:
    """Tells a bad address from bad settings, for which vendors give the same answer.

    Bad settings fail every address, so one success clears them of suspicion.
    """

    WIDESPREAD = 10

    def __init__(self) -> None:
        self._blamed: set[str] = set()

    def review(self, outcome: Outcome, address: str) -> Outcome:
        if outcome.verdict is Verdict.SENT:
            self._blamed.clear()
        elif outcome.doubtful:
            if len(self._blamed) < self.WIDESPREAD:
                self._blamed.add(address)
            if len(self._blamed) == self.WIDESPREAD:
                return replace(outcome, verdict=Verdict.ACCOUNT)
        return outcome
