"""Exponential backoff, for every retry loop."""


def exponential_backoff(attempt: int, first: float, longest: float) -> float:
    """Return the seconds to wait after failed attempt number `attempt`, counted from 1.

    The wait starts at `first` and doubles with each attempt, up to `longest`. It has no jitter.
    """
    return min(first * 2.0 ** min(attempt - 1, 64), longest)  # a larger power could overflow
