"""What one vendor's rules must provide. Implementations do no I/O and are given the time."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from msgspec import Struct

from pabal.simulator.messages import MAX_BODY, Request, Response


@dataclass(slots=True)
class Session:
    """What a vendor remembers of one connection."""

    number: int = 0
    credential: str | None = None
    """The latest valid one, where the vendor binds it to the connection."""
    credential_issued_at: float = 0.0


class Reading(Struct, gc=False):
    """A healthy vendor's view of a push request."""

    response: Response
    token: str | None = None
    headers: dict[str, str] = {}
    """Those worth recording."""


class Vendor(ABC):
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
    def refuse(self, request: Request, status: int, reason: str | None, now: float) -> Response:
        """The vendor's way of saying this status and reason."""

    @abstractmethod
    def expire_credentials(self, now: float) -> None: ...

    def exchange_token(self, request: Request, now: float, life: int) -> Response:
        """Answer a request to `token_path`, granting access for `life` seconds."""
        return self.refuse(request, 404, None, now)

    def streams_allowed(self, session: Session, limit: int) -> int:
        return limit

    def goaway_data(self, reason: str | None) -> bytes:
        return (reason or "").encode()


class PushVendor(Vendor):
    @abstractmethod
    def read(self, request: Request, session: Session, now: float) -> Reading:
        """Check a request as the vendor does. It never raises, whatever the request holds."""
