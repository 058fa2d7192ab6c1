"""Exchanges SMTP commands and replies on a connection that is already signed in.

aiosmtplib opens the connection, but reads only one reply for each write. This reads several, so
that an email's commands can be pipelined (RFC 2920).
"""

import asyncio
from typing import NamedTuple

_LONGEST_REPLY = 64 * 1024
_UNREADABLE = -1
_READ_SIZE = 4096


class SmtpReply(NamedTuple):
    """A reply's code, or -1 if it has none, and its lines without their codes."""

    code: int
    text: str


class SmtpPipeline(asyncio.BufferedProtocol):
    """Takes over a transport. It closes it on any reply that nobody asked for or can read."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self.replies: list[SmtpReply] = []
        """Those of the current exchange so far."""
        self._transport = transport
        self._loop = asyncio.get_running_loop()
        self._is_closed = transport.is_closing()
        self._expected = 0
        self._done: asyncio.Future[None] | None = None
        self._buffer = bytearray(_READ_SIZE)  # Otherwise uvloop allocates 256 KiB for each read.
        self._unread = b""
        self._lines: list[bytes] = []
        self._size = 0
        transport.set_protocol(self)

    def is_open(self) -> bool:
        return not (self._is_closed or self._transport.is_closing())

    def exchange(self, data: bytes, count: int) -> asyncio.Future[None]:
        """Write, and return a future that is done once `replies` has `count`, or no more can come.

        Raises `ConnectionResetError`, having written nothing, if the connection has ended.
        """
        self.replies, self._size = [], 0
        if not self.is_open():
            raise ConnectionResetError
        self._expected, self._done = count, self._loop.create_future()
        self._transport.write(data)
        return self._done

    def get_buffer(self, sizehint: int) -> memoryview:
        return memoryview(self._buffer)

    def buffer_updated(self, nbytes: int) -> None:
        self._size += nbytes
        *lines, self._unread = (self._unread + self._buffer[:nbytes]).split(b"\n")
        for line in lines:
            if len(self.replies) >= self._expected:
                return self._abort()
            if not line[:3].isdigit() or self._size > _LONGEST_REPLY:
                return self._unreadable()
            self._lines.append(line[4:].strip())
            if line[3:4] != b"-":
                text, self._lines = b"\n".join(self._lines).decode(errors="replace"), []
                self.replies.append(SmtpReply(int(line[:3]), text))
        if len(self.replies) < self._expected:
            return self._unreadable() if self._size > _LONGEST_REPLY else None
        return self._abort() if self._unread else self._finish()

    def connection_lost(self, error: Exception | None) -> None:
        self._is_closed = True
        self._finish()

    def _unreadable(self) -> None:
        self.replies.append(SmtpReply(_UNREADABLE, ""))
        self._abort()

    def _abort(self) -> None:
        self._is_closed = True
        self._transport.abort()
        self._finish()

    def _finish(self) -> None:
        self._expected = 0
        if self._done and not self._done.done():
            self._done.set_result(None)
