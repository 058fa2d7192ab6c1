"""When a paced advertisement stops feeding, since all that quiet hours hold leaves at once."""

_FEW = 100
_SECONDS_OF_RATE = 10
_SHARE_ABROAD = 0.05
"""So many sleepers in other time zones do not hold up the rest."""


def holds_too_many(rate: float, held: int, done: int) -> bool:
    return held >= max(_FEW, rate * _SECONDS_OF_RATE, done * _SHARE_ABROAD)
