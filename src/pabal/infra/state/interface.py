"""Short-lived facts that all processes share: what was sent, what was asked for, and how fast."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from pabal.delivery.routing.pacing import RateLimit
from pabal.infra.rate_limits import Charge

MarkerKey = tuple[str, int]
"""A bucket's name and a delivery's id, which has at most 59 bits and is never 0."""

DedupMarker = tuple[str, int, int, float]
"""A bucket's name, a delivery's id, how it ended (1 to 9), and the Unix time to keep it until."""


class Tokens(NamedTuple):
    realtime: int
    others: int


class StateUnavailable(Exception):
    """The state could not be reached in time. A write may or may not have been made."""


class SharedState(Protocol):
    """Every call returns or raises `StateUnavailable` within a few seconds."""

    async def read_markers(self, keys: Sequence[MarkerKey]) -> list[int]:
        """How each delivery ended, or 0 where there is no mark."""

    async def write_markers(self, marks: Sequence[DedupMarker]) -> None:
        """Writing a mark again is harmless, and never shortens the life of any mark."""

    async def reserve(self, caller: str, key: str, value: bytes, lifetime: int) -> bytes:
        """The value under the caller's key. If it has none, `value` for `lifetime` seconds."""

    async def take(self, name: str, allowance: RateLimit, wanted: Tokens) -> Tokens:
        """As many of the wanted tokens as the named rate allows now. Never waits for more."""

    async def charge(self, account: str, charge: Charge) -> float:
        """0 if the charge was made. If not, the seconds until it could be."""

    async def book(self, budget: str, charge: Charge) -> float:
        """The seconds already booked ahead. Adds the charge's cost unless they pass its credit."""

    async def ping(self) -> None: ...

    async def close(self) -> None: ...
