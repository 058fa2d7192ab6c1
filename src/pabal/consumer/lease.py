"""The time for which this process can be sure that it still owns its partitions."""

import asyncio
import math


class Lease:
    """Says until when this process may assume that it owns its partitions.

    The poller renews the lease each time round its loop. If the renewals stop for longer than the
    lease lasts, the process may have been frozen and removed from its group, and the Kafka client
    may not have noticed yet. The lease is then in doubt, and only a successful commit restores it,
    because the broker accepts commits only from current members.

    The poller writes; any thread reads `valid_until`. Times are `time.monotonic`.
    """

    def __init__(self) -> None:
        self.valid_until = -math.inf
        self.changed = asyncio.Event()  # pulsed by the controller, on the event loop
        self._length = 0.0
        self._last_renewal = 0.0
        self._doubted_at: float | None = None

    @property
    def doubted(self) -> bool:
        return self._doubted_at is not None

    def begin(self, length: float, now: float) -> None:
        self._length = length
        self._last_renewal = now
        self.valid_until = now + length

    def renew(self, now: float) -> None:
        """Extend the lease, unless it is in doubt or the last renewal was too long ago."""
        if now - self._last_renewal >= self._length:
            self._doubted_at = now
        self._last_renewal = now
        if self._doubted_at is None:
            self.valid_until = now + self._length

    def doubt(self, now: float) -> None:
        """Let the lease run out, unless a commit sent from now on is stored."""
        if self._doubted_at is None:
            self._doubted_at = now

    def confirm(self, sent_at: float, now: float) -> None:
        """Note that a commit sent at `sent_at` was stored, which ends any doubt from before it."""
        self.renew(now)
        if self._doubted_at is not None and sent_at >= self._doubted_at:
            self._doubted_at = None
            self.renew(now)
