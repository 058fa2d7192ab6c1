"""Refusals that an adapter can mend by itself, with a new token or a new connection."""

from collections.abc import Callable
from math import inf

from pabal.domain.outcomes import Outcome, Verdict


class SingleFlightRefresh:
    """Applies a cure once for all the requests that met a refusal, and tells if it failed.

    A request notes `round` before it leaves, and reports back with it. A cure that has not been
    seen to work is not tried again for `patience` seconds.
    """

    def __init__(self, cure: Callable[[], None], patience: float) -> None:
        self.round = 0
        self._cure = cure
        self._patience = patience
        self._in_doubt_until = -inf

    def accepted(self, round_: int) -> None:
        if round_ == self.round:
            self._in_doubt_until = -inf

    def refused(self, round_: int, code: str | None, now: float) -> Outcome:
        if round_ == self.round:
            if now < self._in_doubt_until:
                return Outcome(Verdict.ACCOUNT, code)
            self.round += 1
            self._in_doubt_until = now + self._patience
            self._cure()
        return Outcome(Verdict.RETRY, code, retry_after=0)
