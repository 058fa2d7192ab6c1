"""The interface of the shared state, which Redis and the embedded file both implement."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from pabal.infra.rate_limits import Charge, RateLimit

MarkerKey = tuple[str, int]
"""A bucket's name and a delivery's id, which has at most 59 bits and is never 0."""

DedupMarker = tuple[str, int, int, float]
"""A bucket's name, a delivery's id, how it ended (1 to 9), and the Unix time to keep it until."""


class Tokens(NamedTuple):
    """A number of sends under a rate limit: for the `realtime` lane, and for the other lanes."""

    realtime: int
    others: int


class StateUnavailable(Exception):
    """The state could not be reached in time. A write may or may not have been made."""


class SharedState(Protocol):
    """Short-lived facts that all processes share.

    Every call returns or raises `StateUnavailable` within a few seconds.
    """

    async def read_markers(self, keys: Sequence[MarkerKey]) -> list[int]:
        """Return the code (1 to 9) of how each delivery ended, or 0 if it has no dedup marker."""

    async def write_markers(self, markers: Sequence[DedupMarker]) -> None:
        """Store dedup markers. Storing one again is harmless, and never shortens any one's life."""

    async def reserve(self, caller: str, key: str, value: bytes, lifetime: int) -> bytes:
        """Store `value` under the caller's key unless it has one, and return the value held.

        A new value is kept for `lifetime` seconds.
        """

    async def is_reserved(self, caller: str, key: str) -> bool:
        """Return whether the caller's key holds a value. It stores nothing."""

    async def take(self, name: str, limit: RateLimit, wanted: Tokens) -> Tokens:
        """Take as many of the wanted tokens as the named rate limit allows now, without waiting."""

    async def charge(self, account: str, charge: Charge) -> float:
        """Count a request against a caller's rate and return 0, or the seconds until it fits."""

    async def book(self, budget: str, charge: Charge) -> float:
        """Reserve time in a provider's call budget, and return the seconds reserved before it.

        Nothing is reserved if those seconds exceed `charge.credit`.
        """

    async def ping(self) -> None: ...

    async def close(self) -> None: ...
