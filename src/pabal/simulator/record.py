"""What a simulator received, and what became of it."""

import logging
from enum import StrEnum
from typing import Any

import msgspec
from msgspec import Struct

logger = logging.getLogger(__name__)

DEFAULT_KEEP = 200_000


class Fate(StrEnum):
    PENDING = "pending"
    """Its answer is not due yet."""
    ANSWERED = "answered"
    HUNG = "hung"
    """A fault, or a silent connection, swallowed it."""
    RESET = "reset"
    DROPPED = "dropped"
    """The simulator cut its connection."""
    UNPROCESSED = "unprocessed"
    """Turned away by REFUSED_STREAM or GOAWAY, which promise that it had no effect."""
    ABANDONED = "abandoned"
    """The client cancelled it, or left, before its answer was due."""


class Received(Struct, gc=False):
    """One push request, valid or not. It is recorded when read, and updated when it ends."""

    vendor: str
    at: float
    """Epoch seconds."""
    token: str | None
    headers: dict[str, str]
    """Those that bear on delivery; never credentials."""
    body: str
    connection: int
    """Counted from 1 for each vendor."""
    stream: int
    fate: Fate = Fate.PENDING
    status: int | None = None
    """None unless it was answered."""
    reason: str | None = None
    ended_at: float | None = None

    @property
    def payload(self) -> Any:
        """The body, parsed on each use since text takes a third of the memory; None if not JSON."""
        try:
            return msgspec.json.decode(self.body)
        except (msgspec.DecodeError, RecursionError):
            return None


class Counts(Struct):
    """Totals since the start, whatever the record still holds."""

    received: int = 0
    accepted: int = 0
    """Answered with 200."""
    forgotten: int = 0
    """Dropped from the front of the record to bound its memory."""
    connections: int = 0
    token_exchanges: int = 0
    """Requests to the OAuth endpoint, granted or not."""
    overruns: int = 0
    """Streams opened beyond the limit."""


class Record:
    """The latest `keep` requests at most, in the order read."""

    def __init__(self, keep: int) -> None:
        self.received: list[Received] = []
        self.counts = Counts()
        self._keep = keep

    def add(self, push: Received) -> None:
        if len(self.received) >= self._keep:
            self._forget(self._keep // 10 + 1)
        self.received.append(push)
        self.counts.received += 1

    def _forget(self, oldest: int) -> None:
        del self.received[:oldest]
        self.counts.forgotten += oldest
        logger.warning(
            "The simulator's record is full, so its oldest requests were dropped",
            extra={"forgotten": self.counts.forgotten},
        )
