"""What a check found."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from pabal.domain.ids import CLOCK_SKEW

Level = Literal["ok", "warning", "fault"]

_NOTABLE_SKEW, _HARMFUL_SKEW = 5, 60
_NAMES_SHOWN = 3


class Finding(NamedTuple):
    """No field ever holds a secret."""

    level: Level
    check: str
    """A stable name, such as `redis.policy`."""
    detail: str
    mend: str | None


def ok(check: str, detail: str) -> Finding:
    return Finding("ok", check, detail, None)


def warning(check: str, detail: str, mend: str) -> Finding:
    return Finding("warning", check, detail, mend)


def fault(check: str, detail: str, mend: str) -> Finding:
    return Finding("fault", check, detail, mend)


def some_of(names: Sequence[str]) -> str:
    shown, more = ", ".join(names[:_NAMES_SHOWN]), len(names) - _NAMES_SHOWN
    return f"{shown} and {more} more" if more > 0 else shown


def judge_clock(check: str, asked: float, theirs: float, answered: float) -> Finding:
    """The server read its clock at some time between ours of `asked` and `answered`."""
    skew = max(theirs - answered, asked - theirs)
    if skew < _NOTABLE_SKEW:
        return ok(check, f"within {_NOTABLE_SKEW} s of this machine's")
    return (warning if skew < _HARMFUL_SKEW else fault)(
        check,
        f"{skew:.0f} s {'ahead of' if theirs > asked else 'behind'} this machine's",
        f"Run NTP on both. Expiry goes by the clock, and at {CLOCK_SKEW:g} s apart a mark can go"
        " before its message does.",
    )
