"""Dedup markers: how a record that is handled twice is still sent once.

The log delivers at least once. After a crash or a rebalance, a stage sees records again that it had
already handled. So when a delivery ends, the send stage writes a small marker to the shared state,
keyed by the delivery's id and holding its `FinalOutcome`. It looks for that marker before every
send, and skips a delivery that has one. The resolve stage does the same for whole messages.

These invariants make it work:

- Every copy of a delivery has the same id and the same log key. Copies therefore run one after
  another, and reading then writing a marker needs no lock. A deliberate resend gets a new id.
- The marker is written after the provider's answer, never before the call. A crash in between
  repeats the send, where the other order would lose it.
- What cannot be rebuilt from the marker (a pending receipt, a dead letter, a retired token) is
  written before it. The final event is written after it, and again by any copy that finds it.
- A marker outlives its message's TTL, after which no copy can be sent anyway.

While the shared state is unavailable, `realtime` sends without markers, since a late login code is
worse than a repeated one. The other lanes wait.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from pabal.domain.final_outcomes import FinalOutcome
from pabal.domain.ids import CLOCK_SKEW, marker_bucket
from pabal.domain.messages import Lane
from pabal.infra import metrics
from pabal.infra.backend_retry import retry_until_available
from pabal.infra.state.interface import DedupMarker, MarkerKey, SharedState, StateUnavailable

logger = logging.getLogger(__name__)
T = TypeVar("T")


_TIMEOUT_IN_AN_OUTAGE = 0.25
_SUCCESSES_TO_RECOVER = 10
"""Calls in a row that end an outage. With one node of a cluster down, many still succeed."""


def dedup_marker(
    message_id: str, delivery_id: int, final_outcome: FinalOutcome, expires_at: float, now: float
) -> DedupMarker:
    """Return the marker that says how a delivery ended. It is kept until its message expires."""
    return (
        marker_bucket(message_id),
        delivery_id,
        final_outcome.marker,
        max(expires_at, now) + CLOCK_SKEW,
    )


class DedupMarkers:
    """Reads and writes one lane's markers. In an outage `realtime` skips them; other lanes wait."""

    def __init__(self, state: SharedState, lane: Lane) -> None:
        self._state = state
        self._urgent = lane == "realtime"
        self._failing: dict[str, int] = {}
        """By operation, the answers since its last failure."""

    async def read_many(self, keys: list[MarkerKey]) -> Sequence[int]:
        """Return each key's `FinalOutcome.marker`, or 0 if it has none or it could not be read."""
        markers = await self._call("read", len(keys), lambda: self._state.read_markers(keys))
        return markers or [0] * len(keys)

    async def write_many(self, markers: Sequence[DedupMarker]) -> None:
        await self._call("write", len(markers), lambda: self._state.write_markers(markers))

    async def _call(self, operation: str, count: int, call: Callable[[], Awaitable[T]]) -> T | None:
        if not self._urgent:
            return await retry_until_available(call)
        failing = operation in self._failing
        try:
            async with asyncio.timeout(_TIMEOUT_IN_AN_OUTAGE if failing else None):
                result = await call()
        except (StateUnavailable, TimeoutError) as error:
            metrics.MARKERS_SKIPPED.labels(operation).inc(count)
            self._failing[operation] = 0
            if not failing:
                fields = {"operation": operation, "cause": str(error)}
                logger.error(
                    "dedup markers are unavailable; realtime continues without them", extra=fields
                )
            return None
        if operation in self._failing:
            self._failing[operation] += 1
            if self._failing[operation] == _SUCCESSES_TO_RECOVER:
                del self._failing[operation]
                logger.info("dedup markers are available again", extra={"operation": operation})
        return result
