"""libcurl's multi handle on the event loop."""

import asyncio
from collections.abc import Callable

import pycurl

_NO_LIMIT = 1 << 20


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
        self.add = multi.add_handle
        self.remove = multi.remove_handle
        self.finished = multi.info_read
        self.close = multi.close

    def run(self) -> None:
        self._multi.socket_action(pycurl.SOCKET_TIMEOUT, 0)

    def has_work(self) -> bool:
        return bool(self._multi.timeout() == 0)

    def _watch(self, events: int, fd: int, _multi: object, _data: object) -> None:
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
        self._on_progress()
