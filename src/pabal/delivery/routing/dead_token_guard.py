"""Detects when a vendor's fault, or wrong settings, make valid device tokens look dead."""

from msgspec.structs import replace

from pabal.domain.outcomes import Outcome, Verdict

_WIDESPREAD_IF_DOUBTFUL = 10
_WIDESPREAD = 25
_SECONDS_TO_BE_SURE = 10.0
"""Refusals may merely come back sooner than successes, but not for this long."""


class DeadTokenGuard:
    """Stops one push provider's faults from retiring device tokens in bulk.

    A single dead token is believed at once. When many come with no success between them, none is. A
    wrong doubt costs only one more call to a dead token.
    """

    def __init__(self) -> None:
        self.doubted_since: float | None = None
        """While no blame is believed: the start of the first call that drew it."""
        self._run: set[str] = set()
        """Addresses blamed since the last success."""
        self._run_began = self._doubted_at = 0.0

    def review(self, outcome: Outcome, address: str, began: float, now: float) -> Outcome:
        """Return the outcome to act on: ACCOUNT in place of a dead token that is not believed."""
        if outcome.verdict is Verdict.SENT:
            if self._run:
                self._run.clear()
                self.doubted_since = None
        elif outcome.doubtful or outcome.verdict is Verdict.DEAD:
            return self._review_dead_token(outcome, address, began, now)
        return outcome

    def _review_dead_token(
        self, outcome: Outcome, address: str, began: float, now: float
    ) -> Outcome:
        if not self._run:
            self._run_began = began
        if len(self._run) < _WIDESPREAD:
            self._run.add(address)
        if len(self._run) >= (_WIDESPREAD_IF_DOUBTFUL if outcome.doubtful else _WIDESPREAD):
            if self.doubted_since is None:
                self.doubted_since, self._doubted_at = self._run_began, now
            if outcome.doubtful or now - self._doubted_at >= _SECONDS_TO_BE_SURE:
                return replace(outcome, verdict=Verdict.ACCOUNT)
        return outcome
