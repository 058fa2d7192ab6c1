"""Tells dead devices from a vendor, or settings, that call every token dead."""

from collections import OrderedDict
from math import inf

from msgspec.structs import replace

from pabal.domain.outcomes import Outcome, Verdict

_WIDESPREAD_IF_DOUBTFUL = 10
_WIDESPREAD = 25
_SECONDS_TO_BE_SURE = 10.0
"""Refusals may merely come back sooner than successes, but not for this long."""


class Blame:
    """One process's view of one push provider.

    A lone dead token is believed at once. When many come with no success between, none is: those
    retired since the last sign of health are pardoned. A pardon in error costs one more call.
    """

    def __init__(self) -> None:
        self._run: set[str] = set()
        """Addresses blamed since the last success."""
        self._run_began = 0.0
        self._doubted_until = -inf
        """No answer to a call that began before this retires a device."""
        self._on_trust: OrderedDict[str, tuple[float, float]] = OrderedDict()
        """Retired, with the start and end of the call; and no later call has yet succeeded."""

    def review(self, outcome: Outcome, address: str, began: float, now: float) -> Outcome:
        if outcome.verdict is Verdict.SENT:
            if self._run or self._on_trust:
                self._succeeded(began, now)
        elif outcome.doubtful or outcome.verdict is Verdict.DEAD:
            return self._blamed(outcome, address, began, now)
        return outcome

    def believes(self, began: float) -> bool:
        """Whether the call that began then, and found a token dead, should retire it."""
        return began >= self._doubted_until

    def pardons(self) -> list[tuple[str, float]]:
        """Each address to be revived, with the start of the call that retired it. Given once."""
        if self._doubted_until < inf:
            return []
        retired, self._on_trust = self._on_trust, OrderedDict()
        return [(address, began) for address, (began, _) in retired.items()]

    def _succeeded(self, began: float, now: float) -> None:
        self._run.clear()
        self._doubted_until = min(self._doubted_until, now)
        while self._on_trust and next(iter(self._on_trust.values()))[1] < began:
            self._on_trust.popitem(last=False)

    def _blamed(self, outcome: Outcome, address: str, began: float, now: float) -> Outcome:
        if not self._run:
            self._run_began = now
        if len(self._run) < _WIDESPREAD:
            self._run.add(address)
        if len(self._run) >= (_WIDESPREAD_IF_DOUBTFUL if outcome.doubtful else _WIDESPREAD):
            self._doubted_until = inf
            if outcome.doubtful or now - self._run_began >= _SECONDS_TO_BE_SURE:
                return replace(outcome, verdict=Verdict.ACCOUNT)
        elif outcome.verdict is Verdict.DEAD and self.believes(began):
            self._on_trust[address] = began, now
            self._on_trust.move_to_end(address)
        return outcome
