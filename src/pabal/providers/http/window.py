"""Decides how many requests one connection may have in flight. No I/O.

Time is counted in sweeps, which are the ticks of the transport's timer.
"""

MAX_STREAMS = 100
SILENT_SWEEPS = 20
"""Counting sweeps, not seconds, keeps a stall of this process from looking like silence."""


class Window:
    """The limit on one connection's concurrent requests.

    It is 1 until the first response, then `MAX_STREAMS`, and 0 if it stops answering.
    """

    __slots__ = ("_quiet", "_unanswered", "answers", "size")

    def __init__(self) -> None:
        self.size = 1
        self.answers = 0
        self._quiet = 0
        self._unanswered: int | None = None
        """Sweeps since the first request that was made after the last answer."""

    def asked(self) -> None:
        if self._unanswered is None:
            self._unanswered = 0

    def answered(self, count: int = 1) -> None:
        self.answers += count
        self.size = MAX_STREAMS
        self._quiet = 0
        self._unanswered = None

    def swept(self) -> None:
        self._quiet += 1
        if self._unanswered is not None:
            self._unanswered += 1
            if self._unanswered >= SILENT_SWEEPS:
                self.size = 0

    def timed_out(self, answers_at_start: int, in_flight: int) -> None:
        """Note a timed-out request, and stop using the connection unless it answered others."""
        if self.answers == answers_at_start:
            self.size = 0
        elif self._quiet >= SILENT_SWEEPS:
            self.size = min(self.size, in_flight + 1)
