"""The results of the checks that `pabal doctor` runs."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from pabal.domain.ids import CLOCK_SKEW

Level = Literal["ok", "warning", "fault"]

_NOTABLE_SKEW, _HARMFUL_SKEW = 5, 60
_NAMES_SHOWN = 3


class Finding(NamedTuple):
    """The result of one check, with how to fix it unless it is `ok`. It never holds a secret."""

    level: Level
    check: str
    """A stable name, such as `redis.policy`."""
    detail: str
    fix: str | None


def ok(check: str, detail: str) -> Finding:
    return Finding("ok", check, detail, None)


def warning(check: str, detail: str, fix: str) -> Finding:
    return Finding("warning", check, detail, fix)


def fault(check: str, detail: str, fix: str) -> Finding:
    return Finding("fault", check, detail, fix)


def some_of(names: Sequence[str]) -> str:
    """Join the first few names, and say how many more there are."""
    shown, more = ", ".join(names[:_NAMES_SHOWN]), len(names) - _NAMES_SHOWN
    return f"{shown} and {more} more" if more > 0 else shown


def evaluate_clock(check: str, asked: float, theirs: float, answered: float) -> Finding:
    """Compare a server's clock with ours, allowing for the time that the request took.

    The server read `theirs` at some moment between our `asked` and `answered`.
    """
    skew = max(theirs - answered, asked - theirs)
    if skew < _NOTABLE_SKEW:
        return ok(check, f"within {_NOTABLE_SKEW} s of this machine's")
    return (warning if skew < _HARMFUL_SKEW else fault)(
        check,
        f"{skew:.0f} s {'ahead of' if theirs > asked else 'behind'} this machine's",
        f"Run NTP on both. Expiry goes by the clock, and at {CLOCK_SKEW:g} s apart a dedup marker"
        " can expire before its message does.",
    )
