"""Formats byte counts and durations for people to read."""

_SIZES = {"TB": 1e12, "GB": 1e9, "MB": 1e6, "kB": 1e3}
_SPANS = {"days": 86_400, "hours": 3600}


def size(amount: float) -> str:
    for unit, length in _SIZES.items():
        if amount >= length:
            return f"{amount / length:,.1f} {unit}"
    return f"{amount:.0f} B"


def span(seconds: float) -> str:
    for unit, length in _SPANS.items():
        if seconds >= 2 * length:
            return f"{round(seconds / length, 1):g} {unit}"
    return f"{seconds:g} s"
