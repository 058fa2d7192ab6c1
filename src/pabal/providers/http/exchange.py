"""The transport's requests and responses, and the outcomes of a call that got no response."""

from asyncio import Future
from calendar import timegm
from collections.abc import Callable
from email.utils import parsedate_tz

from msgspec import Struct

from pabal.domain.outcomes import Outcome, Verdict

# The vendor cannot have acted on these.
EXPIRED = Outcome(Verdict.RETRY, "expired_before_sending")
QUEUE_TIMEOUT = Outcome(Verdict.RETRY, "queue_timeout")
CONNECT_TIMEOUT = Outcome(Verdict.RETRY, "connect_timeout")
CONNECT_FAILED = Outcome(Verdict.RETRY, "connect_failed")
DNS_FAILED = Outcome(Verdict.RETRY, "dns_failed")
TLS_FAILED = Outcome(Verdict.RETRY, "tls_failed")
UNTRUSTED = Outcome(Verdict.RETRY, "untrusted_certificate")
REFUSED_STREAM = Outcome(Verdict.RETRY, "refused_stream", retry_after=0)
CLOSED = Outcome(Verdict.RETRY, "closed")
OUT_OF_DESCRIPTORS = Outcome(Verdict.RETRY, "out_of_descriptors", recipient_only=True)
"""Our own fault, so it must not count against the vendor."""

# It may have acted on these.
TIMEOUT = Outcome(Verdict.UNKNOWN, "timeout")
CONNECTION_LOST = Outcome(Verdict.UNKNOWN, "connection_lost")
STREAM_RESET = Outcome(Verdict.UNKNOWN, "stream_reset")
UNREADABLE = Outcome(Verdict.UNKNOWN, "unreadable_answer")
ABANDONED = Outcome(Verdict.UNKNOWN, "closed")

MAX_ANSWER_BYTES = 4 << 20

Fields = tuple[tuple[bytes, bytes], ...]
"""Headers, as pairs of a lower-case name and a value."""


class Response(Struct, frozen=True, gc=False):
    status: int
    body: bytes = b""
    headers: Fields = ()

    def header(self, name: bytes) -> bytes:
        """Return the value of the first header with this lower-case name, or else `b""`."""
        return next((value.strip() for key, value in self.headers if key == name), b"")

    def retry_after(self, now: float) -> float | None:
        """Return the seconds that the Retry-After header asks for, or None if it is not valid."""
        value = self.header(b"retry-after")
        if value.isdigit():
            return float(value[:10])
        date = parsedate_tz(value.decode("latin-1"))
        if date is None:
            return None
        try:
            return max(0.0, timegm(date[:6]) - (date[9] or 0) - now)
        except (ValueError, OverflowError):
            return None


class Request(Struct, gc=False):
    path: str
    headers: list[bytes] | None
    fields: Fields
    body: bytes | None
    """None for a GET."""
    leave_by: float
    deadline: float
    """These two are on the monotonic clock."""
    expires_at: float
    """On the wall clock."""
    result: Future[Response | Outcome]
    wanted: Callable[[], bool] | None = None
    answers_at_start: int = 0
    """How many responses its connection had received when it left."""
    head: Fields = ()
    received: bytes | bytearray = b""
    """These two are as much of an HTTP/2 response as has arrived."""

    def end(self, result: Response | Outcome) -> None:
        if not self.result.done():
            self.result.set_result(result)
