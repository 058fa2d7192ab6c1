"""The ways in which the send stage can finish with a delivery."""

from enum import Enum

from pabal.domain.events import Status


class FinalOutcome(Enum):
    """`mark` is stored, and has nine values; the lowest wins if a delivery has two marks."""

    SENT = 1, Status.SENT, None
    HANDED_OVER = 2, Status.SENT, None  # A receipt is to come.
    UNANSWERED = 3, Status.UNKNOWN, "unanswered"
    REJECTED = 4, Status.FAILED, "rejected"
    DEAD_ADDRESS = 4, Status.FAILED, "dead_address"
    OPTED_OUT = 5, Status.FAILED, "opted_out"
    DEAD_LETTERED = 6, Status.FAILED, "dead_lettered"  # Stands for the next three in a replay.
    ACCOUNT_REFUSED = 6, Status.FAILED, "account_refused"
    OUT_OF_ATTEMPTS = 6, Status.FAILED, "out_of_attempts"
    NO_VENDOR = 6, Status.FAILED, "no_vendor"
    SUPPRESSED = 7, Status.SUPPRESSED, "not_permitted"  # Stands for any other 7 in a replay.
    NO_DEVICE = 7, Status.SUPPRESSED, "no_device"
    NO_ADDRESS = 7, Status.SUPPRESSED, "no_address"
    DEVICE_REMOVED = 7, Status.SUPPRESSED, "device_removed"
    NO_CONSENT = 7, Status.SUPPRESSED, "no_consent"
    CONSENT_REFUSED = 7, Status.SUPPRESSED, "consent_refused"
    QUIET_HOURS = 7, Status.SUPPRESSED, "quiet_hours"
    DAILY_CAP = 7, Status.SUPPRESSED, "daily_cap"
    CANCELLED = 8, Status.CANCELLED, "cancelled"
    DISCARDED = 8, Status.CANCELLED, "discarded"
    TTL_ELAPSED = 9, Status.EXPIRED, "ttl_elapsed"

    def __init__(self, mark: int, status: Status, reason: str | None) -> None:
        self.mark = mark
        self.status = status
        self.reason = reason
        self.is_mendable = mark == 6  # An operator could mend the cause, and replay it.

    @classmethod
    def of_mark(cls, mark: int) -> "FinalOutcome":
        """A mark of a later release still means that the delivery must not be sent."""
        return next((ending for ending in cls if ending.mark == mark), cls.TTL_ELAPSED)
