"""One lane's view of the marks: which deliveries have ended, and how."""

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


_PATIENCE_IN_AN_OUTAGE = 0.25
_ANSWERS_THAT_END_IT = 10
"""In a row. With one node of a cluster silent, many calls still get an answer."""


def dedup_marker(
    message_id: str, delivery_id: int, ending: FinalOutcome, expires_at: float, now: float
) -> DedupMarker:
    return marker_bucket(message_id), delivery_id, ending.mark, max(expires_at, now) + CLOCK_SKEW


class DedupMarkers:
    """When the state is away, `realtime` goes on without it and the other lanes wait."""

    def __init__(self, state: SharedState, lane: Lane) -> None:
        self._state = state
        self._urgent = lane == "realtime"
        self._failing: dict[str, int] = {}
        """By operation, the answers since its last failure."""

    async def read_many(self, keys: list[MarkerKey]) -> Sequence[int]:
        endings = await self._call("read", len(keys), lambda: self._state.read_markers(keys))
        return endings or [0] * len(keys)

    async def write_many(self, marks: Sequence[DedupMarker]) -> None:
        await self._call("write", len(marks), lambda: self._state.write_markers(marks))

    async def _call(self, operation: str, count: int, call: Callable[[], Awaitable[T]]) -> T | None:
        if not self._urgent:
            return await retry_until_available(call)
        failing = operation in self._failing
        try:
            async with asyncio.timeout(_PATIENCE_IN_AN_OUTAGE if failing else None):
                result = await call()
        except (StateUnavailable, TimeoutError) as error:
            metrics.MARKERS_SKIPPED.labels(operation).inc(count)
            self._failing[operation] = 0
            if not failing:
                fields = {"operation": operation, "cause": str(error)}
                logger.error("marks are away; realtime goes on without them", extra=fields)
            return None
        if operation in self._failing:
            self._failing[operation] += 1
            if self._failing[operation] == _ANSWERS_THAT_END_IT:
                del self._failing[operation]
                logger.info("marks are back", extra={"operation": operation})
        return result
