"""The ways a delivery can end, as its mark remembers them."""

from enum import IntEnum

from pabal.domain.events import Status


class Ending(IntEnum):
    """The numbers are stored in marks, and the lowest wins if a delivery has two."""

    SENT = 1
    UNANSWERED = 2
    REJECTED = 3
    DEAD_ADDRESS = 4
    ACCOUNT_REFUSED = 5
    OUT_OF_ATTEMPTS = 6
    TTL_ELAPSED = 7


STATUS_AND_REASON: dict[Ending, tuple[Status, str | None]] = {
    Ending.SENT: (Status.SENT, None),
    Ending.UNANSWERED: (Status.UNKNOWN, "unanswered"),
    Ending.REJECTED: (Status.FAILED, "rejected"),
    Ending.DEAD_ADDRESS: (Status.FAILED, "dead_address"),
    Ending.ACCOUNT_REFUSED: (Status.FAILED, "account_refused"),
    Ending.OUT_OF_ATTEMPTS: (Status.FAILED, "out_of_attempts"),
    Ending.TTL_ELAPSED: (Status.EXPIRED, "ttl_elapsed"),
}

MENDABLE = frozenset({Ending.ACCOUNT_REFUSED, Ending.OUT_OF_ATTEMPTS})
"""What an operator could mend and replay, and so goes to dead letters."""
