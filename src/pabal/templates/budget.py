"""Limits the processor time that Liquid templates may use, for one message and for a request."""

from time import monotonic, thread_time

from pabal.domain.messages import InvalidField

SECONDS_PER_MESSAGE = 0.1
SECONDS_PER_REQUEST = 0.5
EXTRA_SECONDS_PER_MESSAGE = 0.005
"""What each message adds to its request's limit, so that a slow template fails within a few."""

_READ_EVERY = 0.001
"""Reading the thread's clock is a system call, so it is done at most this often."""
_LONGEST_STEP = 0.02
"""A longer step is counted as this, since it was a garbage collection or the load of a locale."""


def limit_exceeded(reason: str) -> InvalidField:
    """Return the error for a template that loops, grows or computes past a limit."""
    return InvalidField("template", reason, "template_limit")


class RenderBudget:
    """The processor time that one request has left for rendering.

    It reads the thread's own clock, so a busy machine does not use it up.
    """

    __slots__ = ("_last_tick", "_message_left", "_next_reading", "_request_left")

    def __init__(self) -> None:
        self._request_left = SECONDS_PER_REQUEST
        self._message_left = SECONDS_PER_MESSAGE
        self._last_tick = self._next_reading = 0.0

    def next_message(self) -> None:
        """Start the allowance of another recipient."""
        self._message_left = SECONDS_PER_MESSAGE
        self._request_left += EXTRA_SECONDS_PER_MESSAGE

    def resume(self) -> None:
        """Start counting time. Whatever ran since the last `tick` was not rendering."""
        if (now := monotonic()) >= self._next_reading:
            self._last_tick, self._next_reading = thread_time(), now + _READ_EVERY

    def tick(self) -> None:
        """Count the time since the last call. Raises `InvalidField` once it is used up."""
        if (now := monotonic()) < self._next_reading:
            return
        self._next_reading, now = now + _READ_EVERY, thread_time()
        spent, self._last_tick = min(now - self._last_tick, _LONGEST_STEP), now
        self._message_left -= spent
        self._request_left -= spent
        if self._message_left < 0:
            raise limit_exceeded(f"takes over {SECONDS_PER_MESSAGE} s to render one message")
        if self._request_left < 0:
            each = f"{EXTRA_SECONDS_PER_MESSAGE * 1000:g} ms"
            raise limit_exceeded(f"takes over {each} a recipient to render; send fewer at a time")
