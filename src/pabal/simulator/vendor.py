"""The interface of a simulated vendor's rules. They do no I/O and are given the time."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from msgspec import Struct

from pabal.simulator.messages import MAX_BODY, HttpRequest, HttpResponse


@dataclass(slots=True)
class ConnectionState:
    """What a vendor remembers of one connection."""

    number: int = 0
    credential: str | None = None
    """The latest valid one, where the vendor binds it to the connection."""
    credential_issued_at: float = 0.0


class CheckedPush(Struct, gc=False):
    """A checked push request: its response if no fault applies, and what to record."""

    response: HttpResponse
    token: str | None = None
    headers: dict[str, str] = {}
    """Those worth recording."""
    body: str | None = None
    """What to record in place of the request's body, if that is encrypted."""


class SimulatedVendorRules(ABC):
    """A simulated vendor's protocol limits, credentials and error format."""

    name: ClassVar[str]
    protocols: ClassVar[tuple[str, ...]]
    """ALPN names, best first."""
    stream_limit: ClassVar[int]
    throttle_reason: ClassVar[str]
    overrun_goaway: ClassVar[bytes | None] = None
    """The debug data of the GOAWAY that a stream overrun draws. With none, it is just refused."""
    token_path: ClassVar[str | None] = None
    """Where the vendor's OAuth endpoint is, if it has one."""
    max_body: ClassVar[int] = MAX_BODY

    def __init__(self) -> None:
        self.dead_tokens: dict[str, float] = {}
        """When each was unregistered."""

    @abstractmethod
    def refuse(
        self, request: HttpRequest, status: int, reason: str | None, now: float
    ) -> HttpResponse:
        """Return an error response in this vendor's format."""

    @abstractmethod
    def expire_credentials(self, now: float) -> None: ...

    def exchange_token(self, request: HttpRequest, now: float, life: int) -> HttpResponse:
        """Answer a request to `token_path`, granting access for `life` seconds."""
        return self.refuse(request, 404, None, now)

    def streams_allowed(self, session: ConnectionState, limit: int) -> int:
        return limit

    def goaway_data(self, reason: str | None) -> bytes:
        return (reason or "").encode()


class PushVendorRules(SimulatedVendorRules):
    @abstractmethod
    def read(self, request: HttpRequest, session: ConnectionState, now: float) -> CheckedPush:
        """Check a request as the vendor does. It never raises, whatever the request holds."""
