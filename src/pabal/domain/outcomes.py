"""What a vendor's answer means, in terms of what to do next."""

from enum import StrEnum

from msgspec import Struct

INVALID_RESULT = "adapter_invalid_result"
"""The code of a call whose adapter returned no valid `Outcome`. Such a call is never repeated."""


class Verdict(StrEnum):
    SENT = "sent"
    """The vendor accepted it."""
    PERMANENT = "permanent"
    """This message is wrong; the address is fine."""
    DEAD = "dead"
    """The address no longer exists."""
    OPT_OUT = "opt_out"
    """The recipient has refused such messages. Nothing may be routed round that."""
    ELSEWHERE = "elsewhere"
    """This vendor cannot carry this message, though another might."""
    THROTTLE = "throttle"
    """Refused for rate, and not processed."""
    RETRY = "retry"
    """A transient fault."""
    ACCOUNT = "account"
    """Credentials, registration or balance: only an operator can fix it."""
    UNKNOWN = "unknown"
    """The request left and no answer came, so it may have been accepted."""


class Outcome(Struct, frozen=True, gc=False):
    verdict: Verdict
    code: str | None = None
    """The vendor's code, or ours for a transport fault. Logged, so never an address or content."""
    vendor_id: str | None = None
    retry_after: float | None = None
    """The least wait that the vendor asks for, in seconds."""
    dead_at: float | None = None
    """When the vendor found the address dead, if it says."""
    doubtful: bool = False
    """The address is blamed, but wrong settings would draw this answer for every address."""
    recipient_only: bool = False
    """A THROTTLE or RETRY that concerns this address alone, and says nothing of the vendor."""
