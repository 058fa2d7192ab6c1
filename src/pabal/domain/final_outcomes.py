"""The ways in which the send stage can finish with a delivery."""

from enum import Enum

from pabal.domain.events import Status


class FinalOutcome(Enum):
    """How a delivery ended: its dedup marker's value, its status and its reason.

    `marker` is stored and has only nine values, so several outcomes share one. If a delivery gets
    two markers, the lower wins.
    """

    SENT = 1, Status.SENT, None
    HANDED_OVER = 2, Status.SENT, None  # A receipt is to come.
    UNANSWERED = 3, Status.UNKNOWN, "unanswered"
    REJECTED = 4, Status.FAILED, "rejected"
    DEAD_ADDRESS = 4, Status.FAILED, "dead_address"
    DIGEST_FAILED = 4, Status.FAILED, "digest_failed"
    OPTED_OUT = 5, Status.FAILED, "opted_out"
    DEAD_LETTERED = 6, Status.FAILED, "dead_lettered"  # Stands for the next three in a replay.
    ACCOUNT_REFUSED = 6, Status.FAILED, "account_refused"
    OUT_OF_ATTEMPTS = 6, Status.FAILED, "out_of_attempts"
    NO_VENDOR = 6, Status.FAILED, "no_vendor"
    SUPPRESSED = 7, Status.SUPPRESSED, "not_permitted"  # Stands for any other 7 in a replay.
    NO_DEVICE = 7, Status.SUPPRESSED, "no_device"
    NO_ADDRESS = 7, Status.SUPPRESSED, "no_address"
    DEVICE_REMOVED = 7, Status.SUPPRESSED, "device_removed"
    RECIPIENT_NOT_ALLOWED = 7, Status.SUPPRESSED, "recipient_not_allowed"
    ADDRESS_SUPPRESSED = 7, Status.SUPPRESSED, "address_suppressed"
    NO_CONSENT = 7, Status.SUPPRESSED, "no_consent"
    CONSENT_REFUSED = 7, Status.SUPPRESSED, "consent_refused"
    QUIET_HOURS = 7, Status.SUPPRESSED, "quiet_hours"
    DAILY_CAP = 7, Status.SUPPRESSED, "daily_cap"
    COUNTRY_NOT_ALLOWED = 7, Status.SUPPRESSED, "country_not_allowed"
    PREMIUM_NUMBER = 7, Status.SUPPRESSED, "premium_number"
    BUDGET_EXCEEDED = 7, Status.SUPPRESSED, "budget_exceeded"
    PREFERENCE = 7, Status.SUPPRESSED, "preference"
    RECIPIENT_LIMIT = 7, Status.SUPPRESSED, "recipient_limit"
    DIGESTED = 7, Status.SUPPRESSED, "digested"  # Its event's `vendor_id` is the digest's id.
    CANCELLED = 8, Status.CANCELLED, "cancelled"
    DISCARDED = 8, Status.CANCELLED, "discarded"
    TTL_ELAPSED = 9, Status.EXPIRED, "ttl_elapsed"

    def __init__(self, marker: int, status: Status, reason: str | None) -> None:
        self.marker = marker
        self.status = status
        self.reason = reason
        self.is_replayable = marker == 6  # An operator could fix the cause, and replay it.

    @classmethod
    def of_marker(cls, marker: int) -> "FinalOutcome":
        """Return the outcome for a stored marker. An unknown one still stops the send."""
        return next((outcome for outcome in cls if outcome.marker == marker), cls.TTL_ELAPSED)
