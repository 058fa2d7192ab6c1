"""Decides how many requests one connection may have in flight. No I/O.

Time is counted in sweeps, which are the ticks of the transport's timer.
"""

MAX_STREAMS = 100
SILENT_SWEEPS = 20
"""Counting sweeps, not seconds, keeps a stall of this process from looking like silence."""


class Window:
    """The limit on one connection's concurrent requests.

    It is 1 until the first response, then all that the server allows, and 0 if it stops answering.
    """

    __slots__ = ("_ceiling", "_hit_ceiling", "_quiet", "_unanswered", "answers", "size")

    def __init__(self) -> None:
        self.size = 1
        self.answers = 0
        self._ceiling = MAX_STREAMS
        self._hit_ceiling = False
        self._quiet = 0
        self._unanswered: int | None = None
        """Sweeps since the first request that was made after the last answer."""

    def asked(self) -> None:
        if self._unanswered is None:
            self._unanswered = 0

    def answered(self) -> None:
        self.answers += 1
        self.size = self._ceiling
        self._quiet = 0
        self._unanswered = None

    def full_at(self, in_flight: int) -> None:
        """Lower the limit to `in_flight`, since the server has refused a further stream."""
        self._ceiling = in_flight
        self._hit_ceiling = True
        self.size = min(self.size, in_flight)

    def swept(self) -> None:
        # libcurl does not tell when the server raises its limit, so we try for more.
        step = 1 if self._hit_ceiling else self._ceiling
        self._ceiling = min(MAX_STREAMS, self._ceiling + step)
        self._hit_ceiling = False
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
