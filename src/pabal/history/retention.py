"""How long history keeps a message."""

from typing import NamedTuple, Self

from pabal.domain import ids
from pabal.domain.events import AcceptedMessage

PERIOD = 86_400
"""History is dropped a whole day (UTC) at a time."""


class RetentionCutoff(NamedTuple):
    """The time before which history deletes messages, as of `now`."""

    now: float
    cutoff: int

    @classmethod
    def at(cls, now: float, days: int) -> Self:
        return cls(now, (int(now) // PERIOD - days) * PERIOD)

    def spares(self, message: AcceptedMessage) -> bool:
        """Say whether an old message is kept: it has not expired, or was due after the cutoff."""
        return message.expires_at > self.now or (message.send_at or 0) >= self.cutoff


KEEP_ALL = RetentionCutoff(0, 0)


def is_long_lived(message: AcceptedMessage) -> bool:
    """Say whether a message is scheduled or lives over a day, and so may outlast retention."""
    return bool(message.send_at) or message.expires_at > ids.accepted_at(message.id) + PERIOD
