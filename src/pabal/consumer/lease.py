import asyncio
import math


class Lease:
    """Until when this process may take its partitions to be its own.

    The poller extends the lease on every turn. If the turns ever stop for longer than it lasts,
    the process may have been frozen and put out of its group, and the Kafka client need not have
    noticed yet. From then on turns prove nothing, and only a commit does: the broker stores one
    only for a current member.

    The poller writes; any thread reads `valid_until`. Times are `time.monotonic`.
    """

    def __init__(self) -> None:
        self.valid_until = -math.inf
        self.changed = asyncio.Event()  # pulsed by the controller, on the event loop
        self._length = 0.0
        self._last_turn = 0.0
        self._doubted_at: float | None = None

    @property
    def doubted(self) -> bool:
        return self._doubted_at is not None

    def begin(self, length: float, now: float) -> None:
        self._length = length
        self._last_turn = now
        self.valid_until = now + length

    def turn(self, now: float) -> None:
        if now - self._last_turn >= self._length:
            self._doubted_at = now
        self._last_turn = now
        if self._doubted_at is None:
            self.valid_until = now + self._length

    def doubt(self, now: float) -> None:
        """Let the lease run out, unless a commit sent from now on is stored."""
        if self._doubted_at is None:
            self._doubted_at = now

    def confirm(self, sent_at: float, now: float) -> None:
        """A commit sent at `sent_at` was stored. One from before the doubt proves nothing."""
        self.turn(now)
        if self._doubted_at is not None and sent_at >= self._doubted_at:
            self._doubted_at = None
            self.turn(now)
