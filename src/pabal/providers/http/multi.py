"""libcurl's multi handle on the event loop."""

import asyncio
from collections.abc import Callable

import pycurl

from pabal.providers.http.connection import Stream

_NO_LIMIT = 1 << 20
_CROWD = 200
_REST_A_TRANSFER = 10e-6
_LONGEST_REST = 0.02


class Multi:
    """Runs transfers, and calls `on_progress` after a socket has been served.

    It sets no timer. Its owner calls `run` after adding transfers, while `has_work`, and often
    enough for libcurl's own timers, none of which is urgent.
    """

    def __init__(self, on_progress: Callable[[], None]) -> None:
        self._on_progress = on_progress
        self._multi = multi = pycurl.CurlMulti()
        multi.setopt(pycurl.M_SOCKETFUNCTION, self._watch)
        multi.setopt(pycurl.M_MAXCONNECTS, _NO_LIMIT)  # The transport decides when to close one.
        self._streams: dict[pycurl.Curl, Stream] = {}
        self._watched: dict[int, int] = {}
        """The events that libcurl waits for on each socket."""
        self._add, self._remove = multi.add_handle, multi.remove_handle

    def add(self, stream: Stream) -> None:
        self._streams[stream.handle] = stream
        self._add(stream.handle)

    def remove(self, handle: pycurl.Curl) -> Stream:
        self._remove(handle)
        return self._streams.pop(handle)

    def close(self) -> None:
        self._multi.close()
        self._watched.clear()

    def run(self) -> None:
        self._multi.socket_action(pycurl.SOCKET_TIMEOUT, 0)

    def finished(self) -> tuple[list[pycurl.Curl], list[tuple[pycurl.Curl, int, str]]]:
        """Return the completed transfers, and the failed ones with libcurl's code and text."""
        return self._multi.info_read()[1:]

    def has_work(self) -> bool:
        return self._multi.timeout() == 0

    def _watch(self, events: int, fd: int, _multi: object, _data: object) -> None:
        if events == pycurl.POLL_REMOVE:
            self._watched.pop(fd, None)
        else:
            self._watched[fd] = events
        self._listen(fd, events)

    def _listen(self, fd: int, events: int) -> None:
        loop = asyncio.get_running_loop()
        if events in (pycurl.POLL_IN, pycurl.POLL_INOUT):
            loop.add_reader(fd, self._serve, fd, pycurl.CSELECT_IN)
        else:
            loop.remove_reader(fd)
        if events in (pycurl.POLL_OUT, pycurl.POLL_INOUT):
            loop.add_writer(fd, self._serve, fd, pycurl.CSELECT_OUT)
        else:
            loop.remove_writer(fd)

    def _serve(self, fd: int, event: int) -> None:
        self._multi.socket_action(fd, event)
        if len(self._streams) >= _CROWD and self._watched.get(fd) == pycurl.POLL_IN:
            self._rest(fd)
        self._on_progress()

    def _rest(self, fd: int) -> None:
        """Stop reading a busy socket for a moment, so that its responses are read together.

        Each read makes libcurl visit every transfer on the socket.
        """
        loop = asyncio.get_running_loop()
        loop.remove_reader(fd)
        loop.call_later(min(len(self._streams) * _REST_A_TRANSFER, _LONGEST_REST), self._resume, fd)

    def _resume(self, fd: int) -> None:
        if fd in self._watched:
            self._listen(fd, self._watched[fd])
