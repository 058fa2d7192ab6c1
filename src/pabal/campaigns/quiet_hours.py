"""Decides when a rate-limited advertisement stops being queued during quiet hours."""

_MIN_HELD = 100
_SECONDS_OF_RATE = 10
_SHARE_OF_DONE = 0.05
"""Allows for some recipients in other time zones, who must not hold up the rest."""


def holds_too_many(rate: float, held: int, done: int) -> bool:
    """Return whether so many messages are waiting for quiet hours to end that feeding must stop.

    All held messages are released together, so queueing more would defeat the campaign's rate.
    """
    return held >= max(_MIN_HELD, rate * _SECONDS_OF_RATE, done * _SHARE_OF_DONE)
